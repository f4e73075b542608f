"""Carrying out a rollback that someone asked for, as a release of its own."""

from collections.abc import Sequence
from dataclasses import replace

from deployer.contracts.values import Version
from deployer.engine.conclusion import Conclusion, Ending
from deployer.engine.drift import changes_since
from deployer.engine.load import Loaded
from deployer.engine.numbering import next_number
from deployer.engine.releases import new_rollback
from deployer.engine.removed_steps import RemovedStep
from deployer.engine.rollback_commands import Stage
from deployer.engine.rollback_plan import RollbackPlan
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.engine.undo import confirm_back, gather_evidence, go_back, needs_attention
from deployer.errors import Failed, expected
from deployer.report.result import Outcome
from deployer.state.record import Hold
from deployer.state.release import Checkout, RestorePoint
from deployer.state.transitions import Status


def roll_back_release(session: Session, loaded: Loaded, removed: Sequence[RemovedStep], plan: RollbackPlan) -> Ending:
    moving = [step.name for step in plan.moving]
    release = new_rollback(loaded, next_number(loaded, removed), moving, plan.to)

    def take_back(step: Step) -> Conclusion:
        target, live = plan.targets[step.name], plan.live[step.name]
        try:
            if target.undone and session.request.polled:  # it only finishes what a failure began
                failure = target.undone[0]
                step.record.hold = Hold(plan_digest=failure.plan_digest, release=failure.number, because="failed")
            elif target.undone:
                step.record.hold = Hold.on(target.undone, "rolled-back", step.record.hold)
            restored = step.record.release(target.to.release) if target.to else None
            images = restored.images if restored else []
            step.journal.begin(release.copy_for(step, attempt=step.lock.id, previous=target.to, images=images))
            if plan.mends and target.to:
                return _mend(step, live, target.to)
            return _go_through(step, plan.stages(step), live, target.to)
        except Exception as raised:
            return needs_attention(step, [expected(raised)], live if step.target.observable else step.target.live())

    def failed() -> bool:
        return bool(session.having(Outcome.NEEDS_ATTENTION))

    session.in_order(lambda step: session.conclude(step, take_back(step)), plan.moving, backwards=True, stop=failed)
    if failed():
        session.each(_note_held_up, [step for step in session.having(Outcome.ROLLED_BACK) if step.journal.entry])
        return Ending(Outcome.NEEDS_ATTENTION, release.shared.number)
    done = release.with_versions({step.name: session.concluded(step).live for step in plan.moving}, moving)
    checkout = _checkout_restored(plan)

    def close(step: Step) -> None:
        if step.journal.exists:
            done.write_to(step, Status.DEPLOYED)
            step.record.checkout = checkout
        if step in plan.steps and (step.journal.entry or not step.target.can_undo):
            step.journal.finish_rollback(plan.targets[step.name], undone=step.target.can_undo)
        elif step.journal.exists:
            with step.context.tolerating("write the record"):
                step.journal.save()

    # Only now, so that a rollback which is killed goes to the same place when it is run again.
    session.each(close, [step for step in loaded.steps if step not in plan.moving])
    session.each(close, plan.moving)
    return Ending(Outcome.ROLLED_BACK, exit_code=0)


def _go_through(step: Step, stages: Sequence[Stage], live: Version | None, to: RestorePoint | None) -> Conclusion:
    """Only the last stage is verified. Each earlier one is recorded, so that a second try does not repeat it."""
    if not stages:
        assert to
        return confirm_back(step, to)
    for stage in stages[:-1]:
        assert stage.to
        step.phase("rollback", f"rolling back to {stage.to.version.label}")
        step.touch()
        step.waiter.start_budget()
        try:
            live = stage.step.target.roll_back(live, stage.to.version)
        except Failed as failure:
            gather_evidence(step, live, failure)
            raise
        step.journal.mark_undone(stage.undone)
    return go_back(stages[-1].step, live, to, stages[-1].undone)


def _mend(step: Step, live: Version | None, to: RestorePoint) -> Conclusion:
    """Apply the live version again. An apply leaves the fields that someone added, so they go first."""
    step.touch()
    with step.context.tolerating("remove what was added by hand"):
        step.target.remove_additions(to.version)
    return replace(go_back(step, live, to, []), not_undone=changes_since(step, to.version))


def _note_held_up(step: Step) -> None:
    """The step is back. Its part stays under way, so that a second try goes to the same place."""
    with step.context.tolerating("write the record"), step.journal.changing():
        step.journal.blame("other-step-failed", "this step is back, and another is not")


def _checkout_restored(plan: RollbackPlan) -> Checkout:
    """Of the newest release that is put back: deploying its commit again is then no step backwards."""
    points = [(step, plan.targets[step.name].to) for step in plan.moving]
    restored = [release for step, point in points if point and (release := step.record.release(point.release))]
    newest = max(restored, key=lambda release: release.number, default=None)
    return (newest.checkout if newest else None) or Checkout()
