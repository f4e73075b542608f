"""The closing summary: what broke, the evidence, what is live now, the next command."""

from collections.abc import Iterator
from typing import Any

from deployer.clock import describe
from deployer.errors import Problem
from deployer.report.events import Event

# The lists of a step's result, and the label of an item.
NOTES = {"earlier_faults": "earlier fault", "warnings": "warning", "not_undone": "not undone", "pruned": "pruned"}


def headline(result: Event) -> str:
    subject = result["plan"] or "deployer"
    if result["release"]:
        subject += f" release {result['release']}"
    took = f" in {describe(result['seconds'])}" if result["seconds"] >= 1 else ""
    return f"{subject}: {result['outcome']}{took}"


def own_cause(result: Event) -> str | None:
    """The result's cause, unless a problem or a step says the same."""
    explained = result["problems"] or any(step["cause"] == result["cause"] for step in result["steps"])
    return None if explained else result["cause"]


def summarise(result: Event) -> str:
    if result["command"] in ("history", "list") and not result["exit_code"]:
        return "\n\n".join(_listing(step, titled=result["command"] == "history") for step in result["steps"])
    lines = [headline(result)]
    lines += [f"  {Problem(**problem)}" for problem in result["problems"]]
    if cause := own_cause(result):
        lines += _labelled("cause", cause)
    if not result["problems"]:
        for step in result["steps"]:
            lines += ["", *step_lines(step, result, with_diff=result["outcome"] == "would-change")]
    if result["next"]:
        lines += ["", f"next: {next_step(result)}"]
    return "\n".join(lines)


def next_step(result: Event) -> str:
    undone = result["outcome"] in ("rolled-back", "failed")
    return f"mend the cause above, then {result['next']}" if undone else str(result["next"])


def _listing(step: dict[str, Any], titled: bool) -> str:
    lines = [*step["findings"], *(f"warning: {warning}" for warning in step["warnings"])]
    return "\n  ".join([f"{step['name']}:", *lines]) if titled else "\n".join(lines)


def step_lines(step: dict[str, Any], result: Event, with_diff: bool) -> Iterator[str]:
    live_first = result["command"] == "status"
    preview = result["command"] == "diff" or result["outcome"] == "would-change"  # it has not tried to verify
    yield f"{step['name']}: {step['outcome']}" + (f" ({step['reason']})" if step["reason"] else "")
    proof = " (verified)" if step["verified"] else "" if preview else " (not verified)"
    label = "waiting" if step["outcome"] == "awaiting-promotion" and not live_first else "live"
    live = [f"  {label}: {step['live']}{proof}"] if step["live"] else []
    if live_first:
        yield from live
    if step["cause"]:
        yield from _labelled("cause", step["cause"])
    for evidence in step["evidence"]:
        yield f"  {evidence['title']}:"
        yield from (f"    | {line}" for line in evidence["text"].splitlines())
    for block in (step["diff"] if with_diff else []) + step["findings"]:
        yield from (f"  {line}" for line in block.splitlines())
    for key, label in NOTES.items():
        for item in step[key]:
            yield from _labelled(label, item)
    if not live_first:
        yield from live


def _labelled(label: str, text: str) -> list[str]:
    first, *rest = text.splitlines() or [""]
    return [f"  {label}: {first}", *(f"    {line}" for line in rest)]
