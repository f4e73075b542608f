"""Running a command to its result, whatever happens: an error, a signal or a bug."""

import signal
import threading
from collections.abc import Callable, Sequence
from functools import partial

from deployer.clock import Clock
from deployer.engine.fences import lift_fences
from deployer.engine.notifications import Notifier
from deployer.engine.record import UNDER_WAY
from deployer.engine.request import Request
from deployer.engine.session import Session
from deployer.engine.step import StepRun
from deployer.errors import Interrupted, Invalid, Refused, expected
from deployer.report.events import Reporter
from deployer.report.reminder import Reminder
from deployer.report.result import EXIT_CODES, Outcome, Result

Command = Callable[[Session], Outcome]

# After a signal, these two add up to less than the 5 s that a CI runner may allow.
_SECONDS_TO_UNWIND = 2.3
_SECONDS_TO_CLOSE = 2.0
_TICK = 0.05


def execute(name: str, command: Command, request: Request, reporter: Reporter, clock: Clock | None = None) -> Result:
    """The work runs in a thread, so that a call which hangs cannot delay the answer to a signal."""
    session = Session(name, request, clock or Clock(), reporter)
    started, notifier = session.clock.monotonic(), Notifier(session)
    ending: list[Outcome | BaseException] = []

    def work() -> None:
        try:
            ending.append(command(session))
        except BaseException as error:
            ending.append(error)

    _await(session, [work], _SECONDS_TO_UNWIND)
    ended = ending[0] if ending else Interrupted()
    _await(session, [partial(_close, step, bool(ending)) for step in session.locked], _SECONDS_TO_CLOSE)
    result = _result(session, ended)
    result.seconds = round(session.clock.monotonic() - started, 2)
    notifier.finish(result)
    return reporter.finish(result)


def _await(session: Session, jobs: Sequence[Callable[[], None]], grace: float) -> None:
    clock, reminder = session.clock, Reminder(session.reporter, session.clock)
    slots = threading.Semaphore(session.parallel)

    def bounded(job: Callable[[], None]) -> None:
        with slots:
            job()

    threads = [threading.Thread(target=bounded, args=(job,), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.is_alive() and grace > 0:
            try:
                thread.join(_TICK)
            except KeyboardInterrupt:  # in a program that uses deployer as a library
                clock.halt(signal.SIGINT)
            reminder.tick()
            grace -= _TICK if clock.halted_by else 0


def _close(step: StepRun, work_stopped: bool) -> None:
    assert step.lease
    with step.context.clock.shielded():
        step.retry.patience = 0
        if step.touched:
            # Work that has not stopped may yet set a flag, so the record keeps it for the next run.
            with step.tolerating("lift the flags that this run set; the next run or `deployer recover` will"):
                lift_fences(step, forget=work_stopped)
        if (
            step.touched
            and step.context.clock.halted_by
            and (entry := step.journal.entry)
            and entry.status in UNDER_WAY
        ):
            with step.tolerating("write the record"):
                step.journal.mark(entry.status, entry.reason or "interrupted", entry.cause or "interrupted by a signal")
        step.lease.release()


def _result(session: Session, ended: Outcome | BaseException) -> Result:
    request = session.request
    result = Result(session.command, Outcome.OK, 0, session.plan.name if session.plan else None, session.release)
    result.commit = request.commit
    result.steps = [step.result for step in session.steps]
    touched = any(step.touched for step in session.steps)
    if isinstance(ended, Outcome):
        result.outcome = ended
    elif isinstance(ended, Interrupted):
        result.outcome, result.reason = Outcome.INTERRUPTED, "interrupted"
        result.cause = f"stopped by {signal.Signals(session.clock.halted_by or signal.SIGINT).name}"
        result.cause += "; what the platform has begun goes on unwatched" if touched else ""
        session.exit_code = 128 + (session.clock.halted_by or signal.SIGINT)
        session.next = request.repeated(session.command)
    else:
        error = expected(ended)
        result.reason, result.cause, session.exit_code = error.reason, error.cause, None
        if isinstance(error, Invalid) and not touched:
            result.outcome, result.problems = Outcome.INVALID, error.problems
        elif isinstance(error, Refused) and not touched:
            result.outcome, result.retryable = Outcome.REFUSED, error.retryable
            if error.reason == "locked":
                session.next = request.repeated(session.command, "--lock-wait", "10m")
        else:
            result.outcome = Outcome.NEEDS_ATTENTION
            for evidence in error.evidence:
                session.reporter.emit("log", None, f"{evidence.title}:\n{evidence.text}")
    for step in session.steps:
        if step.touched and step.result.outcome is Outcome.SKIPPED:
            step.result.outcome, step.result.verified = result.outcome, False
    blamed = [step for step in result.steps if step.cause and step.reason != "other-step-failed"]
    if blamed and result.reason is None and result.outcome in EXIT_CODES:
        result.reason, result.cause = blamed[0].reason, blamed[0].cause
    if result.outcome is Outcome.NEEDS_ATTENTION and session.command != "status":
        session.next = session.next or request.command_line("status")
    result.next = session.next
    result.exit_code = EXIT_CODES.get(result.outcome, 0) if session.exit_code is None else session.exit_code
    return result
