"""`pause` and `resume`: tell pollers, through the records, to leave a plan alone."""

import secrets

from deployer.engine.conclusion import Ending
from deployer.engine.locate import open_recorded
from deployer.engine.locking import lock
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import Refused
from deployer.report.result import Outcome
from deployer.state.holder import this_user, timestamp
from deployer.state.record import Pause, pause_of

_LONGEST_REASON = 300
_REMEMBERED_PAUSES = 20


def pause(session: Session, reason: str = "") -> Ending:
    steps = _recorded_steps(session)
    reason = session.reporter.masker.text(" ".join(reason.split()))[:_LONGEST_REASON]
    # With the ID of a pause that stands, one `resume` by name lifts both.
    standing = pause_of([step.record for step in steps])
    made = Pause(id=standing.id if standing else secrets.token_hex(4), by=this_user(), since=timestamp(), reason=reason)
    made = standing if standing and not reason else made

    def write(step: Step) -> None:
        with step.journal.changing() as record:
            record.polling.pause = made
        session.amend(step, outcome=Outcome.OK, findings=[made.describe()], details={"pause": made.model_dump()})

    session.each(write, steps)
    return Ending(Outcome.OK, next=session.request.command_line("resume"))


def resume(session: Session) -> Ending:
    steps = _recorded_steps(session)
    standing = pause_of([step.record for step in steps])
    finding = f"resumed; it was {standing.describe()}" if standing else "was not paused"

    def write(step: Step) -> None:
        if lifted := step.record.polling.pause:
            with step.journal.changing() as record:
                record.polling.pause = None
                record.polling.resumed = [*record.polling.resumed, lifted.id][-_REMEMBERED_PAUSES:]
        session.amend(step, outcome=Outcome.OK, findings=[finding])

    session.each(write, steps)
    return Ending(Outcome.OK)


def _recorded_steps(session: Session) -> list[Step]:
    loaded = open_recorded(session)
    lock(session)
    if steps := [step for step in loaded.steps if step.journal.exists]:
        return steps
    first = loaded.steps[0].location
    cause = f"there is no record of {first.label}, so no poller would learn of it"
    if first.store is None or loaded.steps[0].context.policy.local_state:
        cause += ". Its record is in the poller's state directory: run this there, with the same DEPLOYER_STATE_DIR"
    raise Refused("not-deployed", cause)
