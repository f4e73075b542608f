"""What a check implements. The engine decides when it runs, and retries it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from deployer.contracts.context import Context
from deployer.contracts.protocols import Target
from deployer.contracts.values import Instance, Version
from deployer.fields import Duration, Settings, Text
from deployer.targets.registry import installed


class CheckFailed(Exception):
    """One attempt did not pass. `output` is the evidence."""

    def __init__(self, cause: str, output: str = "") -> None:
        super().__init__(cause)
        self.output = output


class NotApplicable(Exception):
    """This instance has no such port. A check that applies to no instance fails."""


@dataclass(frozen=True)
class Subject:
    """What is being checked. `instance` is set for a check that runs on each of them."""

    context: Context
    version: Version
    instances: Sequence[Instance]
    instance: Instance | None
    target: Target[Any]

    @contextmanager
    def address(self, port: str) -> Iterator[tuple[str, int]]:
        assert self.instance
        try:
            with self.target.reach(self.instance, port) as address:
                if address is None:
                    raise NotApplicable(f"no instance has a port `{port}`")
                yield address
        except ConnectionError as error:  # the near end of a tunnel always accepts
            raise CheckFailed(str(error)) from error


class Check(Settings, ABC):
    shorthand: ClassVar[str | None] = None  # the field that a bare value in the plan fills

    retry_for: Duration = 10.0
    """How long a failing check is tried again."""
    group: Text | None = None
    """Check only the instances of this group or workload."""

    @property
    def on_each_instance(self) -> bool:
        return False

    def unsupported_by(self, target_type: type[Target[Any]]) -> str | None:
        """Why this check cannot run on that kind of target."""
        if self.on_each_instance and not target_type.has_instances:
            return "this target has no instances to check one by one; give the check a full address"
        return None

    @property
    def needs_plan(self) -> bool:
        """It cannot run from a record alone."""
        return bool(self.files())

    def files(self) -> Sequence[str]:
        """What it needs on this machine, relative to the plan."""
        return ()

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def attempt(self, subject: Subject) -> str | None:
        """Raises `CheckFailed`, or `Transient` if the platform failed it. May return what it measured."""


def check_names() -> list[str]:
    return list(installed("checks"))


def check_type(name: str) -> type[Check]:
    loaded: type[Check] = installed("checks")[name].load()
    return loaded
