"""One plan at one commit: deploy it as `run` would, unless there is nothing new or it is held."""

from collections.abc import Mapping
from dataclasses import replace

from deployer.engine.conclusion import Conclusion, Ending
from deployer.engine.load import Loaded, load
from deployer.engine.locate import locate, read_records
from deployer.engine.locking import lock
from deployer.engine.numbering import number_release
from deployer.engine.releases import spec_digests
from deployer.engine.removed_steps import find_removed
from deployer.engine.roll_back_release import roll_back_release
from deployer.engine.rollback_plan import plan_rollback
from deployer.engine.run_release import run_release
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import Refused
from deployer.gitops.decision import Action, Decision, decide, held_by_a_person, is_attempt, is_fault
from deployer.gitops.fingerprint import fingerprint, names_no_file
from deployer.gitops.repository import Repository
from deployer.report.result import Outcome
from deployer.state.transitions import UNDER_WAY, Status

_HOLDS = (Action.HOLD_FAILURE, Action.HOLD_ROLLBACK)
_TO_LIFT = "To try it again, push a change, or run the same `deployer watch` with --once --retry"
_STANDING_STILL = {
    Action.SKIP: (Outcome.UNCHANGED, "nothing-new"),
    Action.AWAIT_PROMOTION: (Outcome.AWAITING_PROMOTION, "nothing-new"),
    Action.HOLD_FAILURE: (Outcome.FAILED, "held"),
    Action.HOLD_ROLLBACK: (Outcome.UNCHANGED, "held"),
}


def reconcile(session: Session, repository: Repository, retry: bool) -> Ending:
    loaded = load(session, render=True)
    session.each(lambda step: _require_data_outside(step, repository))
    watched = fingerprint(session, loaded, repository)
    loaded = locate(session, loaded)
    read_records(session)
    decision = _decide(session, loaded, watched, retry)
    if decision.action not in _STANDING_STILL:
        lock(session)
        decision = _decide(session, loaded, watched, retry)  # another run may have ended since the first look
    if decision.action is Action.DEPLOY:
        removed = find_removed(session, loaded)
        ending = run_release(session, loaded, number_release(loaded, removed), removed, watched=watched)
        if ending.outcome is Outcome.UNCHANGED:
            _adopt(loaded, watched)
        return ending
    if decision.action is Action.FINISH_ROLLBACK:
        return _finish_rollback(session, loaded, decision)
    for step in loaded.steps if decision.action is Action.SKIP else ():
        if names_no_file(step, repository):
            step.context.warn("its command names no file of the repository. List those that it reads under `inputs`")
    return _stand_still(session, decision)


def _require_data_outside(step: Step, repository: Repository) -> None:
    for path in filter(repository.contains, step.target.data_paths()):
        cause = f"{path} is inside the poller's checkout, which is wiped for each commit. Use an absolute path"
        raise Refused("data-in-checkout", cause)


def _decide(session: Session, loaded: Loaded, watched: Mapping[str, str], retry: bool) -> Decision:
    records, held = [step.record for step in loaded.steps], None
    if any(record.hold and record.hold.spec_digests for record in records):
        held = held_by_a_person(records, list(spec_digests(session, loaded).values()), watched["files"])
    decision = held or decide(records, loaded.digest, watched)
    return Decision(Action.DEPLOY) if session.request.force or (retry and decision.action in _HOLDS) else decision


def _adopt(loaded: Loaded, watched: Mapping[str, str]) -> None:
    """The input is live already, as when a fix by hand is committed. Noted, so that reverting it is a change."""
    runs = [(step, release) for step in loaded.steps for release in step.record.releases if is_attempt(release)]
    newest = max((release.number for _, release in runs), default=0)
    for step, release in runs:
        if release.number == newest and (release.status is Status.DEPLOYED or not release.watched):
            with step.context.tolerating("write the record"), step.journal.changing():
                release.watched = dict(watched)


def _finish_rollback(session: Session, loaded: Loaded, decision: Decision) -> Ending:
    """Only the steps that still run the failed release: for any other, a rollback would undo a good one."""

    def unfinished(step: Step) -> bool:
        part = step.record.release(decision.release)
        if part is None or not step.target.can_undo:
            return False
        follows = loaded.plan.options.atomic and "rollback" in step.spec.options.on_failure
        return part.status is Status.ROLLING_BACK or (follows and part.status in (*UNDER_WAY, Status.HEALTHY))

    if not (steps := list(filter(unfinished, loaded.steps))):
        return _stand_still(session, replace(decision, action=Action.HOLD_FAILURE))
    session.reporter.emit("note", None, decision.why)
    session.steps = steps
    loaded = replace(loaded, steps=steps, left_out=[step for step in loaded.all_steps if step not in steps])
    ending = roll_back_release(session, loaded, (), plan_rollback(session, loaded, (), None))
    errors = [*session.concluded(steps[0]).errors, Refused("rollback-cut-short", decision.why)]
    session.amend(steps[0], errors=errors)
    return replace(ending, exit_code=None)  # 0 is for a rollback that someone asked for


def _stand_still(session: Session, decision: Decision) -> Ending:
    outcome, reason = _STANDING_STILL[decision.action]
    concerned = [step for step in session.steps if step.record.release(decision.release)]
    culprits = [step for step in concerned if is_fault(step.record.release(decision.release))]
    # Exit 1 would say that the earlier version is back.
    if decision.action is Action.HOLD_FAILURE and (stuck := [step for step in concerned if _needs_attention(step)]):
        outcome, culprits = Outcome.NEEDS_ATTENTION, stuck
    for step in session.steps if outcome is Outcome.UNCHANGED else culprits or concerned:
        session.conclude(step, Conclusion(outcome), announce=False)
    why = f"{decision.why}\n{_TO_LIFT}" if decision.action in _HOLDS else decision.why
    session.amend((culprits or concerned or session.steps)[0], errors=[Refused(reason, why)])
    promote = session.request.command_line("promote", "--release", str(decision.release))
    return Ending(outcome, decision.release, promote if decision.action is Action.AWAIT_PROMOTION else None)


def _needs_attention(step: Step) -> bool:
    last = step.record.last
    return last is not None and last.status is Status.NEEDS_ATTENTION
