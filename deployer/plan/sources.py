"""The files that a step names, read relative to the plan, decrypted, and rendered with its variables."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from deployer import sops
from deployer.contracts.context import Delimiters
from deployer.documents import read_text
from deployer.errors import Invalid, Problem
from deployer.messages import closest
from deployer.plan.scope import Scope
from deployer.plan.secret_files import SecretFile, unset_name, without_key
from deployer.plan.secrets import SecretReader
from deployer.unset import Unset, unset_names

FROM_POLLER = ("commit", "tag")  # variables that a plan need not declare


def is_marked(path: Path, patterns: Sequence[str], base: Path) -> bool:
    """A pattern is matched against the end of the path, so that a bare name means that file in any folder."""
    whole = Path(os.path.abspath(path))  # noqa: PTH100 - Path.absolute keeps `..`
    placed = (os.path.abspath(base / os.path.expanduser(pattern)) for pattern in patterns)  # noqa: PTH100, PTH111
    return any(str(whole) == pattern or whole.match(pattern) for pattern in (*patterns, *placed))


@dataclass(frozen=True)
class StepSources:
    plan_file: Path
    variables: Mapping[str, Any]
    secrets: Mapping[str, Any] = field(default_factory=dict, repr=False)
    delimiters: Delimiters | None = None
    line: int | None = None
    lenient: bool = False  # a template may use what only a poller provides
    lines: Mapping[str, int] = field(default_factory=dict, repr=False)  # where the plan says each string
    stand_ins: bool = False  # each secret, and each value of a secret file, is a fixed stand-in
    secret_files: Sequence[str] = ()
    protected: frozenset[str] = frozenset()  # the secrets that came from a var file or a secret manager
    reader: SecretReader = field(default_factory=SecretReader, repr=False)
    secrets_read: dict[str, Any] = field(default_factory=dict, repr=False)  # by the files that were read so far

    @property
    def base(self) -> Path:
        return self.plan_file.parent.absolute()

    @property
    def values(self) -> dict[str, Any]:
        return {**self.variables, **self.secrets}

    @property
    def complete(self) -> bool:
        return not unset_names(self.values)

    def scope(self) -> Scope:
        """A fresh one, which has used no secret yet."""
        return Scope(self.variables, self.secrets, self.reader.masker, forgiving=self.stand_ins)

    def path(self, name: str) -> Path:
        self.require_known(name)
        return self.base / os.path.expanduser(name)  # noqa: PTH111 - Path.expanduser raises on ~unknown

    def read(self, name: str | Path, delimiters: Delimiters = "curly") -> str:
        path = self.path(str(name))
        if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on an overlong name
            raise Invalid(self._missing(str(name), path))
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        text = read_text(shown)
        if encrypted := sops.recognise(text, shown):
            try:
                text = self.reader.decrypt(encrypted)
            except Invalid as error:
                if not self.lenient:
                    raise
                self.reader.missing[unset_name(encrypted.file)] = error.cause
                return without_key(encrypted)
        is_secret = encrypted or is_marked(path, self.secret_files, self.base)
        if path.suffix == ".j2":
            text = self._render(text, shown, self.delimiters or delimiters)
        if not is_secret:
            return text
        file = SecretFile(text, encrypted)
        file.hide(self.reader.masker)
        self.secrets_read.update({f"{name}:{key}": value for key, value in file.values.items()})
        return file.with_fixed_stand_ins() if self.stand_ins else text

    def _render(self, text: str, path: Path, delimiters: Delimiters) -> str:
        from deployer.plan.templates import render_file  # Jinja is slow to import

        scope = self.scope()
        if self.lenient:
            scope = replace(scope, variables={**{name: Unset(name) for name in FROM_POLLER}, **self.variables})
        text = render_file(text, path, self.base, delimiters, scope)
        self.secrets_read.update({name: self.secrets[name] for name in scope.used})
        return text

    def require_known(self, text: str) -> None:
        problems = [
            Problem(
                f"this command needs `{name}`, which was not given", str(self.plan_file), self.line, self._how(name)
            )
            for name in unset_names(text)
        ]
        if problems:
            raise Invalid(*problems)

    def _how(self, name: str) -> str:
        if name in self.reader.missing:
            return f"It could not be read: {self.reader.missing[name]}"
        return "Set the secret's source" if name in self.secrets else f"Pass --var {name}=VALUE"

    def _missing(self, name: str, path: Path) -> Problem:
        match = None
        with suppress(OSError, ValueError):
            match = closest(path.name, (sibling.name for sibling in path.parent.iterdir()))
        hint = f"Did you mean `{Path(name).with_name(match)}`?" if match else "Paths are relative to the plan"
        return Problem(f"{name} does not exist", str(self.plan_file), self.lines.get(name, self.line), hint)
