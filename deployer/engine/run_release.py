"""Carrying a release through all of a plan's steps, for `run`, `promote` and the poller."""

import threading
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from deployer.contracts.protocols import Recreates
from deployer.engine.addresses import remember_steps
from deployer.engine.conclusion import Conclusion, Ending
from deployer.engine.deploy import deploy
from deployer.engine.guards import secret_fingerprints
from deployer.engine.live import version_of
from deployer.engine.load import Loaded
from deployer.engine.prediction import await_needs
from deployer.engine.prepare import Prepared, prepare_plan
from deployer.engine.prune import prune
from deployer.engine.releases import NewRelease, new_run
from deployer.engine.removed_steps import RemovedStep, announce, note_successors
from deployer.engine.replay import Replay
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.engine.undo import undo_own_change
from deployer.errors import Failed
from deployer.report.result import Outcome
from deployer.state.git import is_behind
from deployer.state.record import Hold
from deployer.state.transitions import GOOD, RESUMABLE, UNSETTLED, Event, Status

_BAD = (Outcome.NEEDS_ATTENTION, Outcome.ROLLED_BACK, Outcome.FAILED, Outcome.REFUSED)


def run_release(
    session: Session,
    loaded: Loaded,
    number: int,
    removed: Sequence[RemovedStep],
    *,
    approved: Collection[str] = (),
    watched: Mapping[str, str] | None = None,
) -> Ending:
    """Preflight every step, deploy each in turn, then prune, or undo what the release changed."""
    if _changed(loaded):
        session.reporter.emit("note", None, f"carrying on with release {number}")
    announce(session, removed)
    session.each(lambda step: step.target.settle())
    replay = Replay(session, loaded)
    prepared = prepare_plan(session, loaded, replay)
    applying = [step for step in loaded.steps if prepared[step.name].changes]
    waited = await_needs(session, applying, applying)
    remember_steps(loaded, [step.address for step in removed])
    changing = {step.name for step in loaded.steps if prepared[step.name].changes or step.journal.entry}
    release = new_run(session, loaded, number, changing, watched or {})
    sick = _sick_and_unchanged(loaded, prepared, changing)
    by_name, failed = {step.name: step for step in loaded.steps}, threading.Event()

    def deploy_step(step: Step) -> None:
        needed = [by_name[name] for name in step.spec.needs if name in by_name]
        if any(session.concluded(o).outcome in (Outcome.AWAITING_PROMOTION, Outcome.SKIPPED) for o in needed):
            return
        before, stale = prepared[step.name], waited or any(other.touched for other in needed)
        if step.name in sick:
            step.context.warn("it was unhealthy before this run, which does not change it")
            session.conclude(step, Conclusion(Outcome.UNCHANGED, live=version_of(before.live)))
        else:
            predict = partial(await_needs, session, [step], applying)
            conclusion = deploy(step, before, release, replay, predict, approved=step.name in approved, stale=stale)
            if before.live and conclusion.earlier_faults:  # the target's own words stand for its instances
                session.amend(step, earlier_faults=before.live.faults(but=conclusion.earlier_faults))
            if conclusion.outcome in _BAD:
                failed.set()
            session.conclude(step, conclusion)

    session.in_order(deploy_step, loaded.steps, stop=failed.is_set)
    if _changed(loaded):
        note_successors(session, loaded, removed)
    if failed.is_set():
        return _fail(session, loaded, release, replay)
    if session.having(Outcome.AWAITING_PROMOTION):
        promote = session.request.command_line("promote", "--release", str(number))
        return Ending(Outcome.AWAITING_PROMOTION, next=promote)
    _succeed(session, loaded, release)
    healthy = [step for step in loaded.steps if step.name not in sick]
    session.in_order(lambda step: _prune(session, step), healthy, backwards=True)
    return Ending(Outcome.DEPLOYED if session.having(Outcome.DEPLOYED) else Outcome.UNCHANGED)


def _changed(loaded: Loaded) -> list[Step]:
    return [step for step in loaded.steps if step.journal.entry]


