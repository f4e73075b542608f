"""The view on a terminal: finished lines scroll up, and each step under way has a table below them."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from deployer.clock import describe
from deployer.report.events import Event
from deployer.report.masking import inert
from deployer.report.streams import progress_lines

_MOST_INSTANCES = 12
_BAR_WIDTH = 20
_EVENT_STYLES = {"warning": "yellow", "log": "dim", "phase": "bold", "failure": "red", "check": "green"}
_DIFF_STYLES = {"+": "green", "-": "red"}
_STATE_STYLES = {"healthy": "green", "done": "green", "sick": "red", "starting": "yellow"}


@dataclass(frozen=True)
class _Activity:
    line: str
    instances: Sequence[dict[str, Any]] = ()
    share: int | None = None  # the percentage of requests that canaries get
    since: float = field(default_factory=time.monotonic)
    spinner: Spinner = field(default_factory=lambda: Spinner("dots"))


class LiveProgress:
    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console(stderr=True, highlight=False)
        self._steps: dict[str, _Activity] = {}
        self._live = Live(
            console=self._console,
            get_renderable=lambda: Group(*self._panels()),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __call__(self, event: Event) -> None:
        kind, step, lines = event["event"], event.get("step") or "", progress_lines(event)
        if kind in ("result", "question"):
            self._steps.clear()
        elif kind == "step":
            self._steps.pop(step, None)
        elif kind == "progress" and lines:
            known, share = self._steps.get(step, _Activity("")), event.get("canary_traffic")
            self._steps[step] = replace(known, line=lines[0], instances=event["instances"], share=share)
        elif kind == "phase" and lines and event["phase"] != "preflight":
            at_stage = event["phase"] in ("check", "pause") and step in self._steps
            self._steps[step] = _Activity(lines[0], share=self._steps[step].share if at_stage else None)
        if kind != "progress" and not (kind == "waiting" and self._steps):
            for line in lines:
                sign = line.removeprefix(f"[{step}] ")[:1] if kind == "diff" else ""
                self._console.print(Text(line, _DIFF_STYLES.get(sign) or _EVENT_STYLES.get(kind, "")), soft_wrap=True)
        if self._steps:
            self._live.start(refresh=True)
        else:
            self._live.stop()

    def _panels(self) -> Iterator[RenderableType]:
        """Steps share the screen's height, so that each keeps at least its own line."""
        activities = list(self._steps.values())
        room = min(_MOST_INSTANCES, (self._console.height - 2) // max(len(activities), 1) - 1)
        for activity in activities:
            now = time.monotonic()
            elapsed = (f" {describe(int(now - activity.since)):>3} ", "dim")
            frame = activity.spinner.render(now)
            assert isinstance(frame, Text)
            yield Text.assemble(frame, elapsed, activity.line, no_wrap=True, overflow="ellipsis")
            left = room
            if activity.share is not None and room > 0:
                yield _shares(activity.share)
                left -= 1
            if activity.instances and left > 1:
                yield from _rows(activity.instances, left)


def _shares(share: int) -> Text:
    filled = math.ceil(share * _BAR_WIDTH / 100)
    bar = [("#" * filled, "yellow"), ("-" * (_BAR_WIDTH - filled), "dim")]
    return Text.assemble("      requests  ", *bar, f"  canary {share}%, stable {100 - share}%", no_wrap=True)


def _rows(instances: Sequence[dict[str, Any]], room: int) -> Iterator[Text]:
    """The unwell first."""
    shown = sorted(instances, key=lambda instance: instance["state"] in ("healthy", "done"))
    shown = shown if len(shown) <= room else shown[: room - 1]
    width = max(len(instance["label"]) for instance in shown)
    for instance in shown:
        role = "canary" if instance["canary"] else "new" if instance["current"] else "old"
        yield Text.assemble(
            f"      {_one_line(instance['label']):{width}}  {role:6}  ",
            (f"{instance['state']:8}  ", _STATE_STYLES.get(instance["state"], "")),
            (_one_line(instance["detail"]), "dim"),
            no_wrap=True,
            overflow="ellipsis",
        )
    if len(shown) < len(instances):
        yield Text(f"      and {len(instances) - len(shown)} more", "dim")


def _one_line(text: str) -> str:
    return inert(text).replace("\n", " ")
