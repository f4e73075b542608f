"""A plan's variables, from every source in order of precedence."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from deployer import sops
from deployer.documents import (
    MAX_PLAN_BYTES,
    Document,
    KeyPath,
    is_utf8,
    lossless_scalar,
    map_leaves,
    parse_mapping,
    read_text,
)
from deployer.errors import Invalid, Problem
from deployer.messages import closest, suggest
from deployer.plan.secret_files import SecretFile
from deployer.plan.secrets import SecretReader
from deployer.unset import Unset

_SWITCHES = dict.fromkeys(("true", "yes", "on", "y", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "n", "0"), False
)
_TEMPLATE = re.compile(r"\{\{-? *(\w+)")


@dataclass(frozen=True)
class Inputs:
    """The values that come from outside the plan."""

    variables: Mapping[str, Any] = field(default_factory=dict)
    var_files: Sequence[Path] = ()
    recorded: Mapping[str, Any] = field(default_factory=dict)  # a release's own; they beat only defaults
    provided: Mapping[str, Any] = field(default_factory=dict)  # by deployer itself; need no declaration
    lenient: bool = False  # a missing value gets a stand-in, and is no mistake
    recorded_secrets: Collection[str] = ()  # what was a secret in that release has no default
    secrets: Mapping[str, Any] | None = field(default=None, repr=False)  # read already; no source is asked again
    stand_ins: bool = False  # every secret is replaced by a fixed stand-in, for a digest that no secret moves


class VarFile(NamedTuple):
    path: Path
    document: Document  # decrypted, or with stand-ins where there was no key
    encrypted: sops.Encrypted | None = None
    content: SecretFile | None = None  # None where there was no key

    def was_encrypted(self, name: str) -> bool:
        if self.encrypted is None:
            return False
        return not self.encrypted.documents or bool(sops.CIPHERTEXT.search(str(self.encrypted.documents[0].get(name))))


class Variables(NamedTuple):
    values: dict[str, Any]
    files: Sequence[VarFile]
    origins: Mapping[str, VarFile]  # for those whose value came from a var file


def _switch(value: Any, default: Any) -> Any:
    """To a template the text "no" is true, so where the plan expects a boolean it becomes one."""
    return _SWITCHES.get(str(value).strip().lower(), value) if isinstance(default, bool) else value


def _typed(value: Any, default: Any) -> Any:
    """Text from the command line is a number or a boolean only where the plan expects one."""
    if not isinstance(value, str) or isinstance(default, str):
        return value
    scalar = _switch(lossless_scalar(value, plain=True), default)
    expects_number = isinstance(default, int | float)
    return scalar if isinstance(scalar, bool) or (expects_number and scalar is not None) else value


def resolve_variables(
    plan: Document,
    declared: Mapping[str, Any],
    inputs: Inputs,
    reader: SecretReader,
    problems: list[Problem],
    warnings: list[str],
) -> Variables:
    withheld = {name: None for name in inputs.recorded_secrets if name in declared}
    values = {**declared, **inputs.recorded, **withheld}
    files: list[VarFile] = []
    origins: dict[str, VarFile] = {}
    for name, default in declared.items():
        if isinstance(default, str) and any(used in declared for used in _TEMPLATE.findall(default)):
            warnings.append(str(plan.problem(("vars", name), f"`{name}` is used as typed: values are not templates")))
    for path in inputs.var_files:
        try:
            files.append(file := _read_var_file(path, declared, reader, problems, inputs.lenient))
        except Invalid as error:
            problems += error.problems
            continue
        found = _declared_values(file, declared, problems, warnings)
        values |= found
        origins |= dict.fromkeys(found, file)
    for name, default in declared.items():
        spellings = [f"DEPLOYER_VAR_{spelling}" for spelling in (name, name.upper())]
        if given := [os.environ[key] for key in spellings if key in os.environ]:
            values[name] = _typed(given[0], default)
            origins.pop(name, None)
    for name, value in inputs.variables.items():
        if name in declared:
            values[name] = _typed(value, declared[name])
            origins.pop(name, None)
        else:
            hint = suggest(name, declared) or "Declare it under `vars`"
            problems.append(plan.problem(("vars",), f"--var {name} is not a variable of this plan", hint))
    values.update(inputs.provided)
    for name, value in values.items():
        if not name.isidentifier():
            problems.append(plan.problem(("vars", name), f"`{name}` is not a name", "Use letters, digits and _"))
        elif not is_utf8(value):
            values[name] = Unset(name)
            problems.append(plan.problem(("vars", name), f"the value given for `{name}` is not UTF-8 text"))
        elif value is None or (value == "" and declared.get(name, "") is None):
            values[name] = Unset(name)
            if not inputs.lenient:
                message = f"the variable `{name}` must be given" + (", and not empty" if value == "" else "")
                if value is None and declared.get(name) is not None:
                    message += ", since a var file leaves it empty" if name in origins else ", since it was a secret"
                problems.append(plan.problem(("vars", name), message, f"Pass --var {name}=VALUE"))
    return Variables(values, files, origins)


def _read_var_file(
    path: Path, declared: Mapping[str, Any], reader: SecretReader, problems: list[Problem], lenient: bool
) -> VarFile:
    text = read_text(path, MAX_PLAN_BYTES)
    if encrypted := sops.recognise(text, path):
        try:
            text = reader.decrypt(encrypted)
        except Invalid as error:
            if not lenient:
                problems += error.problems
            # With no structure to go by, any variable may be in it.
            values = encrypted.documents[0] if encrypted.documents else {name: Unset(name) for name in declared}
            reader.missing |= dict.fromkeys(values, error.cause)
            return VarFile(path, Document(map_leaves(values, _unset_if_encrypted), str(path), 1), encrypted)
    content = SecretFile(text, encrypted)
    if encrypted:
        content.hide(reader.masker)
    return VarFile(path, parse_mapping(text, str(path), problems), encrypted, content)


def _unset_if_encrypted(path: KeyPath, leaf: Any) -> Any:
    return Unset(str(path[0])) if sops.CIPHERTEXT.fullmatch(str(leaf)) else leaf


def _declared_values(
    var_file: VarFile, declared: Mapping[str, Any], problems: list[Problem], warnings: list[str]
) -> dict[str, Any]:
    file = var_file.document
    for name in (name for name in file.value if name not in declared):
        # Several plans may share a var file, so only a likely typing error is a mistake.
        match = closest(name, declared.keys() - file.value.keys(), cutoff=0.65)
        problem = file.problem((name,), f"`{name}` is not a variable of this plan")
        if match and abs(len(match) - len(name)) <= 1:
            problems.append(file.problem((name,), problem.message, f"Did you mean `{match}`?"))
        else:
            warnings.append(f"{problem}, and is ignored")
    if not file.value:
        warnings.append(f"{var_file.path} sets no variable")
    return {
        name: _switch(_typed(value, default), default) if isinstance(default := declared[name], int | float) else value
        for name, value in file.value.items()
        if name in declared
    }
