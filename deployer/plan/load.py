"""Reading a plan file. Mistakes are collected, not raised, so that all are reported at once."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deployer.documents import read_mapping
from deployer.errors import Problem
from deployer.plan.schema import MAX_STEPS, PlanFile, Secret
from deployer.plan.sections import Sections
from deployer.plan.sources import StepSources
from deployer.plan.steps import Step, read_entry
from deployer.plan.variables import Inputs, resolve_secrets, resolve_variables
from deployer.unset import unset_names

_COMMIT = re.compile(r"\{[{%][^}]{0,500}\bcommit\b")


@dataclass(frozen=True)
class Plan:
    name: str
    options: PlanFile
    sources: StepSources
    steps: Sequence[Step]
    problems: Sequence[Problem] = field(default_factory=list)
    warnings: Sequence[str] = field(default_factory=list)


def read_plan(path: Path, inputs: Inputs) -> Plan:
    """Raises `Invalid` only when the file cannot be read at all; see `Plan.problems` for the rest."""
    problems, warnings = list[Problem](), list[str]()
    document = read_mapping(path, problems)
    sections = Sections(document, problems)
    source = {key: value for key, value in document.value.items() if value is not None}

    declared = _mapping(sections, source, "vars")
    if "commit" not in {**declared, **_mapping(sections, source, "secrets")} and _uses_commit(source, inputs):
        declared["commit"] = None
    variables = resolve_variables(document, declared, inputs, problems, warnings)
    secret_sources = {
        name: _secret(sections, name, body, variables) for name, body in _mapping(sections, source, "secrets").items()
    }
    secrets = resolve_secrets(document, secret_sources, path.parent, inputs.lenient, problems)
    for name in secrets.keys() & variables.keys():
        sections.complain(("secrets", name), f"`{name}` is both a variable and a secret")
    sources = StepSources(path, variables, secrets, lenient=inputs.lenient)

    # The name goes into records, so it may not hold a secret.
    rendered = {
        key: sections.render(value, (key,), variables if key == "name" else sources.values)
        for key, value in source.items()
        if key not in ("vars", "secrets", "steps")
    }
    steps = {"steps": source["steps"]} if "steps" in source else {}
    options = sections.validate(PlanFile, {**rendered, **steps}, ()) or PlanFile(name="plan", steps=[None])
    made = _steps(sections, source, sources)
    return Plan(options.name, options, sources, made, list(dict.fromkeys(problems)), warnings)


def _mapping(sections: Sections, source: Mapping[str, Any], key: str) -> dict[str, Any]:
    if isinstance(value := source.get(key, {}), dict):
        return dict(value)
    sections.complain((key,), f"`{key}`: expected a mapping of `key: value` lines")
    return {}


def _uses_commit(source: Mapping[str, Any], inputs: Inputs) -> bool:
    """`deployer watch` provides `commit`, so a plan need not declare it, and the other commands must accept that."""
    return "commit" in inputs.variables or (inputs.lenient and bool(_COMMIT.search(repr(source))))


def _secret(sections: Sections, name: str, body: Any, variables: Mapping[str, Any]) -> Secret | None:
    path = ("secrets", name)
    if not isinstance(body, dict):
        sections.complain(path, f"the secret `{name}` needs a source", "Write { env: NAME } or { file: PATH }")
        return None
    rendered = sections.render(body, path, variables)
    secret = sections.validate(Secret, rendered, path)
    return None if unset_names(rendered) else secret


def _steps(sections: Sections, source: Mapping[str, Any], sources: StepSources) -> list[Step]:
    entries = source.get("steps")
    steps: list[Step] = []
    names: dict[str, list[str]] = {}
    for position, entry in enumerate(entries if isinstance(entries, list) else []):
        name, made = read_entry(sections, entry, ("steps", position), sources, names)
        names[name] = [step.name for step in made]
        steps += made
        if max(len(steps), position + 1) > MAX_STEPS:
            sections.complain(("steps", position), f"the plan has more than the limit of {MAX_STEPS} steps")
            break
    return steps
