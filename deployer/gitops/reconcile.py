"""One plan at one commit: deploy it as `run` would, unless there is nothing new or it is held."""

from dataclasses import replace

from deployer.engine.preparation import number_release
from deployer.engine.record import UNDER_WAY, Status
from deployer.engine.rollback import take_back
from deployer.engine.run import carry_out
from deployer.engine.session import Session
from deployer.engine.step import StepRun
from deployer.errors import Refused
from deployer.gitops.decision import Action, Decision, decide, is_attempt, is_fault
from deployer.gitops.fingerprint import fingerprint, names_no_file
from deployer.gitops.repository import Repository
from deployer.report.result import Outcome

_HOLDS = (Action.HOLD_FAILURE, Action.HOLD_ROLLBACK)
_TO_LIFT = "To try it again, push a change, or run the same `deployer watch` with --once --retry"
_STANDING_STILL = {
    Action.SKIP: (Outcome.UNCHANGED, "nothing-new"),
    Action.AWAIT_PROMOTION: (Outcome.AWAITING_PROMOTION, "nothing-new"),
    Action.HOLD_FAILURE: (Outcome.FAILED, "held"),
    Action.HOLD_ROLLBACK: (Outcome.UNCHANGED, "held"),
}


def reconcile(session: Session, repository: Repository, retry: bool) -> Outcome:
    session.load(render=True)
    _require_data_outside(session, repository)
    session.watched = fingerprint(session, repository)
    session.locate()
    session.read_records()
    decision = _decide(session, retry)
    if decision.action not in _STANDING_STILL:
        session.lock()
        decision = _decide(session, retry)  # another run may have ended since the first look
    if decision.action is Action.DEPLOY:
        number_release(session)
        if (outcome := carry_out(session)) is Outcome.UNCHANGED:
            _adopt(session)
        return outcome
    if decision.action is Action.FINISH_ROLLBACK:
        return _finish_rollback(session, decision)
    for step in session.steps if decision.action is Action.SKIP else ():
        if names_no_file(step, repository):
            step.context.warn("its command names no file of the repository. List those that it reads under `inputs`")
    return _stand_still(session, decision)


def _require_data_outside(session: Session, repository: Repository) -> None:
    for step in session.steps:
        for path in filter(repository.contains, step.target.data_paths()):
            cause = f"{path} is inside the poller's checkout, which is wiped for each commit. Use an absolute path"
            step.conclude(Outcome.REFUSED, refusal := Refused("data-in-checkout", cause))
            raise refusal


def _decide(session: Session, retry: bool) -> Decision:
    decision = decide([step.journal.record for step in session.steps], session.digest, session.watched)
    return Decision(Action.DEPLOY) if session.request.force or (retry and decision.action in _HOLDS) else decision


def _adopt(session: Session) -> None:
    """The input is live already, as when a fix by hand is committed. Noted, so that reverting it is a change."""
    runs = [(step, r) for step in session.steps for r in step.journal.record.releases if is_attempt(r)]
    newest = max((release.number for _, release in runs), default=0)
    for step, release in runs:
        if release.number == newest and (release.status is Status.DEPLOYED or not release.watched):
            with step.tolerating("write the record"), step.journal.changing():
                release.watched = session.watched


def _finish_rollback(session: Session, decision: Decision) -> Outcome:
    """Only the steps that still run the failed release: for any other, a rollback would undo a good one."""
    assert session.plan
    atomic = session.plan.options.atomic

    def unfinished(step: StepRun) -> bool:
        part = step.journal.record.release(decision.release)
        if part is None or not step.target.can_undo:
            return False
        follows = atomic and "rollback" in step.spec.options.on_failure
        return part.status is Status.ROLLING_BACK or (follows and part.status in (*UNDER_WAY, Status.HEALTHY))

    if not (steps := list(filter(unfinished, session.steps))):
        return _stand_still(session, replace(decision, action=Action.HOLD_FAILURE))
    session.reporter.emit("note", None, decision.why)
    session.steps = steps
    outcome = take_back(session, None)
    session.exit_code = None  # 0 is for a rollback that someone asked for
    steps[0].blame(Refused("rollback-cut-short", decision.why))
    return outcome


def _stand_still(session: Session, decision: Decision) -> Outcome:
    outcome, reason = _STANDING_STILL[decision.action]
    session.release = decision.release
    concerned = [step for step in session.steps if step.journal.record.release(decision.release)]
    culprits = [step for step in concerned if is_fault(step.journal.record.release(decision.release))]
    # Exit 1 would say that the earlier version is back.
    if decision.action is Action.HOLD_FAILURE and (stuck := [step for step in concerned if _needs_attention(step)]):
        outcome, culprits = Outcome.NEEDS_ATTENTION, stuck
    for step in session.steps if outcome is Outcome.UNCHANGED else culprits or concerned:
        step.result.outcome = outcome
    why = f"{decision.why}\n{_TO_LIFT}" if decision.action in _HOLDS else decision.why
    (culprits or concerned or session.steps)[0].blame(Refused(reason, why))
    if decision.action is Action.AWAIT_PROMOTION:
        session.next = session.request.command_line("promote", "--release", str(decision.release))
    return outcome


def _needs_attention(step: StepRun) -> bool:
    last = step.journal.record.last
    return last is not None and last.status is Status.NEEDS_ATTENTION
