"""Waiting for stopped allocations to run their poststop tasks, and reporting those that did not."""

from collections.abc import Callable, Sequence

from deployer.clock import describe
from deployer.contracts.context import Context
from deployer.contracts.values import Observation, State
from deployer.errors import Failed
from deployer.targets.nomad.client.jobs import Jobs
from deployer.targets.nomad.health.evidence import evidence_of
from deployer.targets.nomad.model import allocations
from deployer.targets.nomad.model.job import NANOSECONDS, Job, Json, groups, is_parent, poststop_tasks


def judge_stopping(stopped: Sequence[Json], timeout: float) -> Observation:
    pending = [allocation for allocation in stopped if allocation["ClientStatus"] in ("pending", "running")]
    if not pending:
        return Observation(State.HEALTHY, "the stopped allocations have ended")
    for allocation in pending:
        if waiting := allocations.waits_for_template(allocation):
            return Observation(State.BLOCKED, f"{allocations.label(allocation)}: {waiting}", "teardown-stuck")
    tasks = [name for name, state in allocations.tasks(pending[0]).items() if state["State"] != "dead"]
    which = f" (task {', '.join(tasks)})" if tasks else ""
    summary = f"waiting for {allocations.label(pending[0])} to end{which}"
    return Observation(State.PROGRESSING, summary, progress=len(pending), timeout=timeout)


class Teardown:
    def __init__(self, jobs: Jobs, context: Context, timeout: float) -> None:
        self._jobs = jobs
        self._context = context
        self._timeout = timeout

    def stop(self, job_id: str, *, purge: bool = False) -> None:
        """A purge would take away the identity that a poststop task needs, so it comes last."""
        if (job := self._jobs.get(job_id)) is None:
            return
        versions = self._jobs.versions(job_id)
        alive = {a["ID"] for a in self._jobs.allocations(job_id) if a["ClientStatus"] in ("pending", "running")}
        if not job["Stop"]:
            self._jobs.stop(job_id)
        try:
            self._await(versions, lambda a: a["ID"] in alive or a["ClientStatus"] in ("pending", "running"))
        except Failed as error:
            cause = f"the job {job_id} is stopped, but its teardown has not finished: {error.cause}"
            raise Failed("teardown-stuck", f"{cause}\nIt was not purged" if purge else cause) from error
        if purge:
            self._jobs.stop(job_id, purge=True)
        elif is_parent(job) and (count := self._jobs.count_active_children(job_id)):
            self._context.warn(f"the job {job_id} is stopped; {count} of the jobs that it launched are left to finish")

    def destroy(self, job_id: str) -> None:
        """Purge a job, and the jobs that it launched which have not ended."""
        job = self._jobs.get(job_id)
        if job and is_parent(job) and not job["Stop"]:
            self._jobs.stop(job_id)  # first, so that it launches no more
        for child in self._children(job_id, job):
            self.stop(child, purge=True)
        self.stop(job_id, purge=True)

    def with_children(self, job_id: str) -> list[str]:
        """The jobs that `destroy` would purge."""
        job = self._jobs.get(job_id)
        return [*([job_id] if job else []), *self._children(job_id, job)]

    def _children(self, job_id: str, job: Job | None) -> list[str]:
        """They outlive a parent that someone has purged."""
        return self._jobs.active_children(job_id) if job is None or is_parent(job) else []

    def after_update(self, versions: Sequence[Job], since: int) -> None:
        """Trouble in the teardown of a replaced allocation says nothing about the new version."""

        def replaced(allocation: Json) -> bool:
            recent = allocation["DesiredStatus"] != "run" and allocation["ModifyIndex"] >= since
            return recent and bool(_poststop(allocation, versions))

        if any(poststop_tasks(group) for job in versions for group in groups(job).values()):
            try:
                self._await(versions, replaced)
            except Failed as error:
                self._context.warn(f"the teardown of a replaced allocation has not finished: {error.cause}")

    def _await(self, versions: Sequence[Job], concerns: Callable[[Json], bool]) -> None:
        job_id = versions[0]["ID"]
        stopped: list[Json] = []
        # Tasks may take their shutdown delay and kill timeout before a teardown even starts.
        grace = max((_grace(group) for job in versions for group in groups(job).values()), default=0)

        def look() -> Observation:
            stopped[:] = filter(concerns, self._jobs.allocations(job_id))
            return judge_stopping(stopped, self._timeout + grace)

        try:
            self._context.wait(look, self._jobs.signals(job_id))
        finally:
            for allocation in stopped:
                self._report(allocation, _poststop(allocation, versions))

    def _report(self, allocation: Json, teardowns: Sequence[str]) -> None:
        states = allocations.tasks(allocation)
        for name in teardowns:
            began, ended = (allocations.seconds(states[name].get(key)) for key in ("StartedAt", "FinishedAt"))
            if began and ended - began > self._timeout:
                took = describe(ended - began)
                self._context.warn(f"the poststop task {name} of {allocations.label(allocation)} hung for {took}")
            if states.get(name, {}).get("Failed"):
                told = [f"{e.title}:\n{e.text}" for e in evidence_of(self._jobs.api, allocation, [name])]
                self._context.warn(
                    "\n".join([f"the poststop task {name} of {allocations.label(allocation)} failed", *told])
                )


def _poststop(allocation: Json, versions: Sequence[Job]) -> list[str]:
    """By name over all versions: Nomad may already have dropped the allocation's own."""
    known = [groups(job).get(allocation["TaskGroup"], {}) for job in versions]
    return sorted(
        {task["Name"] for group in known for task in poststop_tasks(group)} & allocations.tasks(allocation).keys()
    )


def _grace(group: Json) -> float:
    tasks = max((task.get("ShutdownDelay") or 0) + (task.get("KillTimeout") or 0) for task in group["Tasks"])
    return float((tasks + (group.get("ShutdownDelay") or 0)) / NANOSECONDS)
