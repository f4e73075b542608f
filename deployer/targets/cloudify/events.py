"""An execution's events and logs, passed on as they come and kept as evidence."""

from collections import deque
from dataclasses import dataclass, field

from deployer.errors import Evidence
from deployer.targets.cloudify.client import ApiError, Json
from deployer.targets.cloudify.manager import Manager
from deployer.targets.cloudify.model import Execution
from deployer.targets.context import Context

_TAIL = 30


@dataclass
class Feed:
    read: int = 0
    advances: int = 0  # events that show progress, which the retries of a failing operation do not
    retrying: bool = False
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
        self._feeds: dict[str, Feed] = {}

    def follow(self, execution_id: str, *, aloud: bool = True) -> Feed:
        feed = self._feeds.setdefault(execution_id, Feed())
        try:
            events = self._manager.items("events", {"execution_id": execution_id}, feed.read)
        except ApiError as error:  # the execution's status decides, so it can do without them
            self._context.warn(f"cannot read the events: {error.cause}")
            return feed
        for event in events:
            if (line := feed.take(event)) and aloud:
                self._context.log(line)
        return feed

    def evidence(self, execution: Execution) -> list[Evidence]:
        tail = self.follow(execution.id, aloud=False).tail
        return [Evidence(f"last events of the {execution.workflow} execution", "\n".join(tail))] if tail else []
