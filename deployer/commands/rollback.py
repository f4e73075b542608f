"""`rollback`: reject an unfinished release, or go back to an earlier one, with its plan or from a record alone."""

from dataclasses import replace

from deployer.engine.conclusion import Ending
from deployer.engine.locate import open_recorded
from deployer.engine.locking import lock
from deployer.engine.removed_steps import find_removed
from deployer.engine.roll_back_release import roll_back_release
from deployer.engine.rollback_plan import plan_rollback
from deployer.engine.session import Session
from deployer.engine.state_report import release_line
from deployer.engine.variables import with_variables_to_undo
from deployer.report.result import Outcome


def rollback(session: Session, to: int | None = None, dry_run: bool = False) -> Ending:
    loaded = open_recorded(session)
    if not dry_run:
        lock(session)
    removed = find_removed(session, loaded)
    planned = plan_rollback(session, loaded, removed, to)
    undoing = with_variables_to_undo(session, loaded, planned.moving)
    session.steps = [undoing.get(step.name, step) for step in loaded.steps]
    loaded = replace(loaded, steps=session.steps)
    planned = replace(
        planned,
        steps=[undoing.get(step.name, step) for step in planned.steps],
        moving=[undoing[step.name] for step in planned.moving],
    )
    if dry_run or not (session.request.has_plan or session.request.yes):
        for step in planned.moving:
            point = planned.targets[step.name].to
            intent = f"would roll back to {point.version.label}" if point else "would stop the unfinished release"
            diff = step.target.diff_rollback(point.version) if point else ()
            release = step.record.release(point.release) if point and step.target.observable else None
            findings = [intent, f"  {release_line(release)}"] if release else [intent]
            session.amend(step, diff=diff, findings=findings if dry_run else [])
    if dry_run:
        for step in planned.moving:
            session.amend(step, outcome=Outcome.WOULD_CHANGE)
        return Ending(Outcome.WOULD_CHANGE, next=session.request.for_real("rollback"))
    if not session.request.has_plan:
        (step,) = planned.moving
        point, told = planned.targets[step.name].to, session.concluded(step)
        question = f"This takes {step.location.label} back to {point.version.label if point else 'nothing'}"
        session.confirm("\n  ".join([question, *told.diff[:40], *(f"not undone: {x}" for x in told.not_undone)]))
    return roll_back_release(session, loaded, removed, planned)
