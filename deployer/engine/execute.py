"""Running a command to its result, whatever happens: an error, a signal or a bug."""

import signal
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from deployer import parallel
from deployer.clock import Clock
from deployer.engine.conclusion import Ending
from deployer.engine.fences import lift_fences
from deployer.engine.notifications import Notifier
from deployer.engine.request import Request
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import Interrupted, Invalid, Refused, expected
from deployer.report.events import Reporter
from deployer.report.reminder import Reminder
from deployer.report.result import EXIT_CODES, Outcome, Result
from deployer.state.transitions import UNDER_WAY
from deployer.unset import unset_names

Command = Callable[[Session], Ending]

# After a signal, these two add up to less than the 5 s that a CI runner may allow.
_SECONDS_TO_UNWIND = 2.3
_SECONDS_TO_CLOSE = 2.0
_TICK = 0.05


def execute(name: str, command: Command, request: Request, reporter: Reporter, clock: Clock | None = None) -> Result:
    """The work runs in a thread, so that a call which hangs cannot delay the answer to a signal."""
    session = Session(name, request, clock or Clock(), reporter)
    started, notifier = session.clock.monotonic(), Notifier(session)

    def work() -> Ending | BaseException:
        try:
            return command(session)
        except BaseException as error:
            return error

    stopped = _await(session, task := parallel.Task(work), _SECONDS_TO_UNWIND)
    ended = task.result() if stopped else Interrupted()
    closing = parallel.Task(lambda: parallel.each(lambda s: _close(s, stopped), session.locked, session.parallel))
    _await(session, closing, _SECONDS_TO_CLOSE)
    result = _result(session, ended)
    result.seconds = round(session.clock.monotonic() - started, 2)
    notifier.finish(result)
    return reporter.finish(result)


def _await(session: Session, task: parallel.Task[Any], grace: float) -> bool:
    """Whether the task ended. After a signal it has `grace` seconds to."""
    clock, reminder = session.clock, Reminder(session.reporter, session.clock)
    while not task.done.is_set() and grace > 0:
        try:
            task.done.wait(_TICK)
        except KeyboardInterrupt:  # in a program that uses deployer as a library
            clock.halt(signal.SIGINT)
        reminder.tick()
        grace -= _TICK if clock.halted_by else 0
    return task.done.is_set()


def _close(step: Step, work_stopped: bool) -> None:
    context, entry = step.context, step.journal.entry
    with context.clock.shielded():
        context.retry.patience = 0
        if step.touched:
            # Work that has not stopped may yet set a flag, so the record keeps it for the next run.
            with context.tolerating("lift the flags that this run set; the next run or `deployer recover` will"):
                lift_fences(step, forget=work_stopped)
        if step.touched and context.clock.halted_by and entry and entry.status in UNDER_WAY and not entry.reason:
            with context.tolerating("write the record"), step.journal.changing():
                step.journal.blame("interrupted", "interrupted by a signal")
        with context.tolerating("release the lock, which expires by itself"):
            step.lock.release()


def _result(session: Session, ended: Ending | BaseException) -> Result:
    name = session.plan.name if session.plan and not unset_names(session.plan.name) else None
    result = Result(session.command, Outcome.OK, 0, name, commit=session.commit)
    result.steps = session.results()
    ending = ended if isinstance(ended, Ending) else _explain(session, ended, result)
    result.outcome = ending.outcome
    result.release = ending.release or next((s.journal.entry.number for s in session.steps if s.journal.entry), None)
    for step, told in zip(session.steps, result.steps, strict=True):
        if step.touched and told.outcome is Outcome.SKIPPED:
            told.outcome, told.verified = result.outcome, False
            told.live = step.journal.noted.label if step.journal.noted else told.live
    blamed = [step for step in result.steps if step.cause and step.reason != "other-step-failed"]
    if blamed and result.reason is None and result.outcome in EXIT_CODES:
        result.reason, result.cause = blamed[0].reason, blamed[0].cause
    if result.outcome is Outcome.NEEDS_ATTENTION and session.command != "status":
        ending = replace(ending, next=ending.next or session.request.command_line("status"))
    result.next = ending.next
    result.exit_code = EXIT_CODES.get(result.outcome, 0) if ending.exit_code is None else ending.exit_code
    return result


def _explain(session: Session, raised: BaseException, result: Result) -> Ending:
    """Put the reason and the cause of an error or a signal into the result."""
    request, touched = session.request, any(step.touched for step in session.steps)
    if isinstance(raised, Interrupted):
        number = session.clock.halted_by or signal.SIGINT
        result.reason, result.cause = "interrupted", f"stopped by {signal.Signals(number).name}"
        result.cause += "; what the platform has begun goes on unwatched" if touched else ""
        return Ending(Outcome.INTERRUPTED, next=request.repeated(session.command), exit_code=128 + number)
    error = expected(raised)
    result.reason, result.cause = error.reason, error.cause
    if isinstance(error, Invalid) and not touched:
        result.problems = error.problems
        return Ending(Outcome.INVALID)
    if isinstance(error, Refused) and not touched:
        result.retryable = error.retryable
        queue = request.repeated(session.command, "--lock-wait", "10m")
        return Ending(Outcome.REFUSED, next=queue if error.reason == "locked" else error.next)
    for evidence in error.evidence:
        session.reporter.emit("log", None, f"{evidence.title}:\n{evidence.text}")
    return Ending(Outcome.NEEDS_ATTENTION)
