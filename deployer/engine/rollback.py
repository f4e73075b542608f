"""`rollback`: reject an unfinished release, or go back to an earlier one."""

from collections.abc import Sequence

from deployer.contracts.values import Finding
from deployer.engine.holder import this_user, timestamp
from deployer.engine.preparation import look_before, next_number
from deployer.engine.record import UNSETTLED, Hold, Release, Status
from deployer.engine.schedule import backwards, schedule
from deployer.engine.session import Session
from deployer.engine.step import StepRun
from deployer.engine.undoing import gather_evidence, needs_attention, restore
from deployer.engine.ways import Way, accounted_for, ways_back
from deployer.errors import Failed, Refused, expected
from deployer.report.result import Outcome
from deployer.retry import PATIENCE_AFTER_CHANGE


def rollback(session: Session, to: int | None = None) -> Outcome:
    session.open_recorded()
    session.lock()
    return take_back(session, to)


def take_back(session: Session, to: int | None = None) -> Outcome:
    lasts = [last for step in session.steps if (last := step.journal.record.last)]
    to = to or next((last.to for last in lasts if last.kind == "rollback" and last.status is Status.ROLLING_BACK), None)
    records = {step.name: step.journal.record for step in session.steps}
    one_off = {step.name for step in session.steps if not step.target.can_undo}
    ways = _unreported(session, to) or ways_back(records, to, one_off)
    session.each(lambda step: _prepare(step, ways[step.name]), [step for step in session.steps if step.name in ways])
    steps = [step for step in session.steps if step.name in ways and not _is_there(step, ways[step.name])]
    moving = [step for step in steps if _can_move(step, ways[step.name])]
    for step in steps:
        undone = ways[step.name].undone
        step.result.not_undone = [*step.target.irreversible(undone[0].version)] if undone else []
        if step not in moving and not step.result.not_undone:
            step.result.not_undone = [f"{step.location.label} has no earlier version"]
    if not moving:
        raise Refused("nothing-to-roll-back", _why_not(steps, ways, to))

    def go_back(step: StepRun) -> None:
        _go_back(session, step, ways[step.name], to)

    def failed() -> bool:
        return any(step.result.outcome is Outcome.NEEDS_ATTENTION for step in moving)

    session.release = next_number(session)
    schedule(moving[::-1], go_back, session.parallel, backwards(session.steps), stop=failed)
    if failed():
        return Outcome.NEEDS_ATTENTION
    # Only now, so that a rollback which is killed goes to the same place when it is run again.
    session.each(lambda step: _close(step, ways[step.name]), steps)
    session.exit_code = 0
    return Outcome.ROLLED_BACK


def _unreported(session: Session, to: int | None) -> dict[str, Way]:
    """A rollback that was killed after its last write is confirmed, not taken for a wish to go further back."""
    ways = {}
    for step in session.steps:
        last = step.journal.record.last
        if last and last.status in UNSETTLED:
            return {}
        if last and last.kind == "rollback" and last.to == to and step.lease and last.attempt == step.lease.predecessor:
            ways[step.name] = Way([], last.previous)
    return ways


def _why_not(steps: Sequence[StepRun], ways: dict[str, Way], to: int | None) -> str:
    for step in steps:
        if not step.target.can_undo and (undone := ways[step.name].undone) and undone[0].status is not Status.DEPLOYED:
            cause = f"release {undone[0].number} changed only `{step.name}`, which cannot be undone"
            return f"{cause}. Run it again to finish it, or name an earlier release with --to N"
    return "there is no earlier version that can be put back" if steps or to is None else f"release {to} is live"


def _can_move(step: StepRun, way: Way) -> bool:
    unfinished = bool(way.undone) and way.undone[0].status in (*UNSETTLED, Status.HEALTHY)
    return step.target.can_undo and (way.to is not None or unfinished)


def _is_there(step: StepRun, way: Way) -> bool:
    replaced = way.to and step.version and step.version.id != way.to.version.id and step.target.observable
    return not (way.by_the_record or replaced)


def _prepare(step: StepRun, way: Way) -> None:
    if not _can_move(step, way):
        return
    record = step.journal.record
    step.target.settle()
    look_before(step)
    if _is_there(step, way):
        return
    step.checks_of(way.to)  # a missing secret must stop us now, not after the change
    blind = any(release.version is None for release in way.undone)
    if step.version and step.version.id not in accounted_for(record, way) and not blind and step.target.observable:
        message = f"{step.version.label} was deployed outside this plan"
        if way.undone and way.undone[0].status is Status.DEPLOYED and way.undone[0] is record.good[0]:
            message += f". To undo only that, and keep the last good release, add --to {record.good[0].number}"
        step.enforce([Finding("newer-change", message)])
    if way.to:
        step.enforce(step.target.preflight_rollback(way.to.version))


def _go_back(session: Session, step: StepRun, way: Way, to: int | None) -> None:
    assert session.release and step.lease
    step.journal.release, step.retry.patience = session.release, PATIENCE_AFTER_CHANGE
    entry = Release(
        number=session.release,
        kind="rollback",
        status=Status.ROLLING_BACK,
        attempt=step.lease.id,
        started=timestamp(),
        by=this_user(),
        previous=way.to,
        to=to,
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
