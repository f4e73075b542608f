"""Before the first change: what runs today, whether the new version may go on, and what differs. Writes nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from deployer.contracts.values import InstanceState, State
from deployer.engine import guards
from deployer.engine.live import Live, is_foreign, look, version_of
from deployer.engine.load import Loaded, advise
from deployer.engine.replay import Replay
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.engine.wait_rules import READY
from deployer.state import migration
from deployer.state.release import Release, RestorePoint
from deployer.state.transitions import GOOD, UNDER_WAY, UNSETTLED, Status


class Prepared(NamedTuple):
    live: Live | None
    changes: bool = False  # the step has something to apply
    diff: Sequence[str] = ()


def prepare_plan(session: Session, loaded: Loaded, replay: Replay) -> dict[str, Prepared]:
    advise(loaded)
    unrecorded = [(s.record, s.rendered.digest) for s in loaded.steps if not (s.target.observable or s.journal.exists)]
    if unrecorded:
        digests = [loaded.digest, loaded.digest_before_renames]
        migration.note_done_work((step.record for step in loaded.steps), digests, unrecorded)

    def guarded(step: Step) -> Prepared:
        step.phase("preflight", f"looking at {step.location.label}")
        guards.enforce(step, step.spec.findings)
        live = look(step)
        faults = live.faults() if live and not step.target.runs_to_completion else []
        session.amend(step, live=version_of(live), earlier_faults=faults)
        prepared = prepare(step, live)
        session.amend(step, diff=prepared.diff)
        if prepared.changes and loaded.checkout:
            findings = guards.other_plan(step, loaded.checkout, version_of(live))
            if findings and any(replay.renders_as_then(release, step) for release in step.record.standing[:1]):
                findings = []  # the same files in another place, such as an unpacked artifact
            if not session.request.polled and session.command != "promote":
                findings += guards.older_commit(step, loaded.checkout, step.spec.sources.plan_file)
            guards.enforce(step, findings)
        return prepared

    return session.each(guarded)


def prepare(step: Step, live: Live | None) -> Prepared:
    entry, last = step.journal.entry, step.record.last
    if (entry and entry.status in GOOD) or _already_done(step):
        return Prepared(live)
    guards.enforce(step, step.target.preflight())
    diff = step.target.diff()
    changes = diff.changed or step.target.runs_to_completion or bool(last and last.status in UNDER_WAY)
    return Prepared(live, changes, list(diff.lines))


def _already_done(step: Step) -> bool:
    target, record = step.target, step.record
    when = step.spec.options.when or target.default_when
    if not target.runs_to_completion or step.context.policy.force or when != "changed":
        return False
    last = record.last
    if last and target.can_undo and last.status in (*GOOD, Status.ROLLED_BACK) and record.good:
        last = record.good[0]  # what a rollback put back
    elif record.undone_so_far and not target.names_rollback_goal:
        last = record.reached_by_rollback or last
    if last is None:
        return step.rendered.digest in record.done
    if last.digest == step.rendered.digest:
        return last.status in GOOD and (target.observable or not record.may_be_partly_undone(last))
    # A command may switch something from one input to another and back. A platform's batch work only adds up.
    return target.observable and step.rendered.digest in {*record.done, *(r.digest for r in record.good)}


def restore_point(step: Step, live: Live | None) -> RestorePoint | None:
    """The last version known good: what is live, unless a release left it half applied."""
    record, last = step.record, step.record.last
    if not step.target.can_undo or live is None:
        return None
    if last and last.status in (*UNSETTLED, Status.FAILED) and not _prefer_live(step, last, live):
        return last.previous
    version = step.target.restore_point(live.version)
    if version is None:
        return None
    release = next((r.number for r in record.good if r.version and r.version.id == version.id), None)
    healthy = sum(instance.state is InstanceState.HEALTHY for instance in live.seen.instances)
    well = live.seen.state in READY or (version.id != live.version.id and healthy > 0)
    return RestorePoint(version=version, release=release, well=well, healthy_instances=healthy)


def _prefer_live(step: Step, last: Release, live: Live) -> bool:
    """What someone mended by hand is better than the last good release, and what serves is better than nothing."""
    if not step.target.observable:
        return False
    if last.version:
        by_hand = last.version.id != live.version.id
    else:
        by_hand = (last.kind == "rollback" or step.target.notes_before_change) and is_foreign(step, live.version)
    if last.previous:
        return by_hand and live.seen.state is State.HEALTHY
    serves = any(instance.state is InstanceState.HEALTHY for instance in live.seen.instances)
    return by_hand or live.seen.state is State.HEALTHY or (serves and last.status is Status.FAILED)
