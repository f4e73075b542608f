"""Reading director tasks with their events and results, and running those that change nothing."""

import json
import re
from typing import Any

import requests

from deployer.contracts.context import Context
from deployer.contracts.values import Observation, State
from deployer.errors import Transient, Unreachable
from deployer.targets.bosh.director import Director, route
from deployer.targets.bosh.task import Task

OURS = "deployer-"  # starts the context ID of each task that this tool starts
TASK_TIMEOUT = 3600.0  # compiling a package or draining a job reports nothing until it ends
_LISTING_PATIENCE = 300.0
_RECENT = 100


class Tasks:
    def __init__(self, director: Director, context: Context) -> None:
        self._director = director
        self._context = context
        self._known: dict[int, Task] = {}
        self._offsets: dict[int, int] = {}
        self._complete: set[int] = set()

    def find(self, **filters: Any) -> list[Task]:
        """Newest first, without their events."""
        return self._context.retry.read(lambda: self.find_once(**filters))

    def find_once(self, **filters: Any) -> list[Task]:
        """One attempt of `find`."""
        found = map(Task.of, self._director.get("/tasks", limit=_RECENT, **filters))
        return sorted(found, key=lambda task: -task.id)

    def read(self, number: int) -> Task:
        """The task as it is now, with all its events so far."""
        if number not in self._complete:
            self._context.retry.read(lambda: self._catch_up(number))
        return self._known[number]

    def query(self, purpose: str, path: str, patience: float = _LISTING_PATIENCE, **params: str) -> Task:
        """Run a task that changes nothing and takes no lock, such as a full listing."""
        retry = self._context.retry
        number = retry.read(lambda: task_number(self._director.call("GET", path, params=params)))

        def finished() -> Task:
            self._context.checkpoint()
            task = Task.of(retry.read(lambda: self._director.get(route("tasks", number))))
            if not task.finished:
                raise Transient(f"task {number}, which is to {purpose}, is still {task.state}")
            return task

        # This is one look within a wait, so it must not be a wait of its own.
        if (task := retry.read(finished, patience=patience)).state != "done":
            raise Unreachable(f"cannot {purpose}: {task.ending}")
        return task

    def results(self, task: Task) -> list[dict[str, Any]]:
        def fetch() -> list[dict[str, Any]]:
            response = self._director.call("GET", route("tasks", task.id, "output"), params={"type": "result"})
            try:
                return [json.loads(row) for row in response.content.splitlines() if row.strip()]
            except ValueError:
                raise Transient(f"the result of task {task.id} is not JSON") from None

        return self._context.retry.read(fetch)

    def _catch_up(self, number: int) -> None:
        # The state first, so that the events of a finished task are complete.
        task = Task.of(self._director.get(route("tasks", number)))
        offset = self._offsets.get(number, 0)
        response = self._director.call(
            "GET",
            route("tasks", number, "output"),
            {"Range": f"bytes={offset}-", "Accept-Encoding": "identity"},
            accept=416,
            params={"type": "event"},
        )
        new = {200: response.content[offset:], 206: response.content}.get(response.status_code, b"")
        whole = new if task.finished else new[: new.rfind(b"\n") + 1]
        earlier = self._known[number].events if number in self._known else []
        task.events = [*earlier, *map(_event, filter(bytes.strip, whole.splitlines()))]
        self._known[number], self._offsets[number] = task, offset + len(whole)
        if task.finished and task.state != "timeout":  # whose worker may yet be alive
            self._complete.add(number)


def progress_of(task: Task, prefix: str = "") -> Observation:
    summary = f"{prefix}task {task.id} ({task.description}) is {task.state}"
    return Observation(
        State.PROGRESSING, summary, progress=(task.id, task.state, len(task.events)), timeout=TASK_TIMEOUT
    )


def _event(text: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):
        return {"message": text.decode(errors="replace")}


def task_number(response: requests.Response) -> int:
    """Only the task's number is taken from the redirect, whose host and port may be wrong."""
    found = re.search(r"/tasks/([0-9]+)/?$", response.headers.get("Location", ""))
    if not found:
        raise Transient(f"the director answered {response.status_code} without naming a task")
    return int(found[1])
