"""The `errand` check."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from deployer import process
from deployer.checks.base import Check, CheckFailed, Subject
from deployer.contracts.protocols import Target
from deployer.errors import Failed
from deployer.fields import Duration, Text, Texts


@runtime_checkable
class RunsErrands(Protocol):
    def run_errand(self, name: str, keep_alive: bool, instances: Sequence[str]) -> Sequence[tuple[str, int, str]]:
        """For each instance that ran it: its name, the exit code and the output. Raises `Failed` if none could."""


class ErrandCheck(Check):
    """Runs an errand of a BOSH deployment; exit 0 on every instance passes."""

    shorthand = "name"

    name: Text
    """The errand's job or instance group."""
    instances: Texts = []
    """Run it only on these, each written as `group` or `group/id`."""
    keep_alive: bool = False
    """Keep the errand's VM afterwards."""
    retry_for: Duration = 0.0
    """How long a failing check is tried again."""

    def unsupported_by(self, target_type: type[Target[Any]]) -> str | None:
        return None if issubclass(target_type, RunsErrands) else "this target has no errands"

    def describe(self) -> str:
        return f"errand {self.name}"

    def attempt(self, subject: Subject) -> str:
        assert isinstance(subject.target, RunsErrands)
        chosen = [*self.instances, *filter(None, [self.group])]
        try:
            runs = subject.target.run_errand(self.name, self.keep_alive, chosen)
        except Failed as error:
            raise CheckFailed(error.cause, "\n".join(found.text for found in error.evidence)) from error
        if not runs:
            raise CheckFailed("it ran on no instance")
        for instance, code, output in runs:
            if code != 0:
                raise CheckFailed(f"it exited with {code} on {instance}", process.tail(output))
        return f"exit 0 on {', '.join(instance for instance, _, _ in runs)}"
