"""The `helm_test` check."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol, runtime_checkable

from deployer.checks.base import Check, CheckFailed, Subject
from deployer.contracts.protocols import Target
from deployer.errors import Failed
from deployer.fields import Duration, Texts


@runtime_checkable
class RunsChartTests(Protocol):
    def run_chart_tests(self, names: Collection[str]) -> Sequence[str]:
        """The tests that passed. Raises `Failed` at the first that does not."""


class HelmTestCheck(Check):
    """Runs the tests of a Helm release's chart; it passes when each of their pods succeeds."""

    shorthand = "only"

    only: Texts = []
    """The names of the test Pods or Jobs to run. Default: all."""
    retry_for: Duration = 0.0
    """How long a failing check is tried again."""

    def unsupported_by(self, target_type: type[Target[Any]]) -> str | None:
        return None if issubclass(target_type, RunsChartTests) else "this target has no chart"

    def describe(self) -> str:
        return " ".join(["helm test", *self.only])

    def attempt(self, subject: Subject) -> str:
        assert isinstance(subject.target, RunsChartTests)
        try:
            return ", ".join(subject.target.run_chart_tests(self.only))
        except Failed as error:
            output = "\n".join(f"{found.title}:\n{found.text}" for found in error.evidence)
            raise CheckFailed(error.cause, output) from error
