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
    lasts = [last for step in session.steps if (last := step.journal.record.last)]
    newest = newest_number(session.steps)
    own = [last for last in lasts if last.number == max(last.number for last in lasts)]
    resumes = (
        any(last.status in (*_RESUMABLE, Status.HEALTHY) for last in own)
        and all(last.status in (*_RESUMABLE, *GOOD) and last.kind == "run" for last in own)
        and all(last.plan_digest == session.digest for last in own)
    )
    for step in session.steps:
        step.journal.release = own[0].number if resumes else newest + 1
        if resumes and (last := step.journal.record.last) and last.number == own[0].number:
            step.journal.entry = last
    if resumes:
        session.release = own[0].number
        session.reporter.emit("note", None, f"carrying on with release {session.release}")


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
        variables=session.reporter.masker.value(dict(session.plan.sources.variables if session.plan else {})),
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
        mended_by_hand = last.version and last.version.id != live.id and seen.state is State.HEALTHY
        if not mended_by_hand or not step.target.observable:
            return last.previous
    version = step.target.restore_point(live)
    if version is None:
        return None
    release = next((r.number for r in record.good if r.version and r.version.id == version.id), None)
    healthy = sum(instance.state is InstanceState.HEALTHY for instance in seen.instances)
    well = seen.state in READY or (version.id != live.id and healthy > 0)
    return RestorePoint(version=version, release=release, well=well, healthy_instances=healthy)
