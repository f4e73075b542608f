"""`diff`: a run's preflight, and what it would change and prune."""

from dataclasses import replace

from deployer.engine.conclusion import Ending
from deployer.engine.live import version_of
from deployer.engine.load import load
from deployer.engine.locate import locate, read_records
from deployer.engine.locking import claim
from deployer.engine.numbering import number_release
from deployer.engine.prediction import preview_needs
from deployer.engine.prepare import prepare_plan
from deployer.engine.prune import preview
from deployer.engine.removed_steps import announce, find_removed
from deployer.engine.replay import Replay
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.report.result import Outcome


def diff(session: Session, exit_code: bool = False) -> Ending:
    session.request = replace(session.request, previews=True)
    loaded = locate(session, load(session, render=True))
    read_records(session)
    session.each(claim)
    removed = find_removed(session, loaded)
    announce(session, removed)
    number_release(loaded, removed)
    prepared = prepare_plan(session, loaded, Replay(session, loaded))
    preview_needs(session, [step for step in loaded.steps if prepared[step.name].changes])

    def show(step: Step) -> None:
        changes = prepared[step.name].changes
        pruning = preview(step, None if changes else version_of(prepared[step.name].live))
        outcome = Outcome.WOULD_CHANGE if changes or pruning.to_delete else Outcome.UNCHANGED
        session.amend(step, outcome=outcome, findings=pruning.lines, details={"would_prune": pruning.to_delete})

    session.each(show)
    if not session.having(Outcome.WOULD_CHANGE):
        return Ending(Outcome.UNCHANGED)
    return Ending(Outcome.WOULD_CHANGE, next=session.request.repeated("run"), exit_code=int(exit_code))
