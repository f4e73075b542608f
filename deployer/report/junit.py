"""`--junit FILE`: a test case for each step. The suite fails exactly when the exit code is not 0."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from deployer.report.events import Event
from deployer.report.files import write_private
from deployer.report.masking import inert
from deployer.report.result import EXIT_CODES, Outcome, Result
from deployer.report.streams import EventLines
from deployer.report.summary import headline, step_lines

_KEPT_LINES = 500
_FAILING = (*EXIT_CODES, Outcome.INTERRUPTED)


class JunitFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines_of = EventLines()
        self._output: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_KEPT_LINES))
        # What a killed run leaves behind, in place of an earlier run's success.
        unfinished = Result("", Outcome.INTERRUPTED, 1, cause="deployer did not finish")
        write_private(path, to_junit(unfinished.as_fields(), {}))

    def __call__(self, event: Event) -> None:
        if event["event"] == "result":
            write_private(self._path, to_junit(event, self._output))
        elif event["step"]:
            self._output[event["step"]].extend(self._lines_of(event))


def to_junit(result: Event, output: Mapping[str, Iterable[str]]) -> str:
    plan = _clean(result["plan"] or "deployer")
    suite = Element("testsuite", name=plan)
    for step in [] if result["problems"] else result["steps"]:
        case = SubElement(suite, "testcase", classname=plan, name=_clean(step["name"]), time=str(step["seconds"]))
        if _failed(step, result):
            _fault(case, "failure", step, "\n".join(step_lines(step, result, with_diff=True)))
        elif step["outcome"] == Outcome.SKIPPED:
            SubElement(case, "skipped", message="not reached")
        if lines := output.get(step["name"]):
            SubElement(case, "system-out").text = _clean("\n".join(lines))
    if result["exit_code"] and suite.find("*/failure") is None:
        case = SubElement(suite, "testcase", classname=plan, name="plan", time=str(result["seconds"]))
        _fault(case, "error", result, result["cause"] or headline(result))
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    totals = {name: str(len(suite.findall(path))) for name, path in counts.items()} | {"time": str(result["seconds"])}
    suite.attrib |= totals
    root = Element("testsuites", {name: total for name, total in totals.items() if name != "skipped"})
    root.append(suite)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _failed(step: dict[str, Any], result: Event) -> bool:
    drifted = step["outcome"] == result["outcome"] == Outcome.WOULD_CHANGE
    return bool(result["exit_code"]) and (step["outcome"] in _FAILING or drifted)


def _fault(case: Element, tag: str, about: Mapping[str, Any], text: str) -> None:
    message = str(about["cause"] or about["outcome"]).partition("\n")[0]
    kind = str(about["reason"] or about["outcome"])
    SubElement(case, tag, message=_clean(message), type=_clean(kind)).text = _clean(text)


def _clean(text: str) -> str:
    """XML cannot hold these two characters, and Jenkins and GitLab publish the file that an attachment mark names."""
    return inert(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff").replace("[[ATTACH", "[ [ATTACH")
