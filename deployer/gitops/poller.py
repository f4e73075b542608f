"""`watch`: ask whether the ref has moved, and look at each plan at its newest commit."""

import gc
from collections.abc import Callable

from deployer.clock import Clock, describe
from deployer.contracts.store import state_directory
from deployer.contracts.values import digest
from deployer.errors import DeployerError, Interrupted, Invalid, Refused, expected
from deployer.gitops.monitor import Monitor
from deployer.gitops.options import Watch
from deployer.gitops.remote import Remote
from deployer.gitops.removed_plans import RemovedPlans
from deployer.gitops.repository import Repository
from deployer.gitops.source import Source
from deployer.gitops.watched_plan import WatchedPlan
from deployer.report.events import Reporter
from deployer.report.result import EXIT_CODES, Outcome, Result


class Poller:
    def __init__(self, watch: Watch, clock: Clock, new_reporter: Callable[[], Reporter]) -> None:
        request, self._remote = watch.request, Remote.at(watch.url)
        self._followed = f"the tags {watch.tags.pattern}" if watch.tags else watch.ref
        given = [request.inputs.variables, request.inputs.var_files, request.steps, request.context]
        identity = digest([self._remote.url, self._followed, watch.plans, given])
        self.monitor = Monitor()
        self._source = Source(watch, Repository(self._remote, state_directory() / "watch" / identity[:16], clock))
        self._removed = RemovedPlans(self._source, clock)
        self._watch = watch
        self._clock = clock
        self._new_reporter = new_reporter
        self._plans: list[WatchedPlan] = []
        self._error: DeployerError | None = None

    def forever(self) -> int:
        """Returns only after a signal."""
        interval = self._watch.interval
        self._say(f"watching {self._followed} of {self._remote.label} every {describe(interval)}")
        try:
            while True:
                self.once()
                gc.collect()  # each look leaves connections and temporary folders in reference cycles
                now = self._clock.monotonic()
                retries = [plan.look_at - now for plan in self._plans if plan.look_at and not self._error]
                self._clock.sleep(min([interval, *retries]))
        except Interrupted:
            return 128 + (self._clock.halted_by or 0)

    def once(self) -> int:
        """One look at the remote, and one at each plan. Returns the highest of their exit codes."""
        try:
            with self._source.repository.held():
                self._poll()
        except Interrupted:
            return 128 + (self._clock.halted_by or 0)
        except Exception as error:
            return self._report_error(expected(error))
        if self._error:
            self._say(f"{self._remote.label} can be used again")
        self._error = None
        self.monitor.polled(ok=True)
        return max(plan.result.exit_code for plan in self._plans if plan.result)

    def _poll(self) -> None:
        source = self._source
        if source.update():
            names = source.plans()
            self._plans = [WatchedPlan(name, self._watch, source, self._clock) for name in names]
            self.monitor.moved(source.revision, names)
        for plan in self._plans:
            if plan.look_at <= self._clock.monotonic():
                reported = plan.look(self._reporter)
                assert plan.result
                self.monitor.looked(plan.name, plan.result, reported=reported)
                self._clock.check()
        self.monitor.removed(self._removed.look({plan.name: plan.steps for plan in self._plans}, self._reporter))
        if not self._plans:
            raise Invalid(f"no plan in commit {source.commit[:12]} matches {' or '.join(self._watch.plans)}")

    def _report_error(self, error: DeployerError) -> int:
        """Trouble that is no plan's. It is tried again at each poll, and reported when its kind changes."""
        outcome = Outcome.INVALID if isinstance(error, Invalid) else Outcome.NEEDS_ATTENTION
        outcome = Outcome.REFUSED if isinstance(error, Refused) else outcome
        result = Result("watch", outcome, EXIT_CODES[outcome], reason=error.reason, cause=error.cause)
        result.retryable = isinstance(error, Refused) and error.retryable
        if self._error is None or _kind(self._error) != _kind(error):
            self._reporter().finish(result)
        self._error = error
        self.monitor.polled(ok=False, reason=error.reason)
        return result.exit_code

    def _reporter(self) -> Reporter:
        reporter = self._new_reporter()
        for secret in self._remote.secrets:
            reporter.masker.hide(secret)
        return reporter

    def _say(self, message: str) -> None:
        self._reporter().emit("note", None, message)


def _kind(error: DeployerError) -> str:
    """Git's words about an outage include how long it waited."""
    return error.reason if error.reason == "unreachable" else error.cause
