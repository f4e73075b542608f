"""`status`: what is live, read from the platform, and whether it is healthy."""

from collections.abc import Sequence
from dataclasses import replace

from deployer.contracts.values import State, Version
from deployer.engine.check import MEASURED, run_checks
from deployer.engine.conclusion import Conclusion, Ending
from deployer.engine.drift import outside_changes
from deployer.engine.guards import retired_secret
from deployer.engine.live import Live, still_unproven, version_of
from deployer.engine.load import Loaded
from deployer.engine.locate import open_recorded
from deployer.engine.removed_steps import announce, find_removed
from deployer.engine.rollback_plan import is_deployed_over
from deployer.engine.session import Session
from deployer.engine.state_report import (
    StepState,
    origin,
    release_fields,
    release_line,
    remedy,
    state_of,
    variables_text,
)
from deployer.engine.step import Step
from deployer.engine.verify import images_of
from deployer.engine.wait_rules import READY
from deployer.errors import Failed
from deployer.fields import as_text
from deployer.report.result import Outcome
from deployer.state import migration
from deployer.state.record import pause_of
from deployer.state.release import Release
from deployer.state.rollback_targets import undo_newest
from deployer.state.transitions import UNSETTLED, Status


def status(session: Session) -> Ending:
    loaded = open_recorded(session)
    announce(session, find_removed(session, loaded))
    states = session.each(state_of)
    pause = pause_of([step.record for step in loaded.all_steps])
    for step in loaded.steps:
        lines = [f"pollers are {pause.describe()}"] if pause and step is loaded.steps[0] else []
        session.amend(step, findings=lines, details={"pause": pause.model_dump() if pause else None})
    ran_elsewhere = migration.kept_commands_elsewhere(step.record for step in loaded.all_steps)

    def report(step: Step) -> None:
        if ran_elsewhere and not (step.target.observable or step.journal.exists):
            step.context.warn("its record is on the machine that ran it, until the next `deployer run`")
            judged = Conclusion(Outcome.HEALTHY)
        else:
            judged = _judged(step, states[step.name])
        conclusion = _described(step, states[step.name], judged)
        session.conclude(step, conclusion, announce=conclusion.outcome is Outcome.NEEDS_ATTENTION)

    lasting = [step for step in loaded.steps if step.target.can_undo] or loaded.steps
    ahead = _not_rolled_back(lasting)
    for step, (kept, other) in ahead.items():
        step.context.warn(f"it is still at release {kept}, which was rolled back in the step `{other}`")
    session.each(report)
    if any(step.target.observable for step in lasting):  # what serves gives the plan its number
        lasting = [step for step in lasting if step.target.observable or step not in ahead]
    live = [release["number"] for step in lasting if (release := session.concluded(step).details["live_release"])]
    if sick := session.having(Outcome.NEEDS_ATTENTION):
        advice = [_advice(session, loaded, step, states[step.name]) for step in sick]
        return Ending(Outcome.NEEDS_ATTENTION, max(live, default=None), next(filter(None, reversed(advice)), None))
    if waiting := session.having(Outcome.AWAITING_PROMOTION):
        number = max((step.record.last.number for step in waiting if step.record.last), default=None)
        return Ending(Outcome.AWAITING_PROMOTION, number, session.request.command_line("promote"))
    return Ending(Outcome.HEALTHY, max(live, default=None))


def _not_rolled_back(steps: Sequence[Step]) -> dict[Step, tuple[int, str]]:
    """The steps whose release was rolled back in another, each with that release's number and the other's name."""
    steps = [step for step in steps if not step.journal.unfinished]
    reverted = {
        release.number: step.name
        for step in steps
        if step.record.last and step.record.last.kind == "rollback"
        for release in step.record.releases
        if release.status is Status.REVERTED
    }
    newest = {step: release.number for step in steps for release in step.record.standing[:1]}
    return {step: (number, reverted[number]) for step, number in newest.items() if number in reverted}


def _advice(session: Session, loaded: Loaded, step: Step, state: StepState) -> str | None:
    drifted = bool(session.concluded(step).details["outside_changes"])
    command = None if state.holder else remedy(step, state.live, drifted=drifted)
    if command != "run":
        return command and session.request.command_line(command)
    # Without the release's variables, a run would deploy the plan's defaults.
    scalars = {name: value for name, value in loaded.from_record.items() if isinstance(value, str | int | float)}
    flags = [word for name, value in scalars.items() for word in ("--var", f"{name}={as_text(value)}")]
    return session.request.command_line("run", *flags)


def _judged(step: Step, state: StepState) -> Conclusion:
    try:
        conclusion = still_unproven(step, _health(step, state.live))
    except Failed as failure:
        missing = failure.reason == "not-deployed"
        return Conclusion(Outcome.NEEDS_ATTENTION, [failure], None if missing else version_of(state.live))
    if state.left:
        return replace(conclusion, outcome=Outcome.NEEDS_ATTENTION, errors=[Failed("unfinished", state.left[0])])
    return conclusion


