"""The commands that change nothing: validate, render, diff, status and history."""

from dataclasses import asdict

from deployer.contracts.values import Instance, Observation, State
from deployer.engine.advice import remedy
from deployer.engine.checking import run_checks
from deployer.engine.patience import READY
from deployer.engine.preparation import look_before, number_release, prepare
from deployer.engine.pruning import preview
from deployer.engine.record import UNSETTLED, Release, Status
from deployer.engine.session import Session
from deployer.engine.step import StepRun
from deployer.errors import Failed
from deployer.report.result import Outcome


def validate(session: Session) -> Outcome:
    session.load(render=True)
    for step in session.steps:
        step.advise()
        step.result.outcome = Outcome.OK
    return Outcome.OK


def render(session: Session) -> Outcome:
    validate(session)
    for step in session.steps:
        step.result.details["files"] = dict(step.rendered.files)
    return Outcome.OK


def diff(session: Session, exit_code: bool = False) -> Outcome:
    session.load(render=True)
    session.locate()
    session.read_records()
    session.each(session.claim)
    number_release(session)
    session.each(_diff_step)
    if not any(step.result.outcome is Outcome.WOULD_CHANGE for step in session.steps):
        return Outcome.UNCHANGED
    session.next = session.request.repeated("run")
    session.exit_code = int(exit_code)
    return Outcome.WOULD_CHANGE


def _diff_step(step: StepRun) -> None:
    prepare(step)
    step.result.findings += preview(step, None if step.changes else step.version)
    changes = step.changes or step.result.details.get("would_prune")
    step.result.outcome = Outcome.WOULD_CHANGE if changes else Outcome.UNCHANGED


def status(session: Session) -> Outcome:
    session.open_recorded()
    session.each(lambda step: _status_of(session, step))
    session.release = max((r.number for s in session.steps if (r := s.journal.record.last)), default=None)
    outcomes = {step.result.outcome for step in session.steps}
    worst = (Outcome.NEEDS_ATTENTION, Outcome.AWAITING_PROMOTION)
    return next((outcome for outcome in worst if outcome in outcomes), Outcome.HEALTHY)


def _status_of(session: Session, step: StepRun) -> None:
    left = describe_state(step)
    last, seen = step.journal.record.last, step.before
    trouble = _trouble(step, seen, last) or (Failed("unfinished", left[0]) if left else None)
    if trouble:
        step.conclude(Outcome.NEEDS_ATTENTION, trouble)
        if not step.result.details["lock"]:
            session.next = session.request.command_line(remedy(step))
    elif seen and seen.state is State.CANARIES_READY:
        step.result.outcome = Outcome.AWAITING_PROMOTION
        session.next = session.next or session.request.command_line("promote")
    else:
        step.result.outcome = Outcome.HEALTHY


def describe_state(step: StepRun) -> list[str]:
    """Put what is live into the step's findings, and return what an interrupted run left."""
    assert step.lease
    look_before(step)
    record, result, seen, holder = step.journal.record, step.result, step.before, step.lease.inspect()
    last = record.last
    result.earlier_faults = []
    result.details |= {
        "release": _listed(last) if last else None,
        "instances": [asdict(instance) for instance in seen.instances] if seen else [],
        "lock": holder.model_dump() if holder else None,
        "fences": [fence.label for fence in record.fences],
        "hold": record.hold.model_dump() if record.hold else None,
    }
    result.findings += [_history_line(last)] if last else []
    result.findings += state_lines(seen)
    if holder:
        result.findings.append(f"locked by {holder.describe()}")
        return []
    left = [f"an interrupted run left the {fence.label}" for fence in record.fences]
    if last and last.status in (Status.APPLYING, Status.ROLLING_BACK):
        left.append(f"release {last.number} was interrupted while {last.status}")
    result.findings += left
    return left


def _trouble(step: StepRun, seen: Observation | None, last: Release | None) -> Failed | None:
    target = step.target
    if target.runs_to_completion and last:  # the platform may have forgotten it, the record has not
        if last.status in (Status.FAILED, Status.NEEDS_ATTENTION):
            return Failed(last.reason or "failed", f"release {last.number} failed: {last.cause}")
        if target.observable and last.status not in UNSETTLED:
            step.is_live(step.journal.last_good, verified=True)
            return None
    if seen is None or step.version is None or not (target.observable or last):
        step.result.live = None
        return Failed("not-deployed", f"{step.location.label} is not deployed")
    if seen.state not in READY:
        return Failed(seen.reason or "unhealthy", seen.summary)
    good = step.journal.record.good
    checks = step.checks_of(good[0].number) if good and not target.observable else []
    try:
        run_checks(step, checks, step.version, seen)
    except Failed as failure:
        return failure
    step.result.verified = target.observable or bool(checks)
    return None


def state_lines(seen: Observation | None) -> list[str]:
    return [seen.summary, *map(_instance_line, seen.instances)] if seen else []


def _instance_line(instance: Instance) -> str:
    role = "canary" if instance.canary else "" if instance.current else "old"
    return "  " + "  ".join(filter(None, (instance.label, instance.state, role, instance.node, instance.detail)))


def history(session: Session) -> Outcome:
    session.load(render=False)
    session.locate()
    session.read_records()
    for step in session.steps:
        releases = step.journal.record.releases[::-1]
        step.result.outcome = Outcome.OK
        step.result.details["releases"] = [_listed(release) for release in releases]
        step.result.findings = [_history_line(release) for release in releases] or ["no releases"]
    return Outcome.OK


def _listed(release: Release) -> dict[str, object]:
    public = {
        "number",
        "kind",
        "status",
        "started",
        "finished",
        "by",
        "commit",
        "variables",
        "reason",
        "cause",
    }
    return {
        **release.model_dump(include=public),
        "version": release.version.label if release.version else None,
    }


def _history_line(release: Release) -> str:
    what = release.version.label if release.version else None
    if release.kind == "rollback":
        what = f"rollback to {release.previous.version.label}" if release.previous else "rollback"
    commit = f"commit {release.commit[:12]}" if release.commit else None
    cause = (release.cause or "").partition("\n")[0]
    parts = (f"release {release.number}", release.started, release.status, what, commit, release.by, cause)
    return "  ".join(filter(None, parts))
