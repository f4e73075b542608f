"""`--report DIR`: the evidence of a command, kept where it outlives the cluster's."""

import json
import re
from collections import deque
from pathlib import Path

from deployer.report.events import Event
from deployer.report.files import open_private, write_private
from deployer.report.markdown import to_markdown
from deployer.report.masking import inert
from deployer.report.streams import EventLines, JsonLines, write
from deployer.report.timeline import Timeline

_WRITTEN_AT_THE_END = ("result.json", "diff.txt", "summary.md", "report.html")
_LINES_ON_THE_PAGE = 3000


class ReportFolder:
    """Events and logs are written as they come, so that a killed run leaves them too."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._event_file = open_private(folder / "events.jsonl")
        self._log_file = open_private(folder / "logs.txt")
        for name in _WRITTEN_AT_THE_END:  # an earlier run's must not pass for this one's
            (folder / name).unlink(missing_ok=True)
        self._lines_of = EventLines()
        self._timeline = Timeline()
        self._lines: deque[str] = deque(maxlen=_LINES_ON_THE_PAGE)
        self._logged: set[tuple[str, str, str]] = set()

    def __call__(self, event: Event) -> None:
        JsonLines(self._event_file)(event)
        self._timeline.add(event)
        for line in self._lines_of(event):
            self._lines.append(f"{event['time'][11:19]} {line}")
            write(self._log_file, self._lines[-1])
        if event["event"] == "evidence":
            self._log_evidence(event["step"], event["message"], event["text"])
        elif event["event"] == "result":
            self._finish(event)

    def _log_evidence(self, step: str, title: str, text: str) -> None:
        if (step, title, text) not in self._logged:
            self._logged.add((step, title, text))
            write(self._log_file, inert("\n".join([f"[{step}] {title}:", *(f"| {t}" for t in text.split("\n"))])))

    def _finish(self, result: Event) -> None:
        from deployer.report.page import to_page

        with self._event_file, self._log_file:
            for step in result["steps"]:
                for evidence in step["evidence"]:
                    self._log_evidence(step["name"], evidence["title"], evidence["text"])
        diff = [line for step in result["steps"] if step["diff"] for line in (f"# {step['name']}", *step["diff"])]
        write_private(self._folder / "result.json", json.dumps(result, indent=2) + "\n")
        write_private(self._folder / "diff.txt", inert("".join(f"{line}\n" for line in diff)))
        write_private(self._folder / "summary.md", to_markdown(result) + "\n")
        write_private(self._folder / "report.html", to_page(result, self._timeline, self._lines))


class FolderPerDeploy:
    """For a poller: a report for each run that comes as far as preflight, named for its time, commit and plan."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._earlier: list[Event] = []
        self._report: ReportFolder | None = None

    def __call__(self, event: Event) -> None:
        self._earlier.append(event)
        if self._report is None and event["event"] == "phase":
            first = self._earlier[0]
            name = "-".join([re.sub(r"[-:]|\.\d+", "", first["time"]), first["commit"][:12], first["plan"]])
            self._report = ReportFolder(self._parent / re.sub(r"[^\w.-]", "-", name)[:200])
        while self._report and self._earlier:
            self._report(self._earlier.pop(0))
