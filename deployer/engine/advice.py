"""Which command mends a step that is not well."""

from contextlib import suppress

from deployer.contracts.protocols import Recreates
from deployer.engine.record import UNSETTLED
from deployer.engine.recreation import choose
from deployer.engine.step import StepRun
from deployer.errors import Refused


def remedy(step: StepRun, *, recreating: bool = True) -> str:
    record, target, seen = step.journal.record, step.target, step.before
    if record.fences:
        return "recover"
    if record.last and record.last.status in UNSETTLED:
        return "rollback" if target.can_undo else "run"
    if recreating and seen and isinstance(target, Recreates) and not target.runs_to_completion:
        with suppress(Refused):
            choose(seen, (), proven=True)
            return "recover"
    # With no record at hand, the plan's may still hold an earlier release.
    has_earlier = any(release.previous for release in record.good[:1]) or not record.releases
    return "rollback" if seen and target.can_undo and has_earlier else "run"
