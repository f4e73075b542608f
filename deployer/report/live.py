"""The view on a terminal: finished lines scroll up, and each step under way has a table below them."""

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from deployer.report.events import Event
from deployer.report.masking import inert
from deployer.report.streams import progress_lines

_SHOWN_INSTANCES = 12
_EVENT_STYLES = {"warning": "yellow", "log": "dim", "phase": "bold", "failure": "red"}
_STATE_STYLES = {"healthy": "green", "done": "green", "sick": "red", "starting": "yellow"}


class LiveProgress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._live = Live(console=self._console, transient=True, redirect_stdout=False, redirect_stderr=False)
        self._waiting: dict[str, Event] = {}

    def __call__(self, event: Event) -> None:
        if event["event"] == "progress":
            self._waiting[event["step"]] = event
        elif event["event"] == "result":
            self._waiting.clear()
        elif event["event"] != "waiting":
            if event["event"] in ("phase", "step", "failure"):
                self._waiting.pop(event["step"], None)
            for line in progress_lines(event):
                self._console.print(Text(line, _EVENT_STYLES.get(event["event"], "")))
        self._live.update(Group(*map(_panel, self._waiting.values())))
        if self._waiting:
            self._live.start(refresh=True)
        else:
            self._live.stop()


def _panel(event: Event) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    instances = sorted(event["instances"], key=lambda instance: instance["state"] in ("healthy", "done"))
    for instance in instances[:_SHOWN_INSTANCES]:
        role = "canary" if instance["canary"] else "new" if instance["current"] else "old"
        state = Text(instance["state"], _STATE_STYLES.get(instance["state"], ""))
        table.add_row("", Text(inert(instance["label"])), role, state, Text(inert(instance["detail"]), "dim"))
    if len(instances) > _SHOWN_INSTANCES:
        table.add_row("", f"and {len(instances) - _SHOWN_INSTANCES} more")
    return Group(Spinner("dots", Text(" ".join(progress_lines(event)))), table)
