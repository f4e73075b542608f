"""A director task and its events, and what they show that it did."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

UNFINISHED = ("queued", "processing", "cancelling")
_INSTANCE = re.compile(r"[^/\s]+/(\S+)")
_HARMLESS_STAGES = ("Preparing", "Compiling")
_SHORTEST_UPDATE = 10  # seconds

Event = Mapping[str, Any]


@dataclass
class Task:
    id: int
    state: str
    description: str = ""
    context_id: str = ""
    result: str = ""  # cut short by the director
    events: list[Event] = field(default_factory=list)

    @classmethod
    def of(cls, listed: Mapping[str, Any]) -> "Task":
        texts = {key: listed.get(key) or "" for key in ("description", "context_id", "result")}
        return cls(int(listed["id"]), listed["state"], **texts)  # type: ignore[arg-type]

    @property
    def finished(self) -> bool:
        return self.state not in UNFINISHED

    @property
    def is_deploy(self) -> bool:
        return self.description.startswith("create deployment") and "dry run" not in self.description

    @property
    def error(self) -> str:
        fatal = [str(event["error"].get("message")) for event in self.events if event.get("error")]
        return fatal[-1] if fatal else self.result

    @property
    def ending(self) -> str:
        ended = f"task {self.id} ({self.description}) ended in `{self.state}`"
        return f"{ended}: {self.error}" if self.error else ended

    @property
    def could_not_lock(self) -> bool:
        return self.state == "error" and "Failed to acquire lock" in self.error and not self.touched_instances

    @property
    def touched_instances(self) -> bool:
        return any(not str(event["stage"]).startswith(_HARMLESS_STAGES) for event in self.events if "stage" in event)

    @property
    def prepared(self) -> bool:
        """The director has linked the manifest's releases and stemcells to the deployment."""
        return any(event.get("state") == "finished" for event in self.events)

    @property
    def skipped_ignored(self) -> bool:
        return any("ignored instances" in str(event.get("message")) for event in self.events)

    def updates(self, state: str, status: str | None = None) -> dict[str, float]:
        """The IDs of the instances whose update reported this, and when."""
        return {
            found[1]: event.get("time", 0)
            for event in self.events
            if event.get("stage") == "Updating instance"
            and event.get("state") == state
            and status in (None, (event.get("data") or {}).get("status"))
            and (found := _INSTANCE.match(str(event.get("task"))))
        }

    @property
    def installed(self) -> dict[str, float]:
        """The instances that really were updated."""
        finished = self.updates("finished")
        if self.updates("in_progress"):
            began = self.updates("in_progress", "installing packages")
            return {instance: time for instance, time in finished.items() if instance in began}
        # Directors before 271.1 report no steps within an update, which leaves its length to go by.
        started = self.updates("started")
        return {key: time for key, time in finished.items() if time - started.get(key, time) >= _SHORTEST_UPDATE}

    @property
    def not_installed(self) -> set[str]:
        """The instances whose update installed nothing: stopped ones, and those with only new tags or DNS."""
        return set(self.updates("finished")) - set(self.installed)

    @property
    def failed_jobs(self) -> list[str]:
        """The jobs or processes that its error names."""
        found = re.search(r"failed jobs: ([\w-]+(?:, [\w-]+)*)", self.error, re.IGNORECASE)
        return found[1].split(", ") if found else []

    def mentions(self, instance: str) -> bool:
        return any(instance in f"{event.get('stage')} {event.get('task')}" for event in self.events)

    @property
    def failed_post_deploy(self) -> bool:
        words = " ".join([self.error, *(line(event) for event in self.events if event.get("state") == "failed")])
        return self._updated_all and bool(re.search(r"post[-_ ]?deploy", words, re.IGNORECASE))

    @property
    def missed_post_deploy(self) -> bool:
        """It failed or was cancelled after an update and outside any step, as it does at the post-deploy scripts."""
        between_steps = self._updated_all and not any(event.get("state") == "failed" for event in self.events)
        return between_steps or self.failed_post_deploy

    @property
    def _updated_all(self) -> bool:
        """It did not end well, although every update that it began did."""
        finished = self.updates("finished").keys()
        return self.state != "done" and bool(finished) and self.updates("started").keys() <= finished


def line(event: Event) -> str:
    if error := event.get("error"):
        return f"Error {error.get('code')}: {error.get('message')}"
    if "stage" not in event:
        return f"{str(event.get('type', 'notice')).capitalize()}: {event.get('message')}"
    data = event.get("data") or {}
    news = data.get("status") or ": ".join(str(part) for part in (event.get("state"), data.get("error")) if part)
    return f"{event['stage']}: {event.get('task')}: {news}"
