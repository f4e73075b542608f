"""`render`: what a run would send."""

from deployer.engine.conclusion import Ending
from deployer.engine.load import load
from deployer.engine.session import Session
from deployer.report.result import Outcome


def render(session: Session) -> Ending:
    for step in load(session, render=True).steps:
        for advice in step.rendered.advice:
            step.context.warn(advice)
        session.amend(step, outcome=Outcome.OK, details={"files": dict(step.rendered.files)})
    return Ending(Outcome.OK)
