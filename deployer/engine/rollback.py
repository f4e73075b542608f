"""`rollback`: reject an unfinished release, or go back to an earlier one."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass

from deployer.engine.holder import this_user, timestamp
from deployer.engine.preparation import look_before, newest_number
from deployer.engine.record import GOOD, UNSETTLED, Hold, Record, Release, RestorePoint, Status
from deployer.engine.schedule import backwards, schedule
from deployer.engine.session import Session
from deployer.engine.step import StepRun
from deployer.engine.undoing import gather_evidence, needs_attention, restore
from deployer.errors import Failed, Refused, expected
from deployer.report.result import Outcome
from deployer.retry import PATIENCE_AFTER_CHANGE
from deployer.targets.values import Finding


@dataclass(frozen=True)
class Way:
    """One step's way back."""

    undone: list[Release]
    to: RestorePoint | None


def rollback(session: Session, to: int | None = None) -> Outcome:
    session.open_recorded()
    session.lock()
    return take_back(session, to)


def take_back(session: Session, to: int | None = None) -> Outcome:
    records = {step.name: step.journal.record for step in session.steps}
    ways = ways_back(records, to, one_off={step.name for step in session.steps if not step.target.can_undo})
    steps = [step for step in session.steps if step.name in ways]
    session.each(lambda step: _prepare(step, ways[step.name]), steps)
    moving = [step for step in steps if _can_move(step, ways[step.name])]
    for step in steps:
        undone = ways[step.name].undone
        step.result.not_undone = [*step.target.irreversible(undone[0].version)] if undone else []
        if step not in moving and not step.result.not_undone:
            step.result.not_undone = [f"{step.location.label} has no earlier version"]
    if not moving:
        raise Refused("nothing-to-roll-back", "there is no earlier version that can be put back")

    def go_back(step: StepRun) -> None:
        _go_back(session, step, ways[step.name])

    def failed() -> bool:
        return any(step.result.outcome is Outcome.NEEDS_ATTENTION for step in moving)

    session.release = newest_number(session.steps) + 1
    schedule(moving[::-1], go_back, session.parallel, backwards(session.steps), stop=failed)
    if failed():
        return Outcome.NEEDS_ATTENTION
    # Only now, so that a rollback which is killed goes to the same place when it is run again.
    session.each(lambda step: _close(step, ways[step.name]), steps)
    session.exit_code = 0
    return Outcome.ROLLED_BACK


def ways_back(records: dict[str, Record], to: int | None, one_off: Collection[str] = ()) -> dict[str, Way]:
    """For each step that must move, what it leaves and where it goes."""
    standing = {
        name: [r for r in reversed(record.releases) if r.kind == "run" and _stands(r, record)]
        for name, record in records.items()
    }
    if to is None:
        # A migration stands for ever, so it must not be what a second rollback tries to undo.
        newest = max((found[0].number for name, found in standing.items() if found and name not in one_off), default=0)
        return {
            name: Way(releases[:1], releases[0].previous)
            for name, releases in standing.items()
            if releases and releases[0].number >= newest
        }
    verified = (*GOOD, Status.REVERTED)
    named = [r for record in records.values() if (r := record.release(to)) and r.kind == "run"]
    if not named or any(release.status not in verified for release in named):
        raise Refused("unknown-release", f"release {to} is not a good release in the history")
    ways = {}
    for name, record in records.items():
        undone = [release for release in standing[name] if release.number > to]
        then = next(
            (r for r in reversed(record.releases) if r.number == to or (r.number < to and r in record.good)),
            None,
        )
        if then and then.version and (undone or then.status is Status.REVERTED or record.last is not then):
            ways[name] = Way(undone, RestorePoint(version=then.version, release=then.number))
        elif undone:
            ways[name] = Way(undone, undone[-1].previous)
    return ways


def _stands(release: Release, record: Record) -> bool:
    """Whether it may still be live. An unsettled release is not, once a later one has been verified."""
    later = [r for r in record.releases if r.number > release.number and r.kind == "run"]
    return release.status in GOOD or (release.status in UNSETTLED and all(r.status is Status.REFUSED for r in later))


def _can_move(step: StepRun, way: Way) -> bool:
    unfinished = bool(way.undone) and way.undone[0].status in (*UNSETTLED, Status.HEALTHY)
    return step.target.can_undo and (way.to is not None or unfinished)


def _prepare(step: StepRun, way: Way) -> None:
    if not _can_move(step, way):
        return
    step.target.settle()
    look_before(step)
    step.checks_of(way.to)  # a missing secret must stop us now, not after the change
    known = {version.id for version in step.journal.versions}
    blind = any(release.version is None for release in way.undone)
    if step.version and step.version.id not in known and not blind and step.target.observable:
        step.enforce([Finding("newer-change", f"{step.version.label} was deployed outside this plan")])
    if way.to:
        step.enforce(step.target.preflight_rollback(way.to.version))


def _go_back(session: Session, step: StepRun, way: Way) -> None:
    assert session.release
    step.journal.release, step.retry.patience = session.release, PATIENCE_AFTER_CHANGE
    entry = Release(
        number=session.release,
        kind="rollback",
        status=Status.ROLLING_BACK,
        attempt=secrets.token_hex(6),
        started=timestamp(),
        by=this_user(),
        previous=way.to,
    )
    with step.timed():
        try:
            if way.undone:
                held = way.undone[0]
                step.journal.record.hold = Hold(
                    plan_digest=held.plan_digest, release=held.number, because="rolled-back"
                )
            step.journal.begin(entry)
            step.touched = True
            if way.to:
                restore(step, step.version, way.to)
                entry.version = way.to.version
            else:
                step.phase("withdraw", "there is no earlier version; stopping the unfinished one")
                step.target.withdraw(step.version)
                step.is_live(None, verified=False)
            step.conclude(Outcome.ROLLED_BACK)
        except Exception as raised:
            if isinstance(raised, Failed):
                gather_evidence(step, raised)
            needs_attention(step, expected(raised))


def _close(step: StepRun, way: Way) -> None:
    entry = step.journal.entry
    if entry is None and step.target.can_undo:
        return
    with step.journal.changing() as record:
        for release in way.undone:
            if step.target.can_undo:
                release.status = Status.REVERTED if release.status is Status.DEPLOYED else Status.ROLLED_BACK
            elif release.status is Status.HEALTHY:
                release.status = Status.DEPLOYED
        if way.to and (restored := record.release(way.to.release)):
            restored.status = Status.DEPLOYED
        if entry:
            step.mark(Status.DEPLOYED)
