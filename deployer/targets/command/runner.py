"""Running a step's command: one watched attempt, repairs, and retries with backoff."""

import itertools
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from deployer import process
from deployer.clock import describe
from deployer.contracts.context import Context
from deployer.contracts.values import Observation, State
from deployer.errors import Evidence, Failed, Refused
from deployer.report.masking import without_escapes
from deployer.retry import backoff
from deployer.targets.command.settings import CommandSettings, Repair


class AttemptFailed(Failed):
    def __init__(self, failure: Failed, output: str) -> None:
        evidence = [Evidence("its last output", process.tail(output))] if output.strip() else []
        super().__init__(failure.reason, failure.cause, evidence)
        self.output = without_escapes(output)


class Runner:
    def __init__(self, settings: CommandSettings, context: Context, cwd: Path, env: Mapping[str, str]) -> None:
        self._settings = settings
        self._context = context
        self._cwd = cwd
        self._env = env
        self._repaired: list[Repair] = []
        self._last_failure: Failed | None = None

    def run(self, argv: Sequence[str]) -> None:
        """Raises `Failed` once the attempts and repairs are used up."""
        policy, clock = self._settings.retry, self._context.clock
        deadline = self._context.policy.wait.deadline
        end = clock.monotonic() + (float("inf") if deadline is None else deadline)
        pauses = backoff(policy.delay, policy.max_delay)
        try:
            for number in itertools.count(1):
                try:
                    return self._attempt(argv, end)
                except AttemptFailed as failure:
                    if not self._should_retry(failure, number):
                        raise
                pause = max(0, min(next(pauses), end - clock.monotonic()))
                self._context.say(f"trying again in {describe(pause)}")
                clock.sleep(pause)
        except Refused as error:
            if self._last_failure is None:
                raise
            # A refusal would say that nothing was touched, but an earlier attempt ran.
            raise Failed(error.reason, error.cause, self._last_failure.evidence) from error

    def _should_retry(self, failure: AttemptFailed, attempt: int) -> bool:
        if failure.reason == "deadline":
            return False
        policy, self._last_failure = self._settings.retry, failure
        self._context.say(f"attempt {attempt}: {failure.cause}")
        for repair in policy.repairs:
            if repair not in self._repaired and re.search(repair.match, failure.output, re.MULTILINE):
                self._repaired.append(repair)
                self._context.warn(f"repairing `{repair.match}` with: {shlex.join(repair.run)}")
                self._repair(repair, failure)
                return True
        worthwhile = policy.match is None or re.search(policy.match, failure.output, re.MULTILINE)
        return bool(worthwhile) and attempt - len(self._repaired) < policy.attempts

    def _repair(self, repair: Repair, failure: Failed) -> None:
        try:
            self._attempt(repair.run, float("inf"))
        except (AttemptFailed, Refused) as error:
            cause = f"{failure.cause}, and its repair failed: {error.cause}"
            raise Failed("repair-failed", cause, failure.evidence + error.evidence) from error

    def _attempt(self, argv: Sequence[str], end: float) -> None:
        context, limit = self._context, self._settings.timeout
        started, name = context.clock.monotonic(), f"`{shlex.join(argv)}`"
        if started >= end:
            evidence = self._last_failure.evidence if self._last_failure else []
            raise Failed("deadline", f"wait.deadline passed before {name} succeeded", evidence)
        bad_lines: list[str] = []

        def on_line(line: str) -> None:
            context.log(line)
            if self._settings.fail_on and not bad_lines and re.search(self._settings.fail_on, without_escapes(line)):
                bad_lines.append(line)

        def look() -> Observation:
            if running.code:
                return Observation(State.FAILED, f"{name} {process.describe_exit(running.code)}", "command-failed")
            if running.code == 0 and bad_lines:
                return Observation(State.FAILED, f"{name} exited 0, but printed: {bad_lines[0]}", "command-failed")
            if running.code == 0:
                return Observation(State.HEALTHY, f"{name} exited 0")
            if limit is not None and context.clock.monotonic() - started >= limit:
                return Observation(State.FAILED, f"{name} ran for more than {describe(limit)}", "timeout")
            return Observation(State.PROGRESSING, f"running {name}", progress=running.bytes_read)

        context.checkpoint()
        with process.start(argv, self._cwd, self._env, on_line) as running:
            try:
                context.wait(look, poll=0.1)
            except Failed as failure:
                raise AttemptFailed(failure, running.output) from None