def _sick_and_unchanged(loaded: Loaded, prepared: Mapping[str, Prepared], changing: Collection[str]) -> set[str]:
    """Steps that were sick already and stay as they are. A run that brings nothing new answers for all."""

    def has_new_input(step: Step) -> bool:
        repeats = step.target.runs_to_completion and any(r.digest == step.rendered.digest for r in step.record.good[:1])
        return step.name in changing and not repeats

    def was_sick(step: Step) -> bool:
        live = prepared[step.name].live
        curable = "recreate" in step.spec.options.on_failure
        last = step.record.last
        our_failure = last is not None and last.status in (*UNSETTLED, Status.FAILED)
        return bool(live and live.faults()) and not (step.target.runs_to_completion or curable or our_failure)

    if not any(map(has_new_input, loaded.steps)):
        return set()
    return {step.name for step in loaded.steps if step.name not in changing and was_sick(step)}


def _succeed(session: Session, loaded: Loaded, release: NewRelease) -> None:
    changed = [step.name for step in _changed(loaded)]
    release = release.with_versions({step.name: session.concluded(step).live for step in loaded.steps}, changed)
    ours, polled = loaded.checkout, session.request.polled

    def close(step: Step) -> None:
        with step.context.tolerating("write the record"), step.journal.changing() as record:
            # Someone who only confirms what is live has not asked the poller to try the held input again.
            if record.hold and (changed or polled or record.hold.plan_digest == loaded.digest):
                record.hold = None
            if record.last and record.last.status is Status.HEALTHY:
                record.last.move(Event.COMPLETE)
            if changed:
                release.write_to(step, Status.DEPLOYED)
            for good in record.good[:1]:
                if not good.secrets and good.digest == step.rendered.digest:  # the same input has the same secrets
                    good.secrets = secret_fingerprints(step)
            theirs = record.checkout
            if changed or polled or not (ours and theirs and is_behind(ours, theirs, step.spec.sources.plan_file)):
                record.checkout = ours

    session.each(close)


def _prune(session: Session, step: Step) -> None:
    with step.context.tolerating("prune"):
        for label in prune(step, session.concluded(step).live):
            session.amend(step, pruned=[*session.concluded(step).pruned, label])


def _fail(session: Session, loaded: Loaded, release: NewRelease, replay: Replay) -> Ending:
    bad = session.having(*_BAD)
    others = [step for step in _changed(loaded) if step not in bad]
    if not others and bad == session.having(Outcome.REFUSED):
        raise session.concluded(bad[0]).errors[0]
    # Where a step's fate is unknown, undoing the others could make things worse.
    stuck = session.having(Outcome.NEEDS_ATTENTION)
    unknown = any(step.journal.entry and not session.concluded(step).gave_up for step in stuck)
    release = release.with_versions({}, [step.name for step in _changed(loaded)])
    why = Failed("other-step-failed", f"the step `{bad[0].name}` did not succeed")

    def take_back(step: Step) -> None:
        entry = step.journal.entry
        assert entry
        if not loaded.plan.options.atomic or unknown or "rollback" not in step.spec.options.on_failure:
            session.amend(step, not_undone=[entry.version.label if entry.version else step.location.label])
        elif entry.status in GOOD and not step.target.can_undo:
            session.amend(step, not_undone=step.target.irreversible(entry.version))
        else:
            session.conclude(step, undo_own_change(step, why, replay))

    def close(step: Step) -> None:
        entry = step.journal.entry
        if entry is None and (unknown or not step.journal.exists):
            return
        if entry is None or entry.status not in RESUMABLE:
            with step.context.tolerating("write the record"), step.journal.changing() as record:
                release.write_to(step, Status.FAILED)
                if entry:
                    record.hold = Hold(plan_digest=loaded.digest, release=entry.number, because="failed")
                if entry and entry.status is Status.HEALTHY and not unknown:
                    entry.move(Event.COMPLETE)

    session.in_order(take_back, others, backwards=True)
    if _changed(loaded):
        session.each(close)
    if stuck := session.having(Outcome.NEEDS_ATTENTION):
        return Ending(Outcome.NEEDS_ATTENTION, next=session.request.command_line(_next_command(session, stuck[0])))
    outcome = Outcome.ROLLED_BACK if session.having(Outcome.ROLLED_BACK) else Outcome.FAILED
    return Ending(outcome, next=session.request.command_line("run"))


def _next_command(session: Session, step: Step) -> str:
    entry = step.journal.entry
    if session.concluded(step).reason in ("superseded", "lock-lost", "bug"):
        return "status"
    if entry is None:
        return "recover" if isinstance(step.target, Recreates) else "status"
    return "run" if entry.status is Status.APPLYING or not step.target.can_undo else "rollback"
