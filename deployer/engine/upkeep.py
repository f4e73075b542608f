"""The commands that remove things: prune, destroy and unlock."""

from deployer.contracts.protocols import Destroys
from deployer.contracts.values import Finding, State
from deployer.engine import pruning
from deployer.engine.preparation import look_before
from deployer.engine.record import UNSETTLED, Status
from deployer.engine.schedule import backwards, schedule
from deployer.engine.session import Session
from deployer.engine.step import StepRun
from deployer.errors import Failed, Refused, Unreachable
from deployer.report.result import Outcome
from deployer.retry import PATIENCE_AFTER_CHANGE


def prune(session: Session, dry_run: bool = False) -> Outcome:
    session.open_recorded()
    if not dry_run:
        session.lock()
    session.each(_require_settled)
    for step in reversed(session.steps):
        if dry_run:
            step.result.findings += pruning.preview(step, step.version) if step.version else []
        else:
            step.touched = True
            pruning.prune(step)
        if step.spec.options.prune is None:
            step.result.findings.append("the plan turns pruning off")
        step.result.outcome = Outcome.OK
    return Outcome.OK


def _require_settled(step: StepRun) -> None:
    """Nothing is pruned unless the whole plan is healthy, on a version that it knows."""
    last = step.journal.record.last
    if last and last.status in (*UNSETTLED, Status.HEALTHY):
        raise Refused("unfinished", f"release {last.number} is {last.status}; finish it or roll it back first")
    if step.target.runs_to_completion or not step.journal.owned:
        return
    look_before(step)
    if step.version is None or step.before is None or step.before.state is not State.HEALTHY:
        raise Refused("unhealthy", step.before.summary if step.before else f"{step.location.label} is not deployed")
    if last and step.version.id not in {version.id for version in step.journal.versions}:
        step.enforce([Finding("newer-change", f"{step.version.label} was deployed outside this plan")])
    step.result.verified = True


def destroy(session: Session, dry_run: bool = False) -> Outcome:
    session.open_recorded()
    if not dry_run:
        session.lock()
    session.each(_list_doomed)
    doomed = [line for step in session.steps for line in step.result.details["doomed"]]
    if dry_run:
        for step in session.steps:
            step.result.findings = [f"would destroy {line}" for line in step.result.details["doomed"]]
        return Outcome.WOULD_CHANGE if doomed else Outcome.UNCHANGED
    if doomed:
        session.confirm("\n  ".join(["This destroys:", *doomed]))
    schedule(session.steps[::-1], _destroy_step, session.parallel, backwards(session.steps))
    return Outcome.DESTROYED


def _list_doomed(step: StepRun) -> None:
    doomed = list(step.target.doomed()) if isinstance(step.target, Destroys) else []
    step.result.details["doomed"] = doomed
    if doomed and not step.journal.exists:
        step.enforce([Finding("not-owned", f"this plan has no record of deploying {step.location.label}")])


def _destroy_step(step: StepRun) -> None:
    with step.timed():
        if not isinstance(step.target, Destroys):
            step.result.not_undone = [f"the {step.spec.kind} target has nothing to destroy with"]
            return
        step.phase("destroy", f"destroying {step.location.label}")
        step.touched, step.retry.patience = True, PATIENCE_AFTER_CHANGE
        try:
            step.target.destroy()
        except (Failed, Refused) as error:
            if not isinstance(error, Unreachable):
                step.conclude(Outcome.NEEDS_ATTENTION, error)
            raise
        step.journal.erase()
        step.result.findings += [f"destroyed {line}" for line in step.result.details["doomed"]]
        step.conclude(Outcome.DESTROYED)


def unlock(session: Session) -> Outcome:
    session.load(render=False)
    session.locate()
    holders = {step.name: step.lease.inspect() for step in session.steps if step.lease}
    held = [f"{s.location.label}: {holder.describe()}" for s in session.steps if (holder := holders[s.name])]
    if held:
        session.confirm("\n  ".join(["This takes the lock from a run that may still be working:", *held]))
    for step in session.steps:
        assert step.lease
        holder = holders[step.name]
        step.lease.break_lock(holder)
        step.result.outcome = Outcome.OK
        step.result.findings = [f"removed the lock of {holder.describe()}" if holder else "was not locked"]
    return Outcome.OK
