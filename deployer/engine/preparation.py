"""Before the first change: what runs today, whether the new version may go on, and what differs."""

import secrets
from collections.abc import Sequence

from deployer.engine.holder import this_user, timestamp
from deployer.engine.patience import READY, WELL
from deployer.engine.record import GOOD, UNDER_WAY, UNSETTLED, Release, RestorePoint, Status
from deployer.engine.session import Session
from deployer.engine.step import StepRun
from deployer.targets.values import InstanceState, Observation, State

_RESUMABLE = (Status.APPLYING, Status.AWAITING_PROMOTION)


def number_release(session: Session) -> None:
    """Carry on an unfinished release of the same input; otherwise take the next number."""
    newest = newest_entries(session.steps)
    resumes = (
        any(entry.status in (*_RESUMABLE, Status.HEALTHY) for _, entry in newest)
        and all(entry.status in (*_RESUMABLE, *GOOD) and entry.kind == "run" for _, entry in newest)
        and all(entry.plan_digest == session.digest for _, entry in newest)
        and not any(superseded(step, entry) for step, entry in newest)
    )
    number = newest[0][1].number if resumes else newest_number(session.steps) + 1
    for step in session.steps:
        step.journal.release = number
    if resumes:
        session.release = number
        session.reporter.emit("note", None, f"carrying on with release {number}")
    half_done = session.plan and session.plan.options.atomic and any(e.status not in GOOD for _, e in newest)
    for step, entry in newest:
        if resumes:
            step.journal.entry = entry
        elif half_done and entry.status is Status.HEALTHY and entry.previous and not step.target.runs_to_completion:
            # The rest of its release never became good, so the new release takes it over, and its way back.
            entry.status = Status.APPLYING


def newest_entries(steps: Sequence[StepRun]) -> list[tuple[StepRun, Release]]:
    """The steps that the newest release touched."""
    lasts = [(step, last) for step in steps if (last := step.journal.record.last)]
    number = max((last.number for _, last in lasts), default=0)
    return [(step, last) for step, last in lasts if last.number == number]


def superseded(step: StepRun, entry: Release) -> Observation | None:
    """What is there now, if someone has deployed over what this entry had verified."""
    if entry.version is None or not (entry.status in GOOD or entry.paused):
        return None
    seen = None if step.target.runs_to_completion else step.target.observe(entry.version)
    return seen if seen and seen.state is State.SUPERSEDED else None


def newest_number(steps: Sequence[StepRun]) -> int:
    return max((release.number for step in steps for release in step.journal.record.releases), default=0)


def look_before(step: StepRun) -> None:
    """Note what is live and how well it is, so that old faults are told from new ones."""
    live = step.target.live()
    step.before = step.target.observe(live) if live else None
    step.is_live(live, verified=False)
    if step.before:
        step.waiter.forgive(step.before)
        step.result.earlier_faults = [] if step.target.runs_to_completion else faults(step.before)


def faults(seen: Observation) -> list[str]:
    unwell = [i for i in seen.instances if i.state not in WELL and (i.state is not InstanceState.STARTING or i.detail)]
    if seen.state in (State.FAILED, State.BLOCKED) and not unwell:
        return [seen.summary]
    return [f"{i.label} was {i.state}" + f": {i.detail}" * bool(i.detail) for i in unwell]


def prepare(step: StepRun) -> None:
    """Writes nothing, so `diff` shares it."""
    step.phase("preflight", f"looking at {step.location.label}")
    for advice in step.rendered.advice:
        step.context.warn(advice)
    look_before(step)
    entry, last = step.journal.entry, step.journal.record.last
    if (entry and entry.status in GOOD) or _already_done(step):
        step.changes = False
        return
    step.enforce(step.target.preflight())
    diff = step.target.diff()
    step.result.diff = list(diff.lines)
    step.changes = diff.changed or step.target.runs_to_completion or bool(last and last.status in UNDER_WAY)


def _already_done(step: StepRun) -> bool:
    target, record = step.target, step.journal.record
    if not target.runs_to_completion or step.context.policy.force:
        return False
    last = record.last
    if last and target.can_undo and last.status in (*GOOD, Status.ROLLED_BACK) and record.good:
        last = record.good[0]  # what a rollback put back
    when = step.spec.options.when or target.default_when
    return when == "changed" and last is not None and last.status in GOOD and last.digest == step.rendered.digest


def open_release(session: Session, step: StepRun) -> Release:
    """The entry to write before the first change."""
    last = step.journal.record.last
    same_attempt = last and last.status in _RESUMABLE and last.kind == "run" and last.digest == step.rendered.digest
    variables = session.plan.sources.variables if session.plan else {}
    return step.journal.entry or Release(
        number=step.journal.release,
        status=Status.APPLYING,
        attempt=last.attempt if last and same_attempt else secrets.token_hex(6),
        version=last.version if last and same_attempt else None,
        digest=step.rendered.digest,
        plan_digest=session.digest,
        started=timestamp(),
        by=this_user(),
        commit=session.request.commit,
        watched=session.watched,
        variables={name: value for name, value in variables.items() if session.reporter.masker.value(value) == value},
        checks=step.spec.options.checks,
        previous=_restore_point(step),
    )


def _restore_point(step: StepRun) -> RestorePoint | None:
    """The last version known good: what is live, unless a release left it half applied."""
    record, live, seen = step.journal.record, step.version, step.before
    last = record.last
    if not step.target.can_undo or live is None or seen is None:
        return None
    if last and last.status in (*UNSETTLED, Status.FAILED):
        # What is healthy now is better than nothing, and what someone mended by hand better than the past.
        better = last.previous is None or (last.version and last.version.id != live.id)
        if not (better and seen.state is State.HEALTHY and step.target.observable):
            return last.previous
    version = step.target.restore_point(live)
    if version is None:
        return None
    release = next((r.number for r in record.good if r.version and r.version.id == version.id), None)
    healthy = sum(instance.state is InstanceState.HEALTHY for instance in seen.instances)
    well = seen.state in READY or (version.id != live.id and healthy > 0)
    return RestorePoint(version=version, release=release, well=well, healthy_instances=healthy)
