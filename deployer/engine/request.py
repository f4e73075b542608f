"""What the user asked for, beside the command itself."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from deployer.plan.variables import Inputs

_HAVE_LOCAL_STATE = ("status", "history", "recover", "unlock")


@dataclass(frozen=True)
class Named:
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
    commit: str | None = None
    polled: bool = False  # by `deployer watch`
    local_state: bool = False
    yes: bool = False
    own_flags: Sequence[str] = ()  # as typed, of those that only this command has
    ask: Callable[[str], bool] | None = None  # None where there is nobody to ask

    def command_line(self, command: str, *extra: str) -> str:
        """How to run another command on the same thing."""
        if isinstance(self.plan, Named) and command in ("run", "rollback"):
            return f"deployer {command} PLAN"
        if isinstance(self.plan, Named):
            words = ["--target", self.plan.kind, "--name", self.plan.name]
            words += ["--namespace", self.plan.namespace] if self.plan.namespace else []
        else:
            words = [str(self.plan)]
        words += [word for file in self.inputs.var_files for word in ("--var-file", str(file))]
        words += [word for k, v in self.inputs.variables.items() for word in ("--var", f"{k}={v}")]
        words += [word for step in self.steps for word in ("--step", step)]
        words += ["--local-state"] * (self.local_state and command in _HAVE_LOCAL_STATE)
        return shlex.join(["deployer", command, *words, *extra])

    def repeated(self, command: str, *extra: str) -> str:
        """How to ask for the very same again."""
        waivers = [word for guard in sorted(self.allow) for word in ("--allow", guard)]
        return self.command_line(command, *self.own_flags, *["--force"] * self.force, *waivers, *extra)
