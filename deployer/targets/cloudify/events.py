"""An execution's events and logs, passed on as they come and kept as evidence."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from deployer.contracts.context import Context
from deployer.errors import Evidence, Transient, Unreachable
from deployer.targets.cloudify.client import ApiError, Json
from deployer.targets.cloudify.manager import Manager
from deployer.targets.cloudify.model import Execution

_TAIL = 30


@dataclass
class EventStream:
    read: int = 0
    advances: int = 0  # events that show progress, which the retries of a failing operation do not
    retrying: bool = False
    complete: bool = True
    tail: deque[str] = field(default_factory=lambda: deque(maxlen=_TAIL))
    ignored: list[str] = field(default_factory=list)  # failures that the workflow went past

    def take(self, event: Json) -> str | None:
        self.read += 1
        kind = event.get("event_type")
        self.retrying = kind in ("task_failed", "task_rescheduled") or (self.retrying and kind != "task_succeeded")
        self.advances += not self.retrying
        if event.get("level") == "debug" or kind == "sending_task":
            return None
        place = f"[{event['node_instance_id']}] " if event.get("node_instance_id") else ""
        self.tail.append(line := f"{place}{event.get('message') or kind}")
        if "Ignoring task" in line:
            self.ignored.append(line)
        return line


class Events:
    def __init__(self, manager: Manager, context: Context) -> None:
        self._manager = manager
        self._context = context
        self._streams: dict[str, EventStream] = {}

    def follow(self, execution: Execution, *, log: bool = True) -> EventStream:
        """The execution's status decides, so a wait can do without its events."""
        stream = self._streams.setdefault(execution.id, EventStream())

        def catch_up() -> None:
            for event in self._manager.events(execution.id, stream.read):
                if (line := stream.take(event)) and log:
                    self._context.log(line)

        try:
            with suppress(Transient):  # the next look tries again
                catch_up() if execution.active else self._context.retry.read(catch_up)
        except (ApiError, Unreachable) as error:
            stream.complete = False
            self._context.warn(f"cannot read the events: {error.cause}")
        return stream

    def evidence(self, execution: Execution) -> list[Evidence]:
        tail = self.follow(execution, log=False).tail
        return [Evidence(f"last events of the {execution.workflow} execution", "\n".join(tail))] if tail else []
