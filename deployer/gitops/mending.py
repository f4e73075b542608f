"""Undoing drift, for `--drift mend`.

A mend goes back to the version that deployer left, as a rollback does. So no migration or hook runs again, scaled
counts stay, and a later `deployer rollback` does not lead to what had drifted.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from deployer.engine.conclusion import Ending
from deployer.engine.live import look, version_of
from deployer.engine.load import Loaded
from deployer.engine.numbering import next_number, number_release
from deployer.engine.removed_steps import RemovedStep, find_removed
from deployer.engine.roll_back_release import roll_back_release
from deployer.engine.rollback_plan import RollbackPlan
from deployer.engine.run_release import run_release
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import NeedsAttention
from deployer.gitops.drift import Drift, find_drift, unfinished_mend
from deployer.report.result import Outcome
from deployer.state.record import Mend
from deployer.state.release import RestorePoint
from deployer.state.rollback_targets import RollbackTarget
from deployer.state.transitions import Status

_MOST_MENDS = 3
_WITHIN_SECONDS = 3600


def obstacle(step: Step, changes: Sequence[str]) -> str | None:
    """Why another mend would only loop."""
    last, mends = step.record.last, step.record.polling.mends
    if last and last.kind == "rollback" and last.status is Status.NEEDS_ATTENTION:
        return "it is not tried again"
    if last and last.status is Status.ROLLING_BACK and not unfinished_mend(step):
        return "`deployer rollback` finishes it"
    if last and mends and mends[-1].release == last.number and mends[-1].left == list(changes):
        return f"release {last.number} could not mend this"
    if sum(mend.started > time.time() - _WITHIN_SECONDS for mend in mends) >= _MOST_MENDS:
        return f"it was mended {_MOST_MENDS} times within an hour, so something keeps changing it"
    return None


def mend(session: Session, loaded: Loaded, drift: Drift, watched: Mapping[str, str]) -> Ending:
    """Under the lock. What the platform can no longer go back to, such as a purged job, is deployed anew."""
    steps, removed = [step for step in loaded.steps if step.name in drift], find_removed(session, loaded)
    for step in steps:
        step.context.say(f"mending drift: {'; '.join(drift[step.name])}")
        step.target.settle()
    points = {step.name: point for step in steps if (point := _restore_point(step))}
    ending = Ending(Outcome.DEPLOYED)
    if going_back := [step for step in steps if step.name in points]:
        live = session.each(lambda step: version_of(look(step)), going_back)
        targets = {name: RollbackTarget([], point) for name, point in points.items()}
        _note(going_back, next_number(loaded, removed))
        plan = RollbackPlan(None, targets, live, going_back, going_back, mends=True)
        ending = roll_back_release(session, loaded, removed, plan)
        ending = Ending(Outcome.DEPLOYED) if ending.outcome is Outcome.ROLLED_BACK else ending
        for step in session.having(Outcome.ROLLED_BACK):
            session.amend(step, outcome=Outcome.DEPLOYED)
    if (gone := [step for step in steps if step.name not in points]) and ending.outcome is Outcome.DEPLOYED:
        ending = run_only(session, loaded, gone, removed, watched)
        session.steps = loaded.steps
    return _verified(session, steps, drift, ending)


def run_only(
    session: Session, loaded: Loaded, steps: Sequence[Step], removed: Sequence[RemovedStep], watched: Mapping[str, str]
) -> Ending:
    """A mend by a run of these steps, and of no other."""
    others = [step for step in loaded.all_steps if step not in steps]
    session.steps, loaded = steps, replace(loaded, steps=steps, left_out=others)
    number = number_release(loaded, removed)
    _note(steps, number)
    return run_release(session, loaded, number, removed, watched=watched)


def _verified(session: Session, steps: Sequence[Step], drift: Drift, ending: Ending) -> Ending:
    """A mend has worked only if the drift is gone."""
    worked = ending.outcome in (Outcome.DEPLOYED, Outcome.UNCHANGED)
    left = find_drift(session, steps) if worked else drift
    for step in steps:
        details, changes = session.concluded(step).details, list(left.get(step.name, ()))
        mended = [change for change in drift[step.name] if change not in changes]
        findings = [*session.concluded(step).findings, *(f"mended: {change}" for change in mended)]
        session.amend(step, details={**details, "drift": changes, "mended": mended}, findings=findings)
        if worked and changes:
            with step.journal.changing() as record:
                record.polling.mends[-1].left = changes
            error = NeedsAttention("drift", f"the mend did not undo this: {'; '.join(changes)}")
            session.amend(step, outcome=Outcome.NEEDS_ATTENTION, errors=[error], verified=False)
    return Ending(Outcome.NEEDS_ATTENTION) if worked and left else ending


def _restore_point(step: Step) -> RestorePoint | None:
    left, last = step.record.left_live, unfinished_mend(step)
    if left is None:
        point = last.previous if last else None
    else:
        number = next((r.number for r in step.record.good if r.version and r.version.id == left.id), None)
        point = RestorePoint(version=left, release=number)
    if point is None or not step.target.can_undo:
        return None
    return None if any(not finding.warning for finding in step.target.preflight_rollback(point.version)) else point


def _note(steps: Sequence[Step], number: int) -> None:
    """Stored with the release's first write."""
    for step in steps:
        polling = step.record.polling
        polling.mends = [*polling.mends, Mend(release=number, started=time.time())][-_MOST_MENDS:]