def _health(step: Step, live: Live | None) -> Conclusion:
    target, last = step.target, step.record.last
    if target.runs_to_completion and last:  # the platform may have forgotten it, the record has not
        if last.status in (Status.FAILED, Status.NEEDS_ATTENTION) and not last.passed_over:
            raise Failed(last.reason or "failed", f"release {last.number} failed: {last.cause}")
        if target.observable and last.status not in UNSETTLED:
            return Conclusion(Outcome.HEALTHY, live=step.journal.last_good, verified=True)
    if live is None or not (target.observable or last or step.record.done):
        raise Failed("not-deployed", f"{step.location.label} is not deployed")
    if live.seen.state not in READY:
        raise Failed(live.seen.reason or "unhealthy", "\n".join(filter(None, (live.seen.summary, live.seen.advice))))
    good = step.record.good
    checks = step.checks_of(good[0].number) if good and not target.observable else []
    run_checks(step, checks, live.version, live.seen)
    outcome = Outcome.AWAITING_PROMOTION if live.seen.state is State.CANARIES_READY else Outcome.HEALTHY
    return Conclusion(outcome, live=live.version, verified=target.observable or bool(checks))


def _described(step: Step, state: StepState, judged: Conclusion) -> Conclusion:
    """Lead with what serves; then canaries, changes by others, and the record."""
    last, serving, lines = step.record.last, judged.live, []
    instances = state.live.seen.instances if state.live and not step.target.runs_to_completion else ()
    waiting = last if last and last.status is Status.AWAITING_PROMOTION else None
    if last and last.status is Status.APPLYING and any(i.canary for i in instances):
        waiting = last  # at an earlier stage
    share = state.live.seen.canary_traffic if waiting and state.live else None
    if waiting and waiting.previous and serving:
        serving = waiting.previous.version
    canaries = [i for i in instances if i.canary or (waiting and i.current)]
    images = images_of([i for i in instances if i not in canaries])
    changes = outside_changes(step, state.live)
    release = _release_of(step, serving)
    if images:
        lines.append(f"image: {', '.join([*images, *([] if share is None else [f'{100 - share}% of requests'])])}")
    if release:
        lines.append(f"release {release.number}, deployed {origin(release)}")
        lines += [f"variables: {variables_text(release)}"] if release.variables else []
    if waiting and state.live:
        remarks = [*images_of(canaries), *([] if share is None else [f"{share}% of requests"])]
        label = f"release {waiting.number}, {state.live.version.label}" if canaries else f"release {waiting.number}"
        lines.append(f"{'canaries' if canaries else 'waiting'}: {', '.join([label, *remarks])}")
        lines += [f"  {text}" for text in (variables_text(waiting), origin(waiting)) if text]
        measured = step.journal.memo.get(MEASURED, {})
        lines += [f"  measured: {line}" for line in measured.get("lines", ()) if measured["release"] == waiting.number]
    lines += [f"changed outside deployer: {change}" for change in changes]
    if last and last is not release and last is not waiting:
        lines.append(f"latest: {release_line(last)}")
    if serving and changes:  # a version's label may name the image that deployer gave it
        running = ", ".join(images) or (step.location.label if release and release.images else serving.label)
        serving = replace(serving, label=f"{running}, changed outside deployer")
    details = {
        "live_release": release_fields(release) if release else None,
        "images": images,
        "canary_images": images_of(canaries),
        "canary_traffic": share,
        "outside_changes": changes,
    }
    findings = [*lines, *_rollback_lines(step, version_of(state.live)), *state.lines]
    verified = judged.verified and not changes
    return replace(judged, live=serving, verified=verified, findings=findings, details=state.details | details)


def _release_of(step: Step, version: Version | None) -> Release | None:
    releases = [*step.record.good, *step.record.standing]
    return next((r for r in releases if version and r.version and r.version.id == version.id), None)


def _rollback_lines(step: Step, live: Version | None) -> list[str]:
    if (last := step.record.last) and last.kind == "rollback" and last.status in UNSETTLED:
        return []  # the latest release says where a second try goes
    target = undo_newest({step.name: step.record}, ()).get(step.name) if step.target.can_undo else None
    if target is None or target.to is None or not (target.to.release or step.target.observable):
        return []
    number = f"release {target.to.release}, " if target.to.release and step.target.observable else ""
    with step.context.tolerating("tell whether it can be rolled back"):
        if obstacles := [f.message for f in step.target.preflight_rollback(target.to.version) if not f.warning]:
            return [f"cannot be rolled back: {obstacles[0]}"]
        retired = [f"  {finding.message}" for finding in retired_secret(step, target.to.release)]
        guards = {"newer-change": is_deployed_over(step, target, live), "retired-secret": retired}
        flags = " ".join(f"--allow {guard}" for guard, refuses in guards.items() if refuses)
        waiver = f", with {flags}" if flags else ""
        return [f"can be rolled back to: {number}{target.to.version.label}{waiver}", *retired]
    return []
