"""`destroy`: remove everything that the plan deployed, last step first."""

from collections.abc import Sequence

from deployer.contracts.protocols import Destroys
from deployer.contracts.values import Finding
from deployer.engine.conclusion import Conclusion, Ending
from deployer.engine.guards import enforce
from deployer.engine.locate import open_recorded
from deployer.engine.locking import lock
from deployer.engine.removed_steps import announce, find_removed
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import Failed, Refused, Unreachable
from deployer.report.result import Outcome
from deployer.state.record import Hold


def destroy(session: Session, dry_run: bool = False) -> Ending:
    loaded = open_recorded(session)
    if not dry_run:
        lock(session)
    announce(session, find_removed(session, loaded))
    to_delete = session.each(_to_delete)
    for step in loaded.steps:
        preview = [f"would destroy {line}" for line in to_delete[step.name]] if dry_run else []
        session.amend(step, details={"doomed": to_delete[step.name]}, findings=preview)
    lines = [line for found in to_delete.values() for line in found]
    if dry_run:
        return Ending(Outcome.WOULD_CHANGE if lines else Outcome.UNCHANGED)
    if lines:
        session.confirm("\n  ".join(["This destroys:", *lines]))
    polled = any(release.watched for step in loaded.all_steps for release in step.record.history)
    session.in_order(lambda step: _destroy(session, step, to_delete[step.name], polled), loaded.steps, backwards=True)
    return Ending(Outcome.DESTROYED)


def _to_delete(step: Step) -> list[str]:
    found = list(step.target.doomed()) if isinstance(step.target, Destroys) else []
    if found and (step.record.is_destroyed or not step.journal.exists):
        enforce(step, [Finding("not-owned", f"there is no record that deployer made {step.location.label}")])
    return found


def _destroy(session: Session, step: Step, to_delete: Sequence[str], polled: bool) -> None:
    if not isinstance(step.target, Destroys):
        session.amend(step, not_undone=[f"the {step.spec.kind} target has nothing to destroy with"])
        return
    step.phase("destroy", f"destroying {step.location.label}")
    step.touch()
    try:
        step.target.destroy()
    except (Failed, Refused) as error:
        if not isinstance(error, Unreachable):
            session.conclude(step, Conclusion(Outcome.NEEDS_ATTENTION, [error]))
        raise
    runs = [release for release in reversed(step.record.history) if release.kind == "run"]
    if (polled or step.record.polling.pause) and runs:  # or the poller would put it back at the next commit
        held = [runs[0], *[release for release in runs if release.watched][:1]]
        with step.context.tolerating("keep a poller from deploying it again"):
            step.journal.erase(Hold.on(held, "destroyed", step.record.hold))
    else:
        step.journal.erase()
    session.conclude(step, Conclusion(Outcome.DESTROYED, findings=[f"destroyed {line}" for line in to_delete]))
