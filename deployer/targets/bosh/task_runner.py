"""Starting each task that changes something exactly once, and following it to its end."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import requests

from deployer.contracts.context import Context
from deployer.contracts.values import Observation, State
from deployer.errors import Evidence, Failed, Refused, Transient
from deployer.targets.bosh.director import Director, route
from deployer.targets.bosh.director_lock import DirectorLock
from deployer.targets.bosh.task import Task, line
from deployer.targets.bosh.tasks import Tasks, progress_of, task_number

_EVIDENCE_LINES = 30


class TaskRunner:
    def __init__(self, director: Director, tasks: Tasks, lock: DirectorLock, context: Context) -> None:
        self.changes = 0  # how many tasks this run has started on the deployment
        self.changed_at: float | None = None  # when the last of them ended
        self._director = director
        self._tasks = tasks
        self._lock = lock
        self._context = context

    def settle(self) -> None:
        self._lock.await_free(after_change=self.changes > 0)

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
                lambda: [
                    task for task in self._tasks.find_once(context_id=label, verbose=2) if task.context_id == label
                ],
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
            return [t for t in self._tasks.find_once(verbose=2) if all(word in t.description for word in words)]

        return self._follow(self._start(lambda: self._director.call(method, path, **request), alike))

    def _start(self, send: Callable[[], requests.Response], candidates: Callable[[], list[Task]]) -> int:
        earlier = max((task.id for task in self._context.retry.read(candidates)), default=0)
        return self._context.retry.write(
            lambda: task_number(send()), lambda: min((t.id for t in candidates() if t.id > earlier), default=None)
        )

    def _follow(self, number: int) -> Task:
        """Pass on its events until it ends, in whatever way. A task that outlasts the wait is cancelled."""
        shown = 0
        task: Task | None = None

        def look() -> Observation:
            nonlocal shown, task
            task = self._tasks.read(number)
            for event in task.events[shown:]:
                self._context.log(f"task {number} | {line(event)}")
            shown = len(task.events)
            return replace(progress_of(task), state=State.HEALTHY) if task.finished else progress_of(task)

        try:
            self._context.wait(look, poll=1.0)
        except Failed as error:
            error.evidence += evidence(task) if task else []
            self._cancel(number)
            raise
        assert task
        return task

    def _cancel(self, number: int) -> None:
        """Only an admin of the whole director may. Whatever comes next waits for the task's end either way."""
        self._context.say(f"cancelling task {number}")
        try:
            # 400 means that it has ended meanwhile, or is being cancelled already.
            self._context.retry.write(lambda: self._director.call("DELETE", route("task", number), accept=400))
        except Refused as error:
            advice = f"An admin of the director can end it: bosh cancel-task {number}"
            self._context.warn(f"task {number} could not be cancelled, and runs on ({error.cause}). {advice}")


def require_done(task: Task, reason: str) -> Task:
    if task.state != "done":
        raise Failed(reason, task.ending, evidence(task), list(task.updates("failed")))
    return task


def evidence(task: Task) -> list[Evidence]:
    title = f"the last events of task {task.id} (more: bosh task {task.id} --debug)"
    return [Evidence(title, "\n".join(map(line, task.events[-_EVIDENCE_LINES:])))] if task.events else []
