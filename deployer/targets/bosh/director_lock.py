"""The lock that a director's task holds on a deployment: who has it, and waiting until it is free."""

from dataclasses import replace
from typing import Any

from deployer.contracts.context import Context
from deployer.contracts.values import Observation, State
from deployer.errors import Failed, Refused
from deployer.targets.bosh.director import Director
from deployer.targets.bosh.task import UNFINISHED, Task
from deployer.targets.bosh.tasks import OURS, TASK_TIMEOUT, Tasks, progress_of

_WITHOUT_LOCK = ("retrieve", "fetch", "ssh")  # how the descriptions of listings and the like begin
_LOCK_SECONDS = 240.0  # how long the director's lock lasts unless it is renewed


class DirectorLock:
    def __init__(self, director: Director, tasks: Tasks, context: Context, deployment: str) -> None:
        self._director = director
        self._tasks = tasks
        self._context = context
        self._deployment = deployment
        self._sees_locks = True
        self._silent_since: dict[tuple[int, int], float] = {}  # by a task's ID and its number of events

    def holder(self) -> int | None:
        """The task that holds the deployment's lock; 0 if the director does not say which."""
        if (locks := self._locks()) is None:
            active = self._tasks.find(deployment=self._deployment, state="processing,cancelling", verbose=2)
            holder = next((task.id for task in active if not task.description.startswith(_WITHOUT_LOCK)), None)
            return 0 if holder is None and self._is_locked() else holder
        for lock in locks:
            ours = lock["type"] == "deployment" and lock["resource"] == [self._deployment]
            if ours and float(lock["timeout"]) > self._director.now():
                return int(lock.get("task_id") or 0)
        return None

    def await_free(self, *, after_change: bool) -> None:
        """Wait until no task is at work on the deployment and its lock is free."""
        if self._busy(after_change) is None:
            return
        free = Observation(State.HEALTHY, f"no task is at work on {self._deployment}")
        try:
            self._context.wait(lambda: self._busy(after_change) or free)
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
        task, now = self._tasks.read(listed.id), self._context.clock.monotonic()
        last_event = max((event.get("time", 0) for event in task.events), default=0)
        if task.state != "timeout" or self._director.now() - last_event > TASK_TIMEOUT:
            return False
        if any(
            later.id > task.id and later.is_deploy
            for later in self._tasks.find(deployment=self._deployment, state="done")
        ):
            return False
        return now - self._silent_since.setdefault((task.id, len(task.events)), now) < _LOCK_SECONDS

    def _busy(self, after_change: bool) -> Observation | None:
        found = self._tasks.find(deployment=self._deployment, state=",".join((*UNFINISHED, "timeout")), verbose=2)
        active = [task for task in found if not task.finished]
        timed_out = [task for task in found if task.finished and not task.description.startswith(_WITHOUT_LOCK)]
        if timed_out and self._may_still_run(timed_out[0]):
            waiting = f"waiting for the worker of task {timed_out[0].id}, which has timed out but may still run"
            # The wait has its own end, and running out of `wait.timeout` would cost the rollback.
            return Observation(State.PROGRESSING, waiting, progress=self._context.clock.monotonic())
        holder = self.holder()
        # Listings and the like take no lock, and are no reason to wait.
        changing = [t.id for t in active if t.is_deploy or t.context_id.startswith(OURS)]
        number = changing[-1] if changing else holder
        if number is None:
            return None
        task = next((self._tasks.read(t.id) for t in active if t.id == number), None)
        who = f"task {number}" if number else "a task"
        held = Observation(State.PROGRESSING, f"{who} holds the director's lock on {self._deployment}")
        seen = progress_of(task, f"waiting for {self._deployment}: ") if task else held
        if task and task.context_id.startswith(OURS):
            return seen
        # Giving up costs nothing before the first change. Later it would cost the rollback.
        return replace(seen, state=State.PROGRESSING if after_change else State.BLOCKED, timeout=None)
