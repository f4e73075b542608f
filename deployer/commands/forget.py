"""`forget`: stop naming what has left the plan, and leave it running."""

from collections.abc import Sequence

from deployer.engine.addresses import remember_steps
from deployer.engine.conclusion import Ending
from deployer.engine.locate import open_recorded
from deployer.engine.locking import lock
from deployer.engine.removed_steps import find_removed
from deployer.engine.session import Session
from deployer.errors import Invalid, Problem, Refused
from deployer.messages import suggest
from deployer.report.result import Outcome


def forget(session: Session, names: Sequence[str] = ()) -> Ending:
    loaded = open_recorded(session)
    lock(session)
    removed = find_removed(session, loaded)
    known = {name for step in removed for name in (step.address.name, step.address.step) if name}
    if unknown := [name for name in names if name not in known]:
        raise Invalid(*(Problem(f"nothing named `{n}` has left the plan", hint=suggest(n, known)) for n in unknown))
    kept = [step for step in removed if names and {step.address.name, step.address.step}.isdisjoint(names)]
    recorded = [step for step in loaded.steps if step.journal.exists]
    if removed and not recorded:
        raise Refused("not-deployed", "the plan has no record to note it in yet; run it first")
    remember_steps(loaded, [step.address for step in kept])
    session.each(lambda step: step.journal.save(), recorded)
    for step in loaded.steps:
        session.amend(step, outcome=Outcome.OK)
    lines = [f"forgot {step.address.label}, and left it as it is" for step in removed if step not in kept]
    session.amend(loaded.steps[0], findings=lines or ["nothing has left the plan"])
    return Ending(Outcome.OK)
