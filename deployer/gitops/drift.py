"""Finding drift: what has changed on the platform since deployer left it."""

from collections.abc import Mapping, Sequence

from deployer.engine.drift import outside_changes
from deployer.engine.live import look
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.state.release import Release
from deployer.state.transitions import GOOD, Status

Drift = Mapping[str, Sequence[str]]  # by the name of the step


def find_drift(session: Session, steps: Sequence[Step]) -> dict[str, list[str]]:
    def of(step: Step) -> list[str]:
        if step.target.runs_to_completion or not step.target.observable:
            return []
        if (last := step.record.last) and last.kind == "rollback" and last.status not in (*GOOD, Status.FAILED):
            what = "mend" if unfinished_mend(step) else "rollback"
            changes = [
                f"release {last.number}, a {what}, " + (f"failed: {last.cause}" if last.cause else "was cut short")
            ]
        else:
            changes = outside_changes(step, look(step)) if step.record.left_live else []
        return [] if changes and step not in session.locked and _is_being_deployed(step) else changes

    return {name: changes for name, changes in session.each(of, steps).items() if changes}


def unfinished_mend(step: Step) -> Release | None:
    last, mends = step.record.last, step.record.polling.mends
    return last if last and mends and mends[-1].release == last.number and last.status not in GOOD else None


def _is_being_deployed(step: Step) -> bool:
    """Another deployer's work looks like drift to one that read the record before it began."""
    before = step.record.last
    if step.lock.inspect():
        return True
    after = step.journal.read().last
    return (before and (before.number, before.status)) != (after and (after.number, after.status))
