"""Reading a plan file. Mistakes are collected, not raised, so that all are reported at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deployer.documents import read_mapping
from deployer.errors import Problem
from deployer.plan.schema import MAX_STEPS, PlanFile
from deployer.plan.sections import Sections
from deployer.plan.sources import StepSources
from deployer.plan.steps import Step, read_entry
from deployer.plan.variables import Inputs, resolve_secrets, resolve_variables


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
    document = read_mapping(path)
    sections = Sections(document)
    problems, warnings = sections.problems, list[str]()
    source = {key: value for key, value in document.value.items() if value is not None}

    declared = _part(sections, source, "vars").vars
    variables = resolve_variables(document, declared, inputs, problems, warnings)
    secret_sources = {"secrets": sections.render(source.get("secrets", {}), ("secrets",), variables)}
    secrets = resolve_secrets(
        document, _part(sections, secret_sources, "secrets").secrets, path.parent, inputs.lenient, problems
    )
    for name in secrets.keys() & variables.keys():
        sections.complain(("secrets", name), f"`{name}` is both a variable and a secret")
    sources = StepSources(path, variables, secrets)

    # The name goes into records, so it may not hold a secret.
    rendered = {
        key: sections.render(value, (key,), variables if key == "name" else sources.values)
        for key, value in source.items()
        if key not in ("vars", "secrets", "steps")
    }
    steps = {"steps": source["steps"]} if "steps" in source else {}
    options = sections.validate(PlanFile, {**rendered, **steps}, ()) or PlanFile(name="plan", steps=[None])
    return Plan(options.name, options, sources, _steps(sections, source, sources), problems, warnings)


def _part(sections: Sections, source: Mapping[str, Any], key: str) -> PlanFile:
    """Validate one key that the others depend on."""
    blank: dict[str, Any] = {"name": "plan", "steps": [None]}
    return sections.validate(PlanFile, {**blank, key: source.get(key, {})}, ()) or PlanFile(**blank)


def _steps(sections: Sections, source: Mapping[str, Any], sources: StepSources) -> list[Step]:
    entries = source.get("steps")
    steps: list[Step] = []
    names: dict[str, list[str]] = {}
    for position, entry in enumerate(entries if isinstance(entries, list) else []):
        name, made = read_entry(sections, entry, ("steps", position), sources, names)
        names[name] = [step.name for step in made]
        steps += made
        if len(steps) > MAX_STEPS:
            sections.complain(("steps", position), f"the plan has more than the limit of {MAX_STEPS} steps")
            break
    return steps
