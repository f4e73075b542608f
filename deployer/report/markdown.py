"""A result as Markdown, for a pull request or a job summary. Text that is not ours is always code."""

import re
from collections.abc import Iterator
from typing import Any

from deployer.clock import describe
from deployer.errors import Problem
from deployer.report.events import Event
from deployer.report.masking import inert
from deployer.report.summary import NOTES, own_cause

LONGEST = 60_000  # a comment on GitHub holds 65,536 characters
_LONGEST_BLOCK = 20_000
_LONGEST_SPAN = 300
_MOST_ROWS = 50
_QUIET = ("unchanged", "skipped", "ok", "healthy")


def to_markdown(result: Event) -> str:
    ending = [f"Next: {_span(result['next'], 2000)}"] if result["next"] else []
    kept, room = [], LONGEST - sum(map(len, ending))
    for part in _parts(result):
        if (room := room - len(part) - 2) < 0:
            kept.append("More was left out to fit; `--report DIR` keeps all of it.")
            break
        kept.append(part)
    return "\n\n".join([*kept, *ending])


def _parts(result: Event) -> Iterator[str]:
    release = f" release {result['release']}" if result["release"] else ""
    yield f"### {_span(result['plan'] or 'deployer')}{release}: {result['outcome']}"
    if result["problems"]:
        yield _block("\n".join(str(Problem(**problem)) for problem in result["problems"]))
        return
    if cause := own_cause(result):
        yield _block(cause)
    steps = result["steps"]
    if steps:
        yield _table(steps)
    for step in sorted(steps, key=lambda step: step["reason"] in (None, "other-step-failed")):
        if details := list(_details(step)):
            yield f"#### {_span(step['name'])}"
            yield from details


def _table(steps: list[dict[str, Any]]) -> str:
    many = len(steps) > _MOST_ROWS
    shown = sorted(steps, key=lambda step: many and step["outcome"] in _QUIET)[:_MOST_ROWS]
    rows = ["| Step | Outcome | Live | Time |", "|---|---|---|---|"]
    for step in shown:
        proof = " (verified)" if step["verified"] else ""
        live = _span(step["live"]) + proof if step["live"] else ""
        cells = (_span(step["name"]), step["outcome"], live, describe(step["seconds"]) if step["seconds"] else "")
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    if many:
        rows.append(f"| and {len(steps) - _MOST_ROWS} more | | | |")
    return "\n".join(rows)


def _details(step: dict[str, Any]) -> Iterator[str]:
    if step["cause"]:
        yield _block(step["cause"])
    for evidence in step["evidence"]:
        yield f"{_span(evidence['title'])}\n\n{_block(evidence['text'], keep_end=True)}"
    if step["diff"]:
        yield _block("\n".join(step["diff"]), "diff")
    if step["findings"]:
        yield _block("\n".join(step["findings"]))
    for name, text in step["details"].get("files", {}).items():
        yield f"{_span(name)}\n\n{_block(text)}"
    if notes := [f"{label}: {item}" for key, label in NOTES.items() for item in step[key]]:
        yield _block("\n".join(notes))


def _backticks(text: str, fewest: int) -> str:
    """More than any run in the text, which therefore cannot end its own quoting."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def _span(text: str, longest: int = _LONGEST_SPAN) -> str:
    text = inert(text).replace("\n", " ")
    text = f"{text[:longest]}..." if len(text) > longest else text
    mark, space = _backticks(text, 1), " " if "`" in text else ""
    return f"{mark}{space}{text}{space}{mark}"


def _block(text: str, language: str = "text", keep_end: bool = False) -> str:
    if (over := len(text) - _LONGEST_BLOCK) > 0:
        gap = f"[{over} characters left out]"
        text = f"{gap}\n{text[over:]}" if keep_end else f"{text[:_LONGEST_BLOCK]}\n{gap}"
    text = inert(text).rstrip("\n")
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"
