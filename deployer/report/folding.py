"""Plain lines that a CI log folds by step: groups on GitHub Actions, sections on GitLab."""

import time
from abc import ABC, abstractmethod
from typing import TextIO

from deployer.report.events import Event
from deployer.report.github import workflow_command
from deployer.report.masking import inert
from deployer.report.streams import PlainProgress, write


class FoldedProgress(ABC):
    """Folds cannot overlap, so steps that run at once share one. Failures and outcomes stay outside."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lines = PlainProgress(stream)
        self._title: str | None = None
        self._running: list[str] = []
        self._past_preflight = False
        self._count = 0

    @abstractmethod
    def _opening(self, title: str) -> str: ...

    @abstractmethod
    def _closing(self) -> str: ...

    def __call__(self, event: Event) -> None:
        kind, step = event["event"], event.get("step")
        if kind == "result":
            self._fold(None)
        elif kind in ("step", "failure"):
            self._past_preflight = True
            self._running = [name for name in self._running if name != step]
            if not self._running:
                self._fold(None)
        elif event.get("phase") == "preflight" and not self._past_preflight:
            self._fold("preflight")
        elif kind in ("phase", "diff", "progress") and step:
            self._past_preflight = True
            if step not in self._running:
                self._running.append(step)
                undoing = event.get("phase") in ("rollback", "withdraw")
                self._fold(f"{step}: undo" if undoing else step, shared=len(self._running) > 1)
        self._lines(event)

    def _fold(self, title: str | None, shared: bool = False) -> None:
        title = "steps in parallel" if shared else title
        if title == self._title:
            return
        if self._title:
            write(self._stream, self._closing())
        self._title = title
        if title:
            self._count += 1
            write(self._stream, self._opening(" ".join(inert(title).split())))


class GithubGroups(FoldedProgress):
    def _opening(self, title: str) -> str:
        return workflow_command("group", title)

    def _closing(self) -> str:
        return workflow_command("endgroup", "")


class GitlabSections(FoldedProgress):
    def _opening(self, title: str) -> str:
        self._name = f"deployer_{time.time_ns()}_{self._count}"  # unique in a job that runs deployer twice
        return f"\x1b[0Ksection_start:{int(time.time())}:{self._name}[collapsed=true]\r\x1b[0K{title}"

    def _closing(self) -> str:
        return f"\x1b[0Ksection_end:{int(time.time())}:{self._name}\r\x1b[0K"
