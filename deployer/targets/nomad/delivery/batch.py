"""Waiting for a batch job's tasks, which are never killed while they run."""

from deployer.contracts.context import Context
from deployer.contracts.values import Observation, State
from deployer.errors import Failed, Refused, Unfinished
from deployer.targets.nomad.client.jobs import Jobs
from deployer.targets.nomad.health.verdict import BATCH_TIMEOUT
from deployer.targets.nomad.model import allocations
from deployer.targets.nomad.model.job import groups, sidecars
from deployer.targets.nomad.model.version import JobVersion


def await_earlier_run(jobs: Jobs, context: Context, live: JobVersion) -> None:
    """Registering a new version would kill it."""
    if _is_working(jobs, live):
        context.say(f"{live.label} is still running; waiting for it to end")
        try:
            _await_idle(jobs, context, live, State.PROGRESSING)
        except Failed as error:
            raise Refused("still-running", f"{live.label} is still running: {error.cause}", retryable=True) from error


def await_pause(jobs: Jobs, context: Context, failed: JobVersion) -> None:
    """Between two attempts a failed job can be stopped, so that Nomad does not try it again unwatched."""
    try:
        _await_idle(jobs, context, failed, State.BLOCKED)
    except Failed as error:
        raise Unfinished("still-running", f"{failed.label} is still running, and was left to finish") from error


def _is_working(jobs: Jobs, version: JobVersion) -> bool:
    placed = allocations.wanted(jobs.allocations(version.job))
    beside = {name: sidecars(group) for name, group in groups(jobs.get(version.job) or {}).items()}
    return any(allocations.is_working(a, beside.get(a["TaskGroup"], ())) for a in placed)


def _await_idle(jobs: Jobs, context: Context, version: JobVersion, meanwhile: State) -> None:
    def look() -> Observation:
        if _is_working(jobs, version):
            return Observation(meanwhile, "a task is still running", timeout=BATCH_TIMEOUT)
        return Observation(State.HEALTHY, "no task is running")

    context.wait(look, jobs.signals(version.job))
