"""The `command` check."""

import shlex

from deployer import process
from deployer.checks.base import Check, CheckFailed, Subject
from deployer.checks.settings import Period
from deployer.clock import describe
from deployer.errors import Refused
from deployer.fields import Command, Duration, Text


class CommandCheck(Check):
    """Runs a command in the plan's folder; exit 0 passes."""

    shorthand = "run"

    run: Command
    """The argument list."""
    port: Text | None = None
    """Run once for each new instance, with this port's address in DEPLOYER_HOST and DEPLOYER_PORT."""
    env: dict[str, Text] = {}
    """More environment variables. Pass secrets here, not in `run`."""
    timeout: Period = 300.0
    """For each attempt."""
    retry_for: Duration = 0.0
    """How long a failing check is tried again."""

    @property
    def on_each_instance(self) -> bool:
        return self.port is not None

    @property
    def needs_plan(self) -> bool:
        return True

    def files(self) -> list[str]:
        return self.run[:1] if "/" in self.run[0] else []

    def describe(self) -> str:
        return shlex.join(self.run)

    def attempt(self, subject: Subject) -> None:
        if self.port is None:
            self._run(subject, {})
            return
        with subject.address(self.port) as (host, port):
            self._run(subject, {"DEPLOYER_HOST": host, "DEPLOYER_PORT": str(port)})

    def _run(self, subject: Subject, address: dict[str, str]) -> None:
        context = subject.context
        try:
            with process.start(self.run, context.sources.base, {**self.env, **address}) as running:
                context.clock.sleep(self.timeout, running.changed)
                code = running.code
        except Refused as error:
            raise CheckFailed(error.cause) from error
        if code != 0:
            ending = process.describe_exit(code) if code else f"ran for more than {describe(self.timeout)}"
            raise CheckFailed(f"it {ending}", process.tail(running.output))
