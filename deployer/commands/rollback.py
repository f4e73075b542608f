"""`rollback`: reject an unfinished release, or go back to an earlier one, with its plan or from a record alone."""

from deployer.engine.conclusion import Ending
from deployer.engine.locate import open_recorded
from deployer.engine.locking import lock
from deployer.engine.removed_steps import find_removed
from deployer.engine.roll_back_release import roll_back_release
from deployer.engine.rollback_plan import RollbackPlan, plan_rollback
from deployer.engine.session import Session
from deployer.engine.state_report import release_line
from deployer.engine.step import Step
from deployer.report.result import Outcome


def rollback(session: Session, to: int | None = None, dry_run: bool = False) -> Ending:
    loaded = open_recorded(session)
    if not dry_run:
        lock(session)
    removed = find_removed(session, loaded)
    planned = plan_rollback(session, loaded, removed, to)
    if dry_run:
        for step in planned.moving:
            findings, diff = _intent(step, planned), _diff(step, planned)
            session.amend(step, outcome=Outcome.WOULD_CHANGE, findings=findings, diff=diff)
        return Ending(Outcome.WOULD_CHANGE, next=session.request.for_real("rollback"))
    if not (session.request.has_plan or session.request.yes):
        (step,) = planned.moving
        session.amend(step, diff=_diff(step, planned))
        point, told = planned.targets[step.name].to, session.concluded(step)
        question = f"This takes {step.location.label} back to {point.version.label if point else 'nothing'}"
        session.confirm("\n  ".join([question, *told.diff[:40], *(f"not undone: {x}" for x in told.not_undone)]))
    return roll_back_release(session, loaded, removed, planned)


def _intent(step: Step, planned: RollbackPlan) -> list[str]:
    point = planned.targets[step.name].to
    if point is None:
        return ["would stop the unfinished release"]
    release = step.record.release(point.release) if step.target.observable else None
    return [f"would roll back to {point.version.label}", *([f"  {release_line(release)}"] if release else [])]


def _diff(step: Step, planned: RollbackPlan) -> list[str]:
    stages = planned.stages(step)
    return [line for stage in stages if stage.to for line in stage.step.target.diff_rollback(stage.to.version)]
