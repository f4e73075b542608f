"""The files that a step names, read relative to the plan and rendered with its variables."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deployer.contracts.context import Delimiters
from deployer.documents import read_text
from deployer.errors import Invalid, Problem
from deployer.plan.suggest import closest
from deployer.unset import Unset, unset_names


@dataclass(frozen=True)
class StepSources:
    plan_file: Path
    variables: Mapping[str, Any]
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    delimiters: Delimiters | None = None
    line: int | None = None
    lenient: bool = False  # a template may use `commit`, which only a poller provides
    lines: Mapping[str, int] = field(default_factory=dict, repr=False)  # where the plan says each string

    @property
    def base(self) -> Path:
        return self.plan_file.parent.absolute()

    @property
    def values(self) -> dict[str, Any]:
        return {**self.variables, **self.secrets}

    @property
    def complete(self) -> bool:
        return not unset_names(self.values)

    def path(self, name: str) -> Path:
        self.require_known(name)
        return self.base / os.path.expanduser(name)  # noqa: PTH111 - Path.expanduser raises on ~unknown

    def read(self, name: str | Path, delimiters: Delimiters = "curly") -> str:
        path = self.path(str(name))
        if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on an overlong name
            raise Invalid(self._missing(str(name), path))
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        text = read_text(shown)
        if path.suffix != ".j2":
            return text
        from deployer.plan.templates import render_file  # Jinja is slow to import

        values = {"commit": Unset("commit"), **self.values} if self.lenient else self.values
        return render_file(text, shown, self.base, self.delimiters or delimiters, values)

    def require_known(self, text: str) -> None:
        problems = [
            Problem(
                f"this command needs `{name}`, which was not given",
                str(self.plan_file),
                self.line,
                "Set the secret's source" if name in self.secrets else f"Pass --var {name}=VALUE",
            )
            for name in unset_names(text)
        ]
        if problems:
            raise Invalid(*problems)

    def _missing(self, name: str, path: Path) -> Problem:
        match = None
        with suppress(OSError, ValueError):
            match = closest(path.name, (sibling.name for sibling in path.parent.iterdir()))
        hint = f"Did you mean `{Path(name).with_name(match)}`?" if match else "Paths are relative to the plan"
        return Problem(f"{name} does not exist", str(self.plan_file), self.lines.get(name, self.line), hint)
