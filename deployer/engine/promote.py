"""`promote`: check the waiting canaries again and finish their release, from any machine."""

from deployer.engine.preparation import look_before, newest_entries, number_release, superseded
from deployer.engine.record import GOOD, Status
from deployer.engine.run import carry_out
from deployer.engine.session import Session
from deployer.engine.step import StepRun
from deployer.engine.verification import impatient, verify
from deployer.errors import Failed, Refused
from deployer.report.result import Outcome


def promote(session: Session, release: int | None = None) -> Outcome:
    session.open_recorded(render=True)
    session.lock()
    entries = newest_entries(session.steps)
    newest = entries[0][1].number if entries else None
    if release is not None and release != newest:
        found = f"the newest is release {newest}" if newest else "there is no release"
        raise Refused("other-release", f"asked to promote release {release}, but {found}")
    waiting = {step.name for step, entry in entries if entry.paused}
    statuses = {entry.status for _, entry in entries}
    if not waiting or statuses == {Status.DEPLOYED} or statuses - {*GOOD, Status.APPLYING, Status.AWAITING_PROMOTION}:
        return _nothing_waits(session)
    for step, entry in entries:
        if seen := superseded(step, entry):
            raise Refused("other-release", seen.summary)
    number_release(session)
    if session.release is None:
        advice = "Promote from the same files, variables and secrets, or reject it with `deployer rollback`"
        raise Refused("other-release", f"release {newest} was rendered from other input than this. {advice}")
    return carry_out(session, approved=waiting)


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
    if step.version is None or (not _is_as_recorded(step) and step.target.diff().changed):
        raise Refused("other-release", f"{step.location.label} no longer runs this plan's release")
    step.context.say("no canaries are waiting; the release is complete")
    try:
        verify(step, step.version, step.spec.checks, lens=impatient)
    except Failed as failure:
        return step.conclude(Outcome.NEEDS_ATTENTION, failure)
    return step.conclude(Outcome.UNCHANGED)


def _is_as_recorded(step: StepRun) -> bool:
    """A spec that the platform fills in anew each time, such as with a random ID, always shows a diff."""
    good = step.journal.record.good[:1]
    return any(
        r.version and step.version and (r.version.id, r.digest) == (step.version.id, step.rendered.digest) for r in good
    )
