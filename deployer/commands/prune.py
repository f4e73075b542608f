"""`prune`: remove what the plan owns and no kept release needs."""

from deployer.contracts.values import Finding, State, Version
from deployer.engine import prune as pruning
from deployer.engine.conclusion import Ending
from deployer.engine.guards import enforce
from deployer.engine.live import is_foreign, look
from deployer.engine.locate import open_recorded
from deployer.engine.locking import lock
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import Refused
from deployer.report.result import Outcome
from deployer.state.transitions import UNSETTLED, Status


def prune(session: Session, dry_run: bool = False) -> Ending:
    loaded = open_recorded(session)
    if not dry_run:
        lock(session)
    healthy = session.each(_healthy_version)
    for step in reversed(loaded.steps):
        live = healthy[step.name]
        session.amend(step, live=live, verified=live is not None)
        if step.spec.options.prune is None:
            session.amend(step, findings=["the plan turns pruning off"])
        elif dry_run and live:
            preview = pruning.preview(step, live)
            session.amend(step, findings=preview.lines, details={"would_prune": preview.to_delete})
        elif live:
            step.touch()
            for label in pruning.prune(step, live):
                session.amend(step, pruned=[*session.concluded(step).pruned, label])
        session.amend(step, outcome=Outcome.OK)
    return Ending(Outcome.OK)


def _healthy_version(step: Step) -> Version | None:
    """Nothing is pruned unless the whole plan is healthy, on a version that it knows."""
    last = step.record.last
    if last and last.status in (*UNSETTLED, Status.HEALTHY):
        raise Refused("unfinished", f"release {last.number} is {last.status}; finish it or roll it back first")
    if step.target.runs_to_completion or not step.journal.owned:
        return None
    live = look(step)
    if live is None or live.seen.state is not State.HEALTHY:
        raise Refused("unhealthy", live.seen.summary if live else f"{step.location.label} is not deployed")
    if last and is_foreign(step, live.version):
        enforce(step, [Finding("newer-change", f"{live.version.label} was deployed outside this plan")])
    return live.version
