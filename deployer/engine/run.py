"""`run`: the whole plan, from its files to pruning or to a rollback."""

from collections.abc import Collection
from functools import partial

from deployer.contracts.protocols import Recreates
from deployer.engine.deploying import deploy
from deployer.engine.preparation import number_release, prepare
from deployer.engine.pruning import prune
from deployer.engine.record import GOOD, Hold, Status
from deployer.engine.schedule import backwards, forwards, schedule
from deployer.engine.session import Session
from deployer.engine.step import StepRun
from deployer.engine.undoing import undo
from deployer.errors import Failed
from deployer.report.result import Outcome

_BAD = (Outcome.NEEDS_ATTENTION, Outcome.ROLLED_BACK, Outcome.FAILED, Outcome.REFUSED)


def run(session: Session) -> Outcome:
    session.load(render=True)
    session.locate()
    session.lock()
    number_release(session)
    return carry_out(session)


def carry_out(session: Session, approved: Collection[str] = ()) -> Outcome:
    """Preflight every step, deploy each in turn, then prune, or undo what the release changed."""
    steps = session.steps

    def deploy_step(step: StepRun) -> None:
        waited = any(other.touched for other in steps if other.name in step.spec.needs)
        if not any(_paused(other) for other in steps if other.name in step.spec.needs):
            deploy(session, step, approved=step.name in approved, stale=waited)

    session.each(lambda step: step.target.settle())
    session.each(prepare)
    schedule(steps, deploy_step, session.parallel, forwards, stop=lambda: bool(_having(session, *_BAD)))
    if _having(session, *_BAD):
        return _fail(session)
    if _having(session, Outcome.AWAITING_PROMOTION):
        number = ["--release", str(session.release)] if session.release else []
        session.next = session.request.command_line("promote", *number)
        return Outcome.AWAITING_PROMOTION
    session.each(partial(_close_release, session))
    schedule(steps, _prune, session.parallel, backwards(steps))
    return Outcome.DEPLOYED if _having(session, Outcome.DEPLOYED) else Outcome.UNCHANGED


def _having(session: Session, *outcomes: Outcome) -> list[StepRun]:
    return [step for step in session.steps if step.result.outcome in outcomes]


def _paused(step: StepRun) -> bool:
    return step.result.outcome in (Outcome.AWAITING_PROMOTION, Outcome.SKIPPED)


def _close_release(session: Session, step: StepRun) -> None:
    with step.tolerating("write the record"), step.journal.changing() as record:
        # Someone who only confirms what is live has not asked the poller to try the held input again.
        if record.hold and (session.release or session.request.polled or record.hold.plan_digest == session.digest):
            record.hold = None
        if record.last and record.last.status is Status.HEALTHY:
            record.last.status = Status.DEPLOYED


def _prune(step: StepRun) -> None:
    with step.timed(), step.tolerating("prune"):
        prune(step)


def _fail(session: Session) -> Outcome:
    assert session.plan
    culprit = _having(session, *_BAD)[0]
    changed = [step for step in session.steps if step.journal.entry and step.result.outcome not in _BAD]
    if culprit.refusal and not changed and not _having(session, *set(_BAD) - {Outcome.REFUSED}):
        session.release = None
        raise culprit.refusal
    # Where a step's fate is unknown, undoing the others could make things worse.
    unknown = [step for step in _having(session, Outcome.NEEDS_ATTENTION) if step.journal.entry and not step.given_up]
    why = Failed("other-step-failed", f"the step `{culprit.name}` did not succeed")

    def take_back(step: StepRun) -> None:
        entry = step.journal.entry
        assert entry and session.plan
        if not session.plan.options.atomic or unknown or "rollback" not in step.spec.options.on_failure:
            step.result.not_undone = [entry.version.label if entry.version else step.location.label]
        elif entry.status in GOOD and not step.target.can_undo:
            step.result.not_undone = list(step.target.irreversible(entry.version))
        else:
            with step.timed():
                undo(step, why)

    schedule(changed[::-1], take_back, session.parallel, backwards(session.steps))
    if not unknown:
        session.each(partial(_close_release, session), changed)
    session.each(partial(_hold, session))
    return _outcome_of_failure(session)


def _hold(session: Session, step: StepRun) -> None:
    if (entry := step.journal.entry) and entry.status not in (Status.APPLYING, Status.AWAITING_PROMOTION):
        with step.tolerating("write the record"), step.journal.changing() as record:
            record.hold = Hold(plan_digest=session.digest, release=entry.number, because="failed")


def _outcome_of_failure(session: Session) -> Outcome:
    if stuck := _having(session, Outcome.NEEDS_ATTENTION):
        session.next = session.request.command_line(_next_command(stuck[0]))
        return Outcome.NEEDS_ATTENTION
    session.next = session.request.command_line("diff")
    return Outcome.ROLLED_BACK if _having(session, Outcome.ROLLED_BACK) else Outcome.FAILED


def _next_command(step: StepRun) -> str:
    entry = step.journal.entry
    if step.result.reason in ("superseded", "lock-lost", "bug"):
        return "status"
    if entry is None:
        return "recover" if isinstance(step.target, Recreates) else "status"
    return "run" if entry.status is Status.APPLYING or not step.target.can_undo else "rollback"
