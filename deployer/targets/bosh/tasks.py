"""Starting director tasks exactly once, following them, and waiting for those of others."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import requests

from deployer.contracts.context import Context
from deployer.contracts.values import Observation, State
from deployer.errors import Evidence, Failed, Refused, Transient, Unreachable
from deployer.targets.bosh.director import Director, route
from deployer.targets.bosh.events import UNFINISHED, Task, line

OURS = "deployer-"  # starts the context ID of each task that this tool starts
_TASK_TIMEOUT = 3600.0  # compiling a package or draining a job reports nothing until it ends
_LISTING_PATIENCE = 300.0
_WITHOUT_LOCK = ("retrieve", "fetch", "ssh")  # how the descriptions of listings and the like begin
_LOCK_SECONDS = 240.0  # how long the director's lock lasts unless it is renewed
_RECENT = 100
_EVIDENCE_LINES = 30


class Tasks:
    def __init__(self, director: Director, context: Context, deployment: str) -> None:
        self.changes = 0  # how many tasks this run has started on the deployment
        self.changed_at: float | None = None  # when the last of them ended
        self._director = director
        self._context = context
        self._deployment = deployment
        self._known: dict[int, Task] = {}
        self._offsets: dict[int, int] = {}
        self._complete: set[int] = set()
        self._sees_locks = True
        self._silent_since: dict[tuple[int, int], float] = {}  # by a task's ID and its number of events

    def find(self, **filters: Any) -> list[Task]:
        """Newest first, without their events."""
        return self._context.retry.read(lambda: self._find(**filters))

    def read(self, number: int) -> Task:
        """The task as it is now, with all its events so far."""
        if number not in self._complete:
            self._context.retry.read(lambda: self._catch_up(number))
        return self._known[number]

    def query(self, purpose: str, path: str, patience: float = _LISTING_PATIENCE, **params: str) -> Task:
        """Run a task that changes nothing and takes no lock, such as a full listing."""
        retry = self._context.retry
        number = retry.read(lambda: _number(self._director.call("GET", path, params=params)))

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

    def change(
        self,
        label: str,
        method: str,
        path: str,
        headers: Mapping[str, str],
        first: Callable[[], None] = lambda: None,
        **request: Any,
    ) -> Task:
        """Run a task that takes the deployment's lock. `first` runs once nothing else holds that."""
        headers = {**headers, "X-Bosh-Context-Id": label}

        def attempt() -> Task:
            self.settle()
            first()
            self.changes += 1
            number = self._start(
                lambda: self._director.call(method, path, headers, **request),
                lambda: [task for task in self._find(context_id=label, verbose=2) if task.context_id == label],
            )
            task = self._follow(number)
            self.changed_at = self._context.clock.monotonic()
            if task.could_not_lock:  # the resurrector can take the lock at any moment
                raise Transient(task.ending)
            return task

        return self._context.retry.write(attempt)

    def change_artifact(self, words: tuple[str, ...], method: str, path: str, **request: Any) -> Task:
        """Upload or delete. Such tasks carry no label, so a lost answer is looked up by `words` of the description."""

        def alike() -> list[Task]:
            return [t for t in self._find(verbose=2) if all(word in t.description for word in words)]

        return self._follow(self._start(lambda: self._director.call(method, path, **request), alike))

    def lock_holder(self) -> int | None:
        """The task that holds the deployment's lock; 0 if the director does not say which."""
        if (locks := self._locks()) is None:
            active = self.find(deployment=self._deployment, state="processing,cancelling", verbose=2)
            holder = next((task.id for task in active if not task.description.startswith(_WITHOUT_LOCK)), None)
            return 0 if holder is None and self._is_locked() else holder
        for lock in locks:
            ours = lock["type"] == "deployment" and lock["resource"] == [self._deployment]
            if ours and float(lock["timeout"]) > self._director.now():
                return int(lock.get("task_id") or 0)
        return None

    def settle(self) -> None:
        """Wait until no task is at work on the deployment and its lock is free."""
        if self._busy() is None:
            return
        free = Observation(State.HEALTHY, f"no task is at work on {self._deployment}")
        try:
            self._context.wait(lambda: self._busy() or free)
        except Failed as error:
            raise Refused("director-busy", error.cause, retryable=True) from None

    def _locks(self) -> list[dict[str, Any]] | None:
        """None for the client of a team, to which the director does not show its locks."""
        try:
            return list(self._context.retry.read(lambda: self._director.get("/locks"))) if self._sees_locks else None
        except Refused as error:
            if error.reason != "forbidden":
                raise
            self._sees_locks = False
            return None

    def _is_locked(self) -> bool:
        brief = dict.fromkeys(("exclude_configs", "exclude_releases", "exclude_stemcells"), "true")
        listed = self._context.retry.read(lambda: self._director.get("/deployments", **brief))
        return any(found["name"] == self._deployment and found.get("locked") for found in listed)

    def _may_still_run(self, listed: Task) -> bool:
        """For a task in the state `timeout`. Its worker may only have stalled, and then goes on to its next checkpoint.

        The lock may expire during the stall, so this waits for as long as a lock lasts after each sign of life.
        """
        task, now = self.read(listed.id), self._context.clock.monotonic()
        last_event = max((event.get("time", 0) for event in task.events), default=0)
        if task.state != "timeout" or self._director.now() - last_event > _TASK_TIMEOUT:
            return False
        if any(
            later.id > task.id and later.is_deploy for later in self.find(deployment=self._deployment, state="done")
        ):
            return False
        return now - self._silent_since.setdefault((task.id, len(task.events)), now) < _LOCK_SECONDS

    def _busy(self) -> Observation | None:
        found = self.find(deployment=self._deployment, state=",".join((*UNFINISHED, "timeout")), verbose=2)
        active = [task for task in found if not task.finished]
        timed_out = [task for task in found if task.finished and not task.description.startswith(_WITHOUT_LOCK)]
        if timed_out and self._may_still_run(timed_out[0]):
            waiting = f"waiting for the worker of task {timed_out[0].id}, which has timed out but may still run"
            # The wait has its own end, and running out of `wait.timeout` would cost the rollback.
            return Observation(State.PROGRESSING, waiting, progress=self._context.clock.monotonic())
        holder = self.lock_holder()
        # Listings and the like take no lock, and are no reason to wait.
        changing = [t.id for t in active if t.is_deploy or t.context_id.startswith(OURS)]
        number = changing[-1] if changing else holder
        if number is None:
            return None
        task = next((self.read(t.id) for t in active if t.id == number), None)
        who = f"task {number}" if number else "a task"
        held = Observation(State.PROGRESSING, f"{who} holds the director's lock on {self._deployment}")
        seen = _progress(task, f"waiting for {self._deployment}: ") if task else held
        if task and task.context_id.startswith(OURS):
            return seen
        # Giving up costs nothing before the first change. Later it would cost the rollback.
        return replace(seen, state=State.PROGRESSING if self.changes else State.BLOCKED, timeout=None)

    def _start(self, send: Callable[[], requests.Response], candidates: Callable[[], list[Task]]) -> int:
        earlier = max((task.id for task in self._context.retry.read(candidates)), default=0)
        return self._context.retry.write(
            lambda: _number(send()), lambda: min((t.id for t in candidates() if t.id > earlier), default=None)
        )

    def _follow(self, number: int) -> Task:
        """Pass on its events until it ends, in whatever way. A task that outlasts the wait is cancelled."""
        shown = 0

        def look() -> Observation:
            nonlocal shown
            task = self.read(number)
            for event in task.events[shown:]:
                self._context.log(f"task {number} | {line(event)}")
            shown = len(task.events)
            return replace(_progress(task), state=State.HEALTHY) if task.finished else _progress(task)

        try:
            self._context.wait(look, poll=1.0)
        except Failed as error:
            error.evidence += evidence(self._known[number])
            self._cancel(number)
            raise
        return self._known[number]

    def _cancel(self, number: int) -> None:
        """Only an admin of the whole director may. Whatever comes next waits for the task's end either way."""
        self._context.say(f"cancelling task {number}")
        try:
            # 400 means that it has ended meanwhile, or is being cancelled already.
            self._context.retry.write(lambda: self._director.call("DELETE", route("task", number), accept=400))
        except Refused as error:
            advice = f"An admin of the director can end it: bosh cancel-task {number}"
            self._context.warn(f"task {number} could not be cancelled, and runs on ({error.cause}). {advice}")

    def _find(self, **filters: Any) -> list[Task]:
        found = map(Task.of, self._director.get("/tasks", limit=_RECENT, **filters))
        return sorted(found, key=lambda task: -task.id)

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


def require_done(task: Task, reason: str) -> Task:
    if task.state != "done":
        raise Failed(reason, task.ending, evidence(task), list(task.updates("failed")))
    return task


def evidence(task: Task) -> list[Evidence]:
    title = f"the last events of task {task.id} (more: bosh task {task.id} --debug)"
    return [Evidence(title, "\n".join(map(line, task.events[-_EVIDENCE_LINES:])))] if task.events else []


def _progress(task: Task, prefix: str = "") -> Observation:
    summary = f"{prefix}task {task.id} ({task.description}) is {task.state}"
    return Observation(
        State.PROGRESSING, summary, progress=(task.id, task.state, len(task.events)), timeout=_TASK_TIMEOUT
    )


def _event(text: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):
        return {"message": text.decode(errors="replace")}


def _number(response: requests.Response) -> int:
    """Only the task's number is taken from the redirect, whose host and port may be wrong."""
    found = re.search(r"/tasks/([0-9]+)/?$", response.headers.get("Location", ""))
    if not found:
        raise Transient(f"the director answered {response.status_code} without naming a task")
    return int(found[1])
