"""A plan's variables and secrets, from every source in order of precedence."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deployer.documents import Document, lossless_scalar, read_mapping, read_text
from deployer.errors import Invalid, Problem
from deployer.plan.schema import Secret
from deployer.plan.suggest import closest, suggest
from deployer.unset import Unset

_SWITCHES = dict.fromkeys(("true", "yes", "on", "y", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "n", "0"), False
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_TEMPLATE = re.compile(r"\{\{-? *(\w+)")


@dataclass(frozen=True)
class Inputs:
    """The values that come from outside the plan."""

    variables: Mapping[str, Any] = field(default_factory=dict)
    var_files: Sequence[Path] = ()
    recorded: Mapping[str, Any] = field(default_factory=dict)  # a release's own; they beat only defaults
    provided: Mapping[str, Any] = field(default_factory=dict)  # by deployer itself; need no declaration
    lenient: bool = False  # a missing value gets a stand-in, and is no mistake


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


def _is_utf8(value: Any) -> bool:
    """Python passes other bytes in arguments and the environment on as lone surrogates."""
    return not isinstance(value, str) or not _SURROGATE.search(value)


def resolve_variables(
    plan: Document, declared: Mapping[str, Any], inputs: Inputs, problems: list[Problem], warnings: list[str]
) -> dict[str, Any]:
    values = {**declared, **inputs.recorded}
    for name, default in declared.items():
        if isinstance(default, str) and any(used in declared for used in _TEMPLATE.findall(default)):
            warnings.append(str(plan.problem(("vars", name), f"`{name}` is used as typed: values are not templates")))
    for path in inputs.var_files:
        try:
            values.update(_read_var_file(path, declared, problems, warnings))
        except Invalid as error:
            problems += error.problems
    for name, default in declared.items():
        spellings = [f"DEPLOYER_VAR_{spelling}" for spelling in (name, name.upper())]
        if given := [os.environ[key] for key in spellings if key in os.environ]:
            values[name] = _typed(given[0], default)
    for name, value in inputs.variables.items():
        if name in declared:
            values[name] = _typed(value, declared[name])
        else:
            hint = suggest(name, declared) or "Declare it under `vars`"
            problems.append(plan.problem(("vars",), f"--var {name} is not a variable of this plan", hint))
    values.update(inputs.provided)
    for name, value in values.items():
        if not name.isidentifier():
            problems.append(plan.problem(("vars", name), f"`{name}` is not a name", "Use letters, digits and _"))
        elif not _is_utf8(value):
            values[name] = Unset(name)
            problems.append(plan.problem(("vars", name), f"the value given for `{name}` is not UTF-8 text"))
        elif value is None or (value == "" and declared.get(name, "") is None):
            values[name] = Unset(name)
            if not inputs.lenient:
                message = f"the variable `{name}` must be given" + (", and not empty" if value == "" else "")
                message += ", since a var file leaves it empty" * (value is None and declared.get(name) is not None)
                problems.append(plan.problem(("vars", name), message, f"Pass --var {name}=VALUE"))
    return values


def _read_var_file(
    path: Path, declared: Mapping[str, Any], problems: list[Problem], warnings: list[str]
) -> dict[str, Any]:
    file = read_mapping(path, problems)
    for name in (name for name in file.value if name not in declared):
        # Several plans may share a var file, so only a likely typing error is a mistake.
        match = closest(name, declared.keys() - file.value.keys(), cutoff=0.65)
        problem = file.problem((name,), f"`{name}` is not a variable of this plan")
        if match and abs(len(match) - len(name)) <= 1:
            problems.append(file.problem((name,), problem.message, f"Did you mean `{match}`?"))
        else:
            warnings.append(f"{problem}, and is ignored")
    if not file.value:
        warnings.append(f"{path} sets no variable")
    return {
        name: _switch(_typed(value, default), default) if isinstance(default := declared[name], int | float) else value
        for name, value in file.value.items()
        if name in declared
    }


def resolve_secrets(
    plan: Document, declared: Mapping[str, Secret | None], base: Path, lenient: bool, problems: list[Problem]
) -> dict[str, str]:
    """A source of None could not be read from the plan, which has been reported."""
    values: dict[str, str] = {}
    for name, source in declared.items():
        if not name.isidentifier():
            problems.append(plan.problem(("secrets", name), f"`{name}` is not a name", "Use letters, digits and _"))
        if source is None:
            values[name] = Unset(name)
            continue
        trouble = f"{f'${source.env}' if source.env else source.file} is empty or not set"
        try:
            if source.file:
                value = read_text(base / os.path.expanduser(source.file)).removesuffix("\n")  # noqa: PTH111
            else:
                value = os.environ.get(source.env or "", "")
        except Invalid as error:
            value, trouble = "", error.cause
        if not _is_utf8(value):
            value, trouble = "", f"${source.env} is not UTF-8 text"
        values[name] = value or Unset(name)
        if not value and not lenient:
            problems.append(plan.problem(("secrets", name), f"the secret `{name}` has no value: {trouble}"))
    return values
