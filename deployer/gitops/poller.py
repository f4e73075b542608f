"""`watch`: ask whether the ref moved, and bring each plan to its newest commit."""

import glob
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from deployer.clock import Clock, describe
from deployer.contracts.store import state_directory
from deployer.contracts.values import digest
from deployer.engine.execute import execute
from deployer.engine.request import Request
from deployer.errors import DeployerError, Interrupted, Invalid, Refused, expected
from deployer.gitops.monitor import Monitor
from deployer.gitops.reconcile import reconcile
from deployer.gitops.repository import Repository
from deployer.report.events import Reporter
from deployer.report.result import EXIT_CODES, Outcome, Result

_FIRST_BACKOFF = 5.0
_LONGEST_BACKOFF = 300.0
_POLLS_BETWEEN_LOOKS = 10  # at a plan that waits for a person
_UNFINISHED = ("lost-sight", "unreachable", "lock-lost", "still-running")


@dataclass(frozen=True)
class Watch:
    """What the user asked for. Relative paths of plans and var files are paths in the repository."""

    url: str
    ref: str
    plans: Sequence[str]
    request: Request
    interval: float = 30.0
    retry: bool = False
    require_signed: bool = False
    allowed_signers: Path | None = None


@dataclass(frozen=True)
class _Handled:
    result: Result
    retries: int
    due: float  # when to look again although the ref has not moved


class Poller:
    def __init__(self, watch: Watch, clock: Clock, new_reporter: Callable[[], Reporter]) -> None:
        request = watch.request
        identity = digest([watch.url, watch.ref, watch.plans, request.inputs, request.steps])
        self.repository = Repository(watch.url, watch.ref, state_directory() / "watch" / identity[:16], clock)
        self.monitor = Monitor()
        self._watch = watch
        self._clock = clock
        self._new_reporter = new_reporter
        self._tip: str | None = None
        self._commit: str | None = None
        self._plans: list[str] = []
        self._handled: dict[str, _Handled] = {}
        self._trouble: DeployerError | None = None

    def forever(self) -> int:
        """Returns only after a signal."""
        where = f"{self._watch.ref} of {self.repository.label}"
        self._say(f"watching {where} every {describe(self._watch.interval)}")
        try:
            while True:
                self.once()
                soonest = min((plan.due for plan in self._handled.values() if not self._trouble), default=float("inf"))
                self._clock.sleep(min(self._watch.interval, soonest - self._clock.monotonic()))
        except Interrupted:
            return 128 + (self._clock.halted_by or 0)

    def once(self) -> int:
        """One look at the remote, and the runs that it calls for. Returns the highest of their exit codes."""
        try:
            with self.repository.held():
                self._poll()
        except Interrupted:
            return 128 + (self._clock.halted_by or 0)
        except Exception as error:
            return self._complain(expected(error))
        self._trouble = None
        self.monitor.polled(ok=True)
        return max(plan.result.exit_code for plan in self._handled.values())

    def _poll(self) -> None:
        name, tip = self.repository.tip()
        if tip != self._tip or self._trouble:
            self._move_to(self.repository.fetch(name))
            self._tip = tip
        for plan in self._plans:
            if plan not in self._handled or self._handled[plan].due <= self._clock.monotonic():
                self._run(plan)

    def _move_to(self, commit: str) -> None:
        if self._watch.require_signed:
            self.repository.require_signature(commit, self._watch.allowed_signers)
        self.repository.check_out(commit)
        self._plans = self._find_plans(commit)
        if commit != self._commit:
            self._commit, self._handled = commit, {}
            self.monitor.moved(commit, self._plans)

    def _find_plans(self, commit: str) -> list[str]:
        root, plans = self.repository.checkout, []
        for pattern in self._watch.plans:
            found = [pattern] if (root / pattern).is_file() else glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207 - skips .git
            files = sorted(str(Path(name)) for name in found if (root / name).is_file())
            if not files and glob.escape(pattern) == pattern:
                files = [pattern]  # a missing plan is its own invalid result, and stops no other
            plans += files
        if not plans:
            raise Invalid(f"no plan in commit {commit[:12]} matches {' or '.join(self._watch.plans)}")
        return list(dict.fromkeys(plans))

    def _run(self, plan: str) -> None:
        assert self._commit
        root, given = self.repository.checkout, self._watch.request
        self.repository.check_out(self._commit)
        var_files = [root / file for file in given.inputs.var_files]
        inputs = replace(given.inputs, var_files=var_files, provided={"commit": self._commit})
        request = replace(
            given, plan=root / plan, inputs=inputs, commit=self._commit, remote=self.repository.url, polled=True
        )
        reporter = self._reporter()
        reporter.emit("commit", None, f"{plan} at commit {self._commit[:12]}", plan=plan, commit=self._commit)
        command = partial(reconcile, repository=self.repository, retry=self._watch.retry)
        result = execute("run", command, request, reporter, self._clock)
        retries = self._handled[plan].retries if plan in self._handled else 0
        pause = pause_after(result, retries, self._watch.interval)
        self._handled[plan] = _Handled(
            result, retries + 1 if _may_clear(result) else 0, self._clock.monotonic() + pause
        )
        self.monitor.ran(plan, result)

    def _complain(self, error: DeployerError) -> int:
        """Trouble before any plan was read. It is tried again at each poll, and reported when it changes."""
        outcome = Outcome.INVALID if isinstance(error, Invalid) else Outcome.NEEDS_ATTENTION
        outcome = Outcome.REFUSED if isinstance(error, Refused) else outcome
        result = Result("watch", outcome, EXIT_CODES[outcome], reason=error.reason, cause=error.cause)
        result.retryable = isinstance(error, Refused) and error.retryable
        if self._trouble is None or self._trouble.cause != error.cause:
            self._reporter().finish(result)
        self._trouble = error
        self.monitor.polled(ok=False, reason=error.reason)
        return result.exit_code

    def _reporter(self) -> Reporter:
        reporter = self._new_reporter()
        for secret in self.repository.credentials:
            reporter.masker.hide(secret)
        return reporter

    def _say(self, message: str) -> None:
        self._reporter().emit("note", None, message)


def _may_clear(result: Result) -> bool:
    return result.retryable or (result.outcome is Outcome.NEEDS_ATTENTION and result.reason in _UNFINISHED)


def pause_after(result: Result, retries: int, interval: float) -> float:
    """How long to leave a plan alone while its commit stays the same."""
    if _may_clear(result):
        return float(min(min(interval, _FIRST_BACKOFF) * 2 ** min(retries, 16), _LONGEST_BACKOFF, 16 * interval))
    # The record holds these, so another look deploys nothing; it learns whether someone has seen to them.
    waits = result.outcome in (Outcome.FAILED, Outcome.ROLLED_BACK, Outcome.AWAITING_PROMOTION)
    waits |= result.outcome is Outcome.NEEDS_ATTENTION and result.release is not None
    return interval * _POLLS_BETWEEN_LOOKS if waits else float("inf")
