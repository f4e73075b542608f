"""Taking one step back to what ran before, and verifying that it is back."""

from dataclasses import replace

from deployer.contracts.values import InstanceState, Observation, State, Version
from deployer.engine.checking import run_checks
from deployer.engine.patience import READY
from deployer.engine.record import RestorePoint, Status
from deployer.engine.step import StepRun
from deployer.engine.verification import verify
from deployer.errors import DeployerError, Failed, LockLost, NeedsAttention, Unfinished, Unreachable, expected
from deployer.report.result import Outcome


def restore(step: StepRun, failed: Version | None, point: RestorePoint) -> None:
    """Raises unless the old version is back, as well as it was, and passes the checks that it had."""
    step.phase("rollback", f"rolling back to {point.version.label}")
    step.touched = True
    step.waiter.start_budget()
    step.is_live(step.version, verified=False)
    version = step.target.roll_back(failed, point.version)
    if release := step.journal.record.release(point.release):
        release.version = version
    point.version = version
    verify(step, version, step.checks_of(point), lens=lambda seen: _against_baseline(seen, point))
    with step.tolerating("tidy up after the rollback"):
        step.target.commit(version)


def _against_baseline(seen: Observation, point: RestorePoint) -> Observation:
    """A version that was partly sick before is back once it is as well as it was."""
    healthy = [i for i in seen.instances if i.state is InstanceState.HEALTHY]
    if point.well or seen.state in (*READY, State.SUPERSEDED):
        return seen
    if all(i.current for i in seen.instances) and len(healthy) >= point.healthy_instances > 0:
        summary = f"{len(healthy)} of {len(seen.instances)} instances are healthy, no fewer than before"
        return replace(seen, state=State.HEALTHY, summary=summary, instances=healthy)
    return seen


def undo(step: StepRun, why: DeployerError) -> None:
    """Undo this release's change to a step, and conclude the step."""
    entry = step.journal.entry
    assert entry
    try:
        step.result.not_undone = list(step.target.irreversible(entry.version))
        if step.target.can_undo:
            step.mark(Status.ROLLING_BACK, why)
        if entry.previous and step.target.can_undo:
            restore(step, entry.version, entry.previous)
            step.mark(Status.ROLLED_BACK)
            step.conclude(Outcome.ROLLED_BACK, why)
        else:
            _withdraw(step, entry.version)
            step.mark(Status.FAILED, why)
            step.conclude(Outcome.FAILED, why)
    except Exception as raised:
        error = expected(raised)
        step.given_up = not isinstance(error, NeedsAttention | Unreachable)
        if isinstance(error, Failed):
            gather_evidence(step, error)
        step.blame(why)
        error.cause = f"Then going back failed ({error.reason}): {error.cause}"
        needs_attention(step, error)


def _withdraw(step: StepRun, version: Version | None) -> None:
    step.phase("withdraw", "there is no earlier version to go back to")
    step.touched = True
    step.waiter.start_budget()
    step.target.withdraw(version)
    step.is_live(None, verified=False)
    good = step.journal.record.good
    if not step.target.observable and good and good[0].version and (checks := step.checks_of(good[0].number)):
        run_checks(step, checks, good[0].version, step.target.observe(good[0].version))
        step.is_live(good[0].version, verified=True)


def needs_attention(step: StepRun, error: DeployerError) -> None:
    step.result.verified = False
    step.conclude(Outcome.NEEDS_ATTENTION, error)
    # After losing sight the release stays under way, so that the next run carries it on.
    if step.journal.entry and not isinstance(error, LockLost | Unfinished | Unreachable):
        with step.tolerating("write the record"):
            step.mark(Status.NEEDS_ATTENTION, NeedsAttention(error.reason, step.result.cause or error.cause))


def gather_evidence(step: StepRun, failure: Failed) -> None:
    """Before anything is undone, since that destroys logs and events."""
    step.context.reporter.emit("failure", step.name, failure.cause, reason=failure.reason)
    if step.version:
        with step.tolerating("collect the events and logs"):
            failure.evidence += step.target.diagnose(step.version, failure.suspects)
    for evidence in failure.evidence:
        step.context.reporter.emit("evidence", step.name, evidence.title, text=evidence.text)
