"""The result of a look that deploys nothing."""

from dataclasses import replace

from deployer.engine.conclusion import Conclusion, Ending
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import Refused
from deployer.gitops.decision import Action, Decision, is_fault
from deployer.gitops.drift import Drift
from deployer.report.result import Outcome
from deployer.state.transitions import Status

HOLDS = (Action.HOLD_FAILURE, Action.HOLD_ROLLBACK)
IDLE_ACTIONS = {
    Action.SKIP: (Outcome.UNCHANGED, "nothing-new"),
    Action.LEAVE_RUN_BY_HAND: (Outcome.UNCHANGED, "nothing-new"),
    Action.AWAIT_PROMOTION: (Outcome.AWAITING_PROMOTION, "nothing-new"),
    Action.HOLD_FAILURE: (Outcome.FAILED, "held"),
    Action.HOLD_ROLLBACK: (Outcome.UNCHANGED, "held"),
    Action.PAUSED: (Outcome.UNCHANGED, "paused"),
}
_TO_LIFT = "To try it again, push a change, or run the same `deployer watch` with --once --retry"


def idle_result(session: Session, decision: Decision, drift: Drift, advice: str = "") -> Ending:
    """`advice` says what to do about the drift."""
    outcome, reason = IDLE_ACTIONS[decision.action]
    concerned = [step for step in session.steps if step.record.release(decision.release)]
    culprits = [step for step in concerned if is_fault(step.record.release(decision.release))]
    # Exit 1 would say that the earlier version is back.
    if decision.action is Action.HOLD_FAILURE and (stuck := [step for step in concerned if _needs_attention(step)]):
        outcome, culprits = Outcome.NEEDS_ATTENTION, stuck
    for step in session.steps if outcome is Outcome.UNCHANGED else culprits or concerned:
        session.conclude(step, Conclusion(outcome), announce=False)
    if not (drift and decision.action in (Action.SKIP, Action.LEAVE_RUN_BY_HAND)):
        why = f"{decision.why}\n{_TO_LIFT}" if decision.action in HOLDS else decision.why
        session.amend((culprits or concerned or session.steps)[0], errors=[Refused(reason, why)])
    if decision.action is Action.LEAVE_RUN_BY_HAND:
        session.amend(session.steps[0], details={"made_by_hand": decision.release})
    promote = session.request.command_line("promote", "--release", str(decision.release))
    ending = Ending(outcome, decision.release, promote if decision.action is Action.AWAIT_PROMOTION else None)
    # Whoever has paused a plan may well be changing it by hand.
    alarming = decision.action is not Action.PAUSED
    for step in (step for step in session.steps if step.name in drift):
        report_drift(session, step, list(drift[step.name]), advice, alarming)
    return replace(ending, outcome=Outcome.NEEDS_ATTENTION, next=None) if drift and alarming else ending


def report_drift(session: Session, step: Step, changes: list[str], advice: str, alarming: bool) -> None:
    told, lines = session.concluded(step), [f"drift: {change}" for change in changes]
    session.reporter.emit("warning", step.name, "\n".join(lines))
    session.amend(step, details={**told.details, "drift": changes})
    if alarming:
        error = Refused("drift", "\n".join([*lines, *([advice] if advice else [])]))
        session.amend(step, outcome=Outcome.NEEDS_ATTENTION, errors=[*told.errors, error])
    else:
        session.amend(step, findings=lines)


def _needs_attention(step: Step) -> bool:
    last = step.record.last
    return last is not None and last.status is Status.NEEDS_ATTENTION
