"""Before the first change: what runs today, whether the new version may go on, and what differs."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

from deployer.contracts.values import InstanceState, Observation, State, Version
from deployer.engine.holder import this_user, timestamp
from deployer.engine.patience import READY, WELL
from deployer.engine.record import GOOD, UNDER_WAY, UNSETTLED, Release, RestorePoint, Status
from deployer.engine.session import Session
from deployer.engine.step import StepRun

_RESUMABLE = (Status.APPLYING, Status.AWAITING_PROMOTION)


def number_release(session: Session) -> None:
    """Carry on an unfinished release of the same input; otherwise take the next number."""
    newest = newest_entries(session.steps)
    resumes = (
        any(entry.status in (*_RESUMABLE, Status.HEALTHY) for _, entry in newest)
        and all(entry.status in (*_RESUMABLE, *GOOD) and entry.kind == "run" for _, entry in newest)
        and all(entry.plan_digest == session.digest for _, entry in newest)
        and not any(
            superseded(step, entry) or _overtaken(step, entry) or _outdated(step, entry) for step, entry in newest
        )
    )
    number = newest[0][1].number if resumes else next_number(session)
    for step in session.steps:
        step.journal.release = number
    if resumes:
        session.release = number
        session.reporter.emit("note", None, f"carrying on with release {number}")
    half_done = session.plan and session.plan.options.atomic and _half_done([entry for _, entry in newest])
    for step, entry in newest:
        if resumes:
            step.journal.entry = entry
        elif half_done and entry.status is Status.HEALTHY and entry.previous and not step.target.runs_to_completion:
            # The rest of its release never became good, so the new release takes it over, and its way back.
            entry.status = Status.APPLYING


def _half_done(entries: Sequence[Release]) -> bool:
    statuses = {entry.status for entry in entries}
    killed_between_steps = statuses == {Status.HEALTHY} and any(entry.parts > len(entries) for entry in entries)
    return killed_between_steps or bool(statuses - set(GOOD))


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


def _overtaken(step: StepRun, entry: Release) -> bool:
    """Someone has deployed by hand since a kill. Carrying on would take their version for ours."""
    if entry.version is None or entry.status is not Status.APPLYING or step.target.runs_to_completion:
        return False
    live = step.target.live()
    return live is not None and _is_foreign(step, live)


def _outdated(step: StepRun, entry: Release) -> bool:
    if entry.status not in GOOD or not step.target.follows_upstream:
        return False
    step.enforce(step.target.preflight())
    return step.target.diff().changed


def _is_foreign(step: StepRun, live: Version) -> bool:
    return step.target.observable and all(version.id != live.id for version in step.journal.versions)


def next_number(session: Session) -> int:
    """Steps that `--step` left out count too, since a rollback takes equal numbers for one release."""
    steps = [*session.steps, *session.read_left_out()]
    return max((release.number for step in steps for release in step.journal.record.releases), default=0) + 1


def look_before(step: StepRun) -> None:
    """Note what is live and how well it is, so that old faults are told from new ones."""
    live = step.target.live()
    step.before = step.target.observe(live) if live else None
    step.is_live(live, verified=False)
    if live and step.before:
        step.waiter.forgive(_not_of_our_making(step.before, live, step.journal.record.last))
        step.result.earlier_faults = [] if step.target.runs_to_completion else faults(step.before)


def _not_of_our_making(seen: Observation, live: Version, last: Release | None) -> Observation:
    """What a killed release left crashing counts against it, as if that run had gone on."""
    killed = last and last.status in (Status.APPLYING, Status.ROLLING_BACK) and last.kind == "run"
    if not (last and killed) or (last.previous and last.previous.version.id == live.id):
        return seen
    return replace(seen, instances=[i for i in seen.instances if i.state in WELL or not i.current])


def faults(seen: Observation) -> list[str]:
    unwell = [i for i in seen.instances if i.state not in WELL and (i.state is not InstanceState.STARTING or i.detail)]
    if seen.state in (State.FAILED, State.BLOCKED) and not unwell:
        return [seen.summary]
    return [f"{i.label} was {i.state}" + f": {i.detail}" * bool(i.detail) for i in unwell]


def prepare(step: StepRun) -> None:
    """Writes nothing, so `diff` shares it."""
    step.phase("preflight", f"looking at {step.location.label}")
    step.advise()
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
        parts=sum(other.changes or other.journal.entry is not None for other in session.steps),
    )


def _restore_point(step: StepRun) -> RestorePoint | None:
    """The last version known good: what is live, unless a release left it half applied."""
    record, live, seen = step.journal.record, step.version, step.before
    last = record.last
    if not step.target.can_undo or live is None or seen is None:
        return None
    if last and last.status in (*UNSETTLED, Status.FAILED) and not _better_than_the_past(step, last, live, seen):
        return last.previous
    version = step.target.restore_point(live)
    if version is None:
        return None
    release = next((r.number for r in record.good if r.version and r.version.id == version.id), None)
    healthy = sum(instance.state is InstanceState.HEALTHY for instance in seen.instances)
    well = seen.state in READY or (version.id != live.id and healthy > 0)
    return RestorePoint(version=version, release=release, well=well, healthy_instances=healthy)


def _better_than_the_past(step: StepRun, last: Release, live: Version, seen: Observation) -> bool:
    """What someone mended by hand is better than the last good release, and what serves is better than nothing."""
    if not step.target.observable:
        return False
    by_hand = last.version.id != live.id if last.version else last.kind == "rollback" and _is_foreign(step, live)
    if last.previous:
        return by_hand and seen.state is State.HEALTHY
    serves = any(instance.state is InstanceState.HEALTHY for instance in seen.instances)
    return by_hand or seen.state is State.HEALTHY or (serves and last.status is Status.FAILED)
