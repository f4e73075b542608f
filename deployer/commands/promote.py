"""`promote`: check the waiting canaries again and finish their release, from any machine."""

from deployer.contracts.values import Version
from deployer.engine.conclusion import Conclusion, Ending
from deployer.engine.live import look, still_unproven
from deployer.engine.locate import open_recorded
from deployer.engine.locking import lock
from deployer.engine.numbering import newest_entries, number_release, superseded
from deployer.engine.removed_steps import find_removed
from deployer.engine.run_release import run_release
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.engine.verify import fail_fast, verify
from deployer.errors import Failed, Refused
from deployer.report.result import Outcome
from deployer.state.release import Release
from deployer.state.transitions import GOOD, RESUMABLE, Status


def promote(session: Session, release: int | None = None) -> Ending:
    loaded = open_recorded(session, render=True)
    lock(session)
    entries = newest_entries(loaded.steps)
    newest = entries[0][1].number if entries else None
    if release is not None and release != newest:
        found = f"the newest is release {newest}" if newest else "there is no release"
        raise Refused("other-release", f"asked to promote release {release}, but {found}")
    waiting = {step.name for step, entry in entries if entry.paused or _was_left_at_canaries(step, entry)}
    statuses = {entry.status for _, entry in entries}
    if not waiting or statuses == {Status.DEPLOYED} or statuses - {*GOOD, *RESUMABLE}:
        # A release with no canaries is complete already, and a pipeline that promotes it must not fail.
        session.each(lambda step: session.conclude(step, _confirm_complete(step)))
        return Ending(Outcome.NEEDS_ATTENTION if session.having(Outcome.NEEDS_ATTENTION) else Outcome.UNCHANGED)
    for step, entry in entries:
        if seen := superseded(step, entry):
            raise Refused("other-release", seen.summary)
    removed = find_removed(session, loaded)
    if (number := number_release(loaded, removed)) != newest:
        advice = "Promote from the same files, variables and secrets, or reject it with `deployer rollback`"
        raise Refused("other-release", f"release {newest} was rendered from other input than this. {advice}")
    return run_release(session, loaded, number, removed, approved=waiting)


def _was_left_at_canaries(step: Step, entry: Release) -> bool:
    """Its run was killed at an earlier stage. The later stages still run, with their checks."""
    if entry.status is not Status.APPLYING or entry.kind != "run" or entry.version is None:
        return False
    return any(instance.canary for instance in step.target.observe(entry.version).instances)


def _confirm_complete(step: Step) -> Conclusion:
    record = step.record
    if not step.journal.exists:
        raise Refused("nothing-to-promote", f"this plan has not deployed {step.location.label}")
    if record.hold or (step.journal.unfinished and record.last):
        last = record.in_history(record.hold.release) if record.hold else record.last
        fate = f"release {last.number} is {last.status}" if last else "the last release failed"
        raise Refused("nothing-to-promote", f"no canaries are waiting: {fate}")
    if step.target.runs_to_completion:
        return Conclusion(Outcome.UNCHANGED, live=step.journal.last_good, verified=step.target.observable)
    live = look(step)
    if live is None or (not _is_as_recorded(step, live.version) and step.target.diff().changed):
        raise Refused("other-release", f"{step.location.label} no longer runs this plan's release")
    step.context.say("no canaries are waiting; the release is complete")
    try:
        verified = verify(step, live.version, step.spec.checks, adjust=fail_fast)
        return still_unproven(step, verified.concluded(Outcome.UNCHANGED))
    except Failed as failure:
        return Conclusion(Outcome.NEEDS_ATTENTION, [failure], live.version)


def _is_as_recorded(step: Step, live: Version) -> bool:
    """A spec that the platform fills in anew each time, such as with a random ID, always shows a diff."""
    good = step.record.good[:1]
    return any(r.version and (r.version.id, r.digest) == (live.id, step.rendered.digest) for r in good)
