"""What the user asked for, beside the command itself."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from deployer.plan.variables import Inputs

_WORK_BY_NAME = ("status", "history", "recover", "unlock", "rollback", "destroy", "pause", "resume")


class Named(NamedTuple):
    """A target named on the command line, with no plan."""

    kind: str
    name: str
    namespace: str | None = None


@dataclass(frozen=True)
class Request:
    plan: Path | Named
    inputs: Inputs = field(default_factory=Inputs)
    steps: Sequence[str] = ()  # empty: all of them
    allow: frozenset[str] = frozenset()
    lock_wait: float = 0.0
    force: bool = False
    commit: str | None = None  # as a CI job or a poller gives it
    remote: str | None = None  # the repository that a poller fetched it from
    context: str | None = None
    polled: bool = False  # by `deployer watch`
    previews: bool = False  # by `deployer diff`
    local_state: bool = False
    recorded_step: str | None = None  # where a record gave the name: what its step was stored as
    yes: bool = False
    own_flags: Sequence[str] = ()  # as typed, of those that only this command has
    ask: Callable[[str], bool] | None = None  # None where there is nobody to ask

    @property
    def has_plan(self) -> bool:
        return not isinstance(self.plan, Named)

    def command_line(self, command: str, *extra: str) -> str:
        """How to run another command on the same thing."""
        if isinstance(self.plan, Named) and command not in _WORK_BY_NAME:
            return f"deployer {command} PLAN"
        if isinstance(self.plan, Named):
            words = ["--target", self.plan.kind, "--name", self.plan.name]
            words += ["--namespace", self.plan.namespace] if self.plan.namespace else []
        else:
            words = [str(self.plan)]
        words += [word for file in self.inputs.var_files for word in ("--var-file", str(file))]
        words += [word for k, v in self.inputs.variables.items() for word in ("--var", f"{k}={v}")]
        words += [word for step in self.steps for word in ("--step", step)]
        words += ["--context", self.context] if self.context else []
        words += ["--local-state"] if self.local_state and command in _WORK_BY_NAME else []
        return shlex.join(["deployer", command, *words, *extra])

    def for_real(self, command: str, *extra: str) -> str:
        """How to ask for what a dry run has shown."""
        flags = [word for word in self.own_flags if word != "--dry-run"]
        return replace(self, own_flags=flags).repeated(command, *extra)

    def repeated(self, command: str, *extra: str) -> str:
        """How to ask for the very same again."""
        waivers = [word for guard in sorted(self.allow) for word in ("--allow", guard)]
        force = ["--force"] if self.force else []
        return self.command_line(command, *self.own_flags, *force, *waivers, *extra)
