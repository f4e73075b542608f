"""`history`: each step's releases, newest first, and which of them can still be restored."""

from deployer.engine.conclusion import Ending
from deployer.engine.load import load
from deployer.engine.locate import locate, read_records
from deployer.engine.session import Session
from deployer.engine.state_report import release_fields, release_line, variables_text
from deployer.engine.step import Step
from deployer.errors import DeployerError
from deployer.report.result import Outcome
from deployer.state.release import Release
from deployer.state.transitions import ONCE_GOOD


def history(session: Session) -> Ending:
    locate(session, load(session, render=False))
    read_records(session)
    session.each(lambda step: _list(session, step))
    return Ending(Outcome.OK)


def _list(session: Session, step: Step) -> None:
    own, others, lines = [], [], []
    for release in reversed(step.record.history):
        if release is step.record.release(release.number):
            restorable = _is_restorable(step, release)
            own.append({**release_fields(release), "restorable": restorable})
            remark = "(can no longer be restored)" if restorable is False else ""
            lines.append(release_line(release, _restored_variables(step, release), remark))
        else:
            others.append(release_fields(release))
            if len(session.steps) == 1:  # with more, the steps that it changed list it
                changed = ", ".join(other.step for other in release.steps if other.changed)
                lines.append(release_line(release, f"(changed only {changed})" if changed else "(not this step)"))
    details = {"releases": own, "other_releases": others}
    session.amend(step, outcome=Outcome.OK, findings=lines or ["no releases"], details=details)


def _restored_variables(step: Step, release: Release) -> str:
    point = release.previous if release.kind == "rollback" else None
    restored = step.record.release(point.release) if point else None
    return f"back to {variables_text(restored)}" if restored and restored.variables else ""


def _is_restorable(step: Step, release: Release) -> bool | None:
    """None where the question does not arise."""
    if release.kind != "run" or release.status not in ONCE_GOOD or not release.version or not step.target.can_undo:
        return None
    try:
        findings = step.target.preflight_rollback(release.version)
    except DeployerError as error:
        step.context.warn(f"could not tell which releases can be restored: {error.cause}")
        return None
    return all(finding.warning or finding.guard in (*step.target.guards, "newer-change") for finding in findings)
