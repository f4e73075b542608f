"""`validate`: every mistake in a plan and its files, with no server."""

from deployer.engine.conclusion import Ending
from deployer.engine.load import advise, load
from deployer.engine.session import Session
from deployer.report.result import Outcome


def validate(session: Session) -> Ending:
    loaded = load(session, render=True)
    advise(loaded)
    for step in loaded.steps:
        for finding in step.spec.findings:
            step.context.warn(finding.message)
        session.amend(step, outcome=Outcome.OK)
    return Ending(Outcome.OK)
