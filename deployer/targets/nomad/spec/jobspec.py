"""A step's jobspec and variable files, read offline into one text that Nomad can parse."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deployer.contracts.context import Sources
from deployer.errors import Invalid, Problem
from deployer.messages import did_you_mean
from deployer.quoting import to_hcl
from deployer.targets.nomad.settings import NomadSettings
from deployer.targets.nomad.spec import credentials, hcl, variables
from deployer.unset import Unset

_IDENTITY = {"id": "ID", "namespace": "Namespace", "region": "Region"}


@dataclass(frozen=True)
class Jobspec:
    file: str
    folder: Path
    text: str
    job: dict[str, Any] | None = None  # when the file is JSON, and needs no parsing
    identity: Mapping[str, str | None] = field(default_factory=dict)  # None: only Nomad can work it out
    unset: tuple[Problem, ...] = ()
    has_credentials: bool = False  # among the values of its variables


def read_jobspec(settings: NomadSettings, sources: Sources) -> Jobspec:
    path = sources.path(settings.job)
    text, file = sources.read(settings.job, "square"), os.path.relpath(path)
    if isinstance(text, Unset):  # encrypted, and there is no key
        sources.require_known(text)
    if text.lstrip().startswith("{"):
        return _from_json(text, file, path.parent, settings)
    items = _outline(text, file)
    jobs = [item for item in items if item.name == "job" and item.labels]
    if len(jobs) != 1:
        raise Invalid(Problem(f'expected one `job "name" {{ ... }}` block, found {len(jobs)}', file))
    declared = variables.declared(items)
    given = _given(declared, settings, sources)
    known = {name: given.get(name) or variables.default_of(item) for name, item in declared.items()}
    unset = tuple(
        Problem(
            f"the jobspec's variable `{name}` has no value",
            file,
            text.count("\n", 0, declared[name].start) + 1,
            f"Set it under `variables`, in a var file or as NOMAD_VAR_{name}",
        )
        for name, value in known.items()
        if value is None
    )
    identity: dict[str, str | None] = {"ID": jobs[0].labels[0]}
    identity |= {
        key: _text_of(a.value or "", known) for name, key in _IDENTITY.items() if (a := jobs[0].attribute(name))
    }
    has_credentials = credentials.in_variables(known, given.keys() - settings.variables.keys())
    text = variables.with_values(text, declared, given)
    return Jobspec(file, path.parent, text, None, identity, unset, has_credentials)


def without_layout(text: str) -> list[Any]:
    """An HCL jobspec as a value that comments, layout, the order of attributes and unused variables do not change."""

    def body(items: Sequence[hcl.Item]) -> list[Any]:
        attributes = {item.name: hcl.tokens(item.value) for item in items if item.value is not None}
        return [attributes, [[item.name, item.labels, body(item.body)] for item in items if item.value is None]]

    items = hcl.outline(text)
    rest = body([item for item in items if item.name not in ("variable", "variables")])
    used = {name: item for name, item in variables.declared(items).items() if name in json.dumps(rest) or "-" in name}
    return [{name: hcl.tokens(variables.default_of(item) or "") for name, item in used.items()}, rest]


def _from_json(text: str, file: str, folder: Path, settings: NomadSettings) -> Jobspec:
    if settings.variables or settings.var_files:
        raise Invalid(f"{file} is JSON, which has no variables; name it .j2 and use the plan's instead")
    document = _json(text, file)
    job = document.get("Job", document)
    if not (isinstance(job, dict) and isinstance(job.get("ID"), str) and _all_named(job, "TaskGroups", "Tasks")):
        message = "expected a job as Nomad's API has it, with ID and TaskGroups, and a Name for each group and task"
        raise Invalid(Problem(message, file, hint="`nomad job run -output` prints that form"))
    return Jobspec(file, folder, text, job, {key: str(job[key]) for key in _IDENTITY.values() if job.get(key)})


def _all_named(holder: Mapping[str, Any], key: str, *deeper: str) -> bool:
    items = holder.get(key)
    return isinstance(items, list) and all(
        isinstance(item, dict) and isinstance(item.get("Name"), str) and (not deeper or _all_named(item, *deeper))
        for item in items
    )


def _given(declared: Mapping[str, hcl.Item], settings: NomadSettings, sources: Sources) -> dict[str, str]:
    """Each variable's value as HCL, in the CLI's order of precedence."""
    given = {
        name: variables.expression_for(item, os.environ[f"NOMAD_VAR_{name}"])
        for name, item in declared.items()
        if f"NOMAD_VAR_{name}" in os.environ
    }
    problems = []
    for file in settings.var_files:
        if isinstance(text := sources.read(file, "square"), Unset):  # encrypted, so it may set any of them
            given |= dict.fromkeys(declared, to_hcl(text))
            continue
        for name, expression, line in _var_file(text, file):
            if name in declared:
                given[name] = expression
            else:
                problems.append(_undeclared(name, declared, file, line))
    for name, value in settings.variables.items():
        if name in declared:
            given[name] = variables.expression_for(declared[name], value)
        else:
            problems.append(_undeclared(name, declared))
    if problems:
        raise Invalid(*problems)
    return given


def _var_file(text: str, file: str) -> list[tuple[str, str, int | None]]:
    if text.lstrip().startswith("{"):
        return [(name, to_hcl(value), None) for name, value in _json(text, file).items()]
    lines = [(item, text.count("\n", 0, item.start) + 1) for item in _outline(text, file)]
    if blocks := [line for item, line in lines if item.value is None]:
        raise Invalid(Problem("a variable file holds only `name = value` lines", file, blocks[0]))
    return [(item.name, item.value or "", line) for item, line in lines]


def _undeclared(name: str, declared: Mapping[str, object], file: str | None = None, line: int | None = None) -> Problem:
    return Problem(f"the jobspec declares no variable `{name}`", file, line, did_you_mean(name, declared))


def _text_of(expression: str, known: Mapping[str, str | None]) -> str | None:
    if reference := re.fullmatch(r'var\.([\w-]+)|"\$\{var\.([\w-]+)\}"', expression):
        expression = known.get(reference[1] or reference[2]) or ""
    return hcl.literal(expression)


def _outline(text: str, file: str) -> list[hcl.Item]:
    try:
        return hcl.outline(text)
    except hcl.HclError as error:
        curly = file.endswith(".j2") and re.search(r"\{\{|\{%", text.split("\n")[error.line - 1])
        hint = "A jobspec's template uses [[ ]] and [% %], unless the step says `delimiters: curly`" if curly else None
        raise Invalid(Problem(f"not valid HCL: {error}", file, error.line, hint)) from None


def _json(text: str, file: str) -> dict[str, Any]:
    try:
        document: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        message = f"not valid JSON: {getattr(error, 'msg', error)}"
        raise Invalid(Problem(message, file, getattr(error, "lineno", None))) from None
    return document
