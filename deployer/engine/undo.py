"""The only rollback path, after a failure or on request: take one step back, and verify that it is back."""

from collections.abc import Sequence
from dataclasses import replace

from deployer.contracts.values import InstanceState, Observation, State, Version
from deployer.engine.check import run_checks
from deployer.engine.conclusion import Conclusion
from deployer.engine.guards import rotated_since
from deployer.engine.replay import Replay
from deployer.engine.same_version import held_back
from deployer.engine.step import Step
from deployer.engine.verify import verify
from deployer.engine.wait_rules import READY
from deployer.errors import DeployerError, Failed, LockLost, NeedsAttention, Unfinished, Unreachable, expected
from deployer.report.result import Outcome
from deployer.state.release import Release, RestorePoint
from deployer.state.rollback_targets import RollbackTarget
from deployer.state.transitions import Event


def go_back(step: Step, leaving: Version | None, to: RestorePoint | None, undone: Sequence[Release]) -> Conclusion:
    """Restore an earlier version or, with none, stop this one. Raises unless that is verified.

    The caller has recorded the rollback's start, and records its end with `journal.finish_rollback`.
    """
    step.touch()
    step.waiter.start_budget()
    return _restore(step, leaving, to, undone) if to else _withdraw(step, leaving)


def confirm_back(step: Step, to: RestorePoint) -> Conclusion:
    """For a step that has no command to run: the earlier release's checks must pass all the same."""
    step.context.say(f"nothing is run to go back to {to.version.label}")
    step.waiter.start_budget()
    return verify(step, to.version, step.checks_of(to.release)).concluded(Outcome.ROLLED_BACK)


def undo_own_change(step: Step, why: DeployerError, replay: Replay) -> Conclusion:
    """Take back what this run's release did to the step."""
    entry, not_undone = step.journal.entry, []
    assert entry
    target = RollbackTarget([entry], entry.previous if step.target.can_undo else None)
    try:
        repeated = held_back(step, target, replay)
        not_undone = [*step.target.irreversible(entry.version), *repeated.values()]
        if step.target.can_undo:
            step.mark(Event.START_ROLLBACK, why)
        if names := rotated_since(step, step.record.release(target.to.release if target.to else None), entry):
            step.context.warn(f"going back also undoes the rotation of {', '.join(f'`{name}`' for name in names)}")
        back = (
            confirm_back(step, target.to)
            if target.to and repeated
            else go_back(step, entry.version, target.to, target.undone)
        )
        step.journal.blame(why.reason, step.context.reporter.masker.text(why.cause))
        step.journal.finish_rollback(target)
    except Exception as raised:
        error = expected(raised)
        error.cause = f"Then going back failed ({error.reason}): {error.cause}"
        stuck = needs_attention(step, [why, error], entry.version)
        return replace(stuck, not_undone=not_undone, gave_up=not isinstance(error, NeedsAttention | Unreachable))
    outcome = Outcome.ROLLED_BACK if target.to else Outcome.FAILED
    return replace(back, outcome=outcome, errors=[why], not_undone=not_undone)


def needs_attention(step: Step, errors: Sequence[DeployerError], live: Version | None) -> Conclusion:
    conclusion, last = Conclusion(Outcome.NEEDS_ATTENTION, errors, live), errors[-1]
    # After losing sight the release stays under way, so that the next run carries it on.
    if step.journal.entry and not isinstance(last, LockLost | Unfinished | Unreachable):
        with step.context.tolerating("write the record"):
            step.mark(Event.GIVE_UP, NeedsAttention(last.reason, conclusion.cause or last.cause))
    return conclusion


def gather_evidence(step: Step, version: Version | None, failure: Failed) -> None:
    """Before anything is undone, since that destroys logs and events."""
    step.context.reporter.emit("failure", step.name, failure.cause, reason=failure.reason)
    if version:
        with step.context.tolerating("collect the events and logs"):
            failure.evidence += step.target.diagnose(version, failure.suspects)
    for evidence in failure.evidence:
        step.context.reporter.emit("evidence", step.name, evidence.title, text=evidence.text)


def _restore(step: Step, leaving: Version | None, point: RestorePoint, undone: Sequence[Release]) -> Conclusion:
    """The old version must be as well as it was, and pass the checks that it had."""
    step.phase("rollback", f"rolling back to {point.version.label}")
    version = leaving
    try:
        point.version = version = step.target.roll_back(leaving, point.version)
        if not step.target.observable:  # only the record can keep a second try from repeating it
            with step.context.tolerating("write the record"):
                step.journal.note_undone(undone)
        if (release := step.record.release(point.release)) and release.version:
            release.version = replace(version, label=release.version.label)  # history keeps what it was called
        verified = verify(step, version, step.checks_of(point.release), adjust=lambda seen: _as_before(seen, point))
    except Failed as failure:
        gather_evidence(step, version, failure)
        raise
    with step.context.tolerating("tidy up after the rollback"):
        step.target.commit(version)
    return verified.concluded(Outcome.ROLLED_BACK)


def _as_before(seen: Observation, point: RestorePoint) -> Observation:
    """A version that was partly sick before is back once it is as well as it was."""
    healthy = [i for i in seen.instances if i.state is InstanceState.HEALTHY]
    if point.well or seen.state in (*READY, State.SUPERSEDED):
        return seen
    if all(i.current for i in seen.instances) and len(healthy) >= point.healthy_instances > 0:
        summary = f"{len(healthy)} of {len(seen.instances)} instances are healthy, no fewer than before"
        return replace(seen, state=State.HEALTHY, summary=summary, instances=healthy)
    return seen


def _withdraw(step: Step, version: Version | None) -> Conclusion:
    step.phase("withdraw", "there is no earlier version to go back to")
    good = next(iter(step.record.good), None)
    try:
        step.target.withdraw(version)
        if not step.target.observable and good and good.version and (checks := step.checks_of(good.number)):
            run_checks(step, checks, good.version, step.target.observe(good.version))
            return Conclusion(Outcome.ROLLED_BACK, live=good.version, verified=True)
    except Failed as failure:
        gather_evidence(step, version, failure)
        raise
    return Conclusion(Outcome.ROLLED_BACK)
