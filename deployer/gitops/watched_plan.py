"""One plan at one commit, over many polls: when to look at it, when to try again, and what is worth saying."""

from collections.abc import Callable, Sequence

from deployer.clock import Clock
from deployer.engine.conclusion import Ending
from deployer.engine.execute import execute
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import Invalid, Refused
from deployer.gitops.buffered_output import BufferedOutput, change_key
from deployer.gitops.options import Watch
from deployer.gitops.reconcile import BackingOff, PlanState, Reconciler
from deployer.gitops.source import Source
from deployer.report.events import Reporter
from deployer.report.result import Outcome, Result

_FIRST_BACKOFF = 5.0
_LONGEST_BACKOFF = 300.0
_POLLS_BEFORE_A_REPEAT = 10
_LONGEST_BEFORE_A_REPEAT = 3600.0
_UNFINISHED = ("lost-sight", "unreachable", "lock-lost", "still-running")


class WatchedPlan:
    def __init__(self, name: str, watch: Watch, source: Source, clock: Clock) -> None:
        self.name = name
        self.result: Result | None = None
        self.steps: Sequence[Step] = ()  # of the last look that located them
        self.look_at = 0.0  # later than now only after trouble that may clear by itself
        self._watch = watch
        self._source = source
        self._clock = clock
        self._state = PlanState()
        self._retries = 0
        self._repeats = 0
        self._repeat_at = 0.0
        self._tried = False
        self._try_failed = False
        self._result_unchanged = False  # this look has only found that the last result still holds

    def look(self, new_reporter: Callable[[], Reporter]) -> bool:
        """Returns whether there was anything to report."""
        source, earlier, input_before = self._source, self.result, self._state.input
        source.clean()
        output = BufferedOutput(new_reporter, unbuffered=earlier is None)
        reporter = Reporter([output])
        for secret in source.repository.remote.secrets:
            reporter.masker.hide(secret)
        tag = f"{source.revision['tag']}, " if "tag" in source.revision else ""
        message = f"{self.name} at {tag}commit {source.commit[:12]}"
        reporter.emit("commit", None, message, plan=self.name, **source.revision)
        self._tried = self._result_unchanged = False
        self._state.may_deploy = due = self._clock.monotonic() >= self._repeat_at
        self._state.may_mend = due or not self._try_failed
        result = execute("run", self._command, source.request(self.name, source.revision), reporter, self._clock)
        if self._result_unchanged:
            return False
        self.result = result
        if reported := output.has_flushed or earlier is None or change_key(result) != change_key(earlier):
            output.finish(result)
        self._schedule(result, same_input=self._state.input == input_before)
        return reported

    def _command(self, session: Session) -> Ending:
        reconciler = None
        try:
            reconciler = Reconciler(session, self._watch, self._source, self._state)
            self.steps = session.steps
            return reconciler.reconcile()
        except BackingOff:
            pass
        except (Invalid, Refused) as error:
            # Raised again, it would go to the plan's webhooks on every poll.
            repeated = self.result and self.result.cause == session.reporter.masker.text(error.cause)
            if not repeated or (reconciler and reconciler.tried) or (isinstance(error, Refused) and error.retryable):
                raise
        finally:
            self._tried = reconciler is not None and reconciler.tried
        self._result_unchanged = True
        return Ending(Outcome.UNCHANGED)

    def _schedule(self, result: Result, same_input: bool) -> None:
        now, interval = self._clock.monotonic(), self._watch.interval
        if _may_clear(result):
            pause = min(interval, _FIRST_BACKOFF) * 2 ** min(self._retries, 16)
            self.look_at, self._repeat_at = now + min(pause, _LONGEST_BACKOFF, 16 * interval), 0.0
            self._retries += 1
            return
        self.look_at, self._retries = 0.0, 0
        if not same_input or any(step.reason == "paused" for step in result.steps):
            self._repeats, self._repeat_at = 0, 0.0
        # The records hold a failure. This paces what they cannot hold, such as a refusal, or a rival poller.
        if self._tried:
            self._try_failed = result.exit_code != 0
            pause = interval * _POLLS_BEFORE_A_REPEAT * 2 ** min(self._repeats, 16)
            self._repeat_at = now + min(pause, max(_LONGEST_BEFORE_A_REPEAT, interval))
            self._repeats += 1


def _may_clear(result: Result) -> bool:
    return result.retryable or (result.outcome is Outcome.NEEDS_ATTENTION and result.reason in _UNFINISHED)
