"""`unlock`: take the lock from a run that is stuck."""

from deployer.engine.conclusion import Ending
from deployer.engine.load import load
from deployer.engine.locate import locate
from deployer.engine.session import Session
from deployer.report.result import Outcome


def unlock(session: Session) -> Ending:
    steps = locate(session, load(session, render=False)).steps
    holders = session.each(lambda step: step.lock.inspect())
    if held := [f"{step.location.label}: {holder.describe()}" for step in steps if (holder := holders[step.name])]:
        session.confirm("\n  ".join(["This takes the lock from a run that may still be working:", *held]))
    for step in steps:
        step.lock.break_lock(holder := holders[step.name])
        finding = f"removed the lock of {holder.describe()}" if holder else "was not locked"
        session.amend(step, outcome=Outcome.OK, findings=[finding])
    return Ending(Outcome.OK)
