"""`promote`: check the waiting canaries again and finish their release, from any machine."""

from deployer.engine.preparation import look_before, number_release
from deployer.engine.record import GOOD, Status
from deployer.engine.run import carry_out
from deployer.engine.session import Session
from deployer.engine.step import StepRun
from deployer.engine.verification import impatient, verify
from deployer.errors import Failed, Refused
from deployer.report.result import Outcome
from deployer.targets.values import State


def promote(session: Session, release: int | None = None) -> Outcome:
    session.open_recorded(render=True)
    session.lock()
    lasts = [last for step in session.steps if (last := step.journal.record.last)]
    newest = max((last.number for last in lasts), default=None)
    if release is not None and release != newest:
        found = f"the newest is release {newest}" if newest else "there is no release"
        raise Refused("other-release", f"asked to promote release {release}, but {found}")
    entries = [last for last in lasts if last.number == newest]
    if not any(entry.paused for entry in entries) or all(e.status is Status.DEPLOYED for e in entries):
        return _nothing_waits(session)
    number_release(session)
    if session.release is None:
        if not all(entry.status in (*GOOD, Status.APPLYING, Status.AWAITING_PROMOTION) for entry in entries):
            return _nothing_waits(session)
        advice = "Promote from the same files, variables and secrets, or reject it with `deployer rollback`"
        raise Refused("other-release", f"release {newest} was rendered from other input than this. {advice}")
    waiting = [step for step in session.steps if step.journal.entry and step.journal.entry.paused]
    session.each(_require_own_canaries, waiting)
    return carry_out(session, approved={step.name for step in waiting})


def _require_own_canaries(step: StepRun) -> None:
    version = step.journal.noted
    if version and (seen := step.target.observe(version)).state is State.SUPERSEDED:
        raise Refused("other-release", seen.summary)


def _nothing_waits(session: Session) -> Outcome:
    """A release with no canaries is complete already, and a pipeline that promotes it must not fail."""
    session.each(_confirm_complete)
    unhealthy = any(step.result.outcome is Outcome.NEEDS_ATTENTION for step in session.steps)
    return Outcome.NEEDS_ATTENTION if unhealthy else Outcome.UNCHANGED


def _confirm_complete(step: StepRun) -> None:
    record = step.journal.record
    if not step.journal.exists:
        raise Refused("nothing-to-promote", f"this plan has not deployed {step.location.label}")
    if record.hold or (step.journal.unfinished and record.last):
        last = record.release(record.hold.release) if record.hold else record.last
        fate = f"release {last.number} is {last.status}" if last else "the last release failed"
        raise Refused("nothing-to-promote", f"no canaries are waiting: {fate}")
    if step.target.runs_to_completion:
        step.is_live(step.journal.last_good, verified=step.target.observable)
        return step.conclude(Outcome.UNCHANGED)
    look_before(step)
    if step.version is None or step.target.diff().changed:
        raise Refused("other-release", f"{step.location.label} no longer runs this plan's release")
    step.context.say("no canaries are waiting; the release is complete")
    try:
        verify(step, step.version, step.spec.checks, lens=impatient)
    except Failed as failure:
        return step.conclude(Outcome.NEEDS_ATTENTION, failure)
    return step.conclude(Outcome.UNCHANGED)
