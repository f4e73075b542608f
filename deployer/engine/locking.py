"""Taking every step's lock, and claiming its record for the plan."""

from deployer.contracts.values import Finding
from deployer.engine.fences import lift_abandoned_fences
from deployer.engine.guards import enforce
from deployer.engine.locate import read_records
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.unset import unset_names


def lock(session: Session) -> None:
    """Take every lock, then read the records and clear up after a run that was killed. `execute` lets go again."""
    if session.locked:
        return
    until = session.clock.monotonic() + session.request.lock_wait

    def acquire(step: Step) -> None:
        session.locked.append(step)
        step.lock.acquire(session.command, until, step.context.say, among=len(session.steps))

    # One order for all who wait, so that two plans with the same targets cannot deadlock. A run that does not wait
    # takes only the first alone, which decides between two runs of one plan.
    ordered = sorted(session.steps, key=lambda step: step.location.key)
    alone = len(ordered) if session.request.lock_wait else 1
    for step in ordered[:alone]:
        session.each(acquire, [step])
    session.each(acquire, ordered[alone:])
    read_records(session)
    session.each(claim)
    session.each(lift_abandoned_fences)


def claim(step: Step) -> None:
    """Refuse a target that another plan owns. The claim is stored with the next write."""
    record, plan = step.record, step.context.plan
    if not step.context.policy.has_plan:
        return
    if record.plan not in (None, plan) and not record.is_destroyed:
        step.spec.sources.require_known(plan)
        message = f"{step.location.label} belongs to the plan `{record.plan}`, not to `{plan}`"
        enforce(step, [Finding("other-owner", message)])
    if not unset_names(plan):
        record.plan, record.step = plan, step.name
    if step.target.keyed_by_step:
        record.stored_as, record.written = step.context.stored_as, step.spec.written
