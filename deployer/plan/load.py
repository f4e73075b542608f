"""Reading a plan file. Mistakes are collected, not raised, so that all are reported at once."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from deployer.documents import map_leaves, read_mapping
from deployer.errors import Problem
from deployer.fields import one_or_many
from deployer.messages import did_you_mean
from deployer.plan.schema import MAX_STEPS, PlanFile, Secret
from deployer.plan.scope import Scope
from deployer.plan.secret_files import fixed_stand_in
from deployer.plan.secrets import SecretReader, resolve_secrets
from deployer.plan.sections import Sections
from deployer.plan.sources import FROM_POLLER, StepSources, is_marked
from deployer.plan.steps import Step, read_entry
from deployer.plan.variables import Inputs, Variables, resolve_variables
from deployer.unset import Unset, unset_names


@dataclass(frozen=True)
class Plan:
    name: str
    options: PlanFile
    sources: StepSources
    steps: Sequence[Step]
    problems: Sequence[Problem] = field(default_factory=list)
    warnings: Sequence[str] = field(default_factory=list)


def read_plan(path: Path, inputs: Inputs, reader: SecretReader | None = None) -> Plan:
    """Raises `Invalid` only when the file cannot be read at all; see `Plan.problems` for the rest.

    The reader's masker learns each secret, and what templates make of it, here and when a step reads its files.
    """
    problems, warnings = list[Problem](), list[str]()
    document = read_mapping(path, problems)
    sections = Sections(document, problems)
    source = {key: value for key, value in document.value.items() if value is not None}
    sources = _sources(sections, source, path, inputs, reader or SecretReader(), warnings)
    scope = sources.scope()
    rendered = {
        key: (sections.render_name if key == "name" else sections.render)(value, (key,), scope)
        for key, value in source.items()
        if key not in ("vars", "secrets", "secret_files", "steps")
    }
    steps = {"steps": source["steps"]} if "steps" in source else {}
    options = sections.validate(PlanFile, {**rendered, **steps}, ()) or PlanFile(name="plan", steps=[None])
    made = _steps(sections, source, sources)
    return Plan(options.name, options, sources, made, list(dict.fromkeys(problems)), warnings)


def _sources(
    sections: Sections, source: Mapping[str, Any], path: Path, inputs: Inputs, reader: SecretReader, warnings: list[str]
) -> StepSources:
    """The plan's variables and secrets."""
    declared, written = _mapping(sections, source, "vars"), _mapping(sections, source, "secrets")
    declared |= {name: None for name in _pollers_variables(source, inputs) if name not in {**declared, **written}}
    found = resolve_variables(sections.document, declared, inputs, reader, sections.problems, warnings)
    patterns = _secret_files(sections, source.get("secret_files", []), found, path.parent, inputs.lenient)
    marked = [file for file in found.files if is_marked(file.path, patterns, path.parent)]
    for file in marked:
        if file.content:
            file.content.hide(reader.masker)
    from_files = {
        name: found.values[name] for name, file in found.origins.items() if file in marked or file.was_encrypted(name)
    }
    variables = {name: value for name, value in found.values.items() if name not in from_files}
    scope = Scope(variables, from_files, reader.masker)
    origins = {name: _secret(sections, name, body, scope) for name, body in written.items()}
    if inputs.secrets is None:
        problems = [] if inputs.lenient else sections.problems
        secrets = resolve_secrets(sections.document, origins, path.parent, reader, problems)
    else:
        secrets = {name: inputs.secrets[name] for name in origins}
    for name in secrets.keys() & found.values.keys():
        sections.add_problem(("secrets", name), f"`{name}` is both a variable and a secret")
    if inputs.stand_ins:
        secrets = {name: Unset(name) for name in secrets}
        from_files = map_leaves(from_files, lambda _, v: fixed_stand_in(v) if reader.masker.is_secret(v) else v)
    return StepSources(
        path,
        variables,
        {**from_files, **secrets},
        lenient=inputs.lenient,
        stand_ins=inputs.stand_ins,
        secret_files=patterns,
        protected=frozenset([*from_files, *(name for name, origin in origins.items() if origin and origin.command)]),
        reader=reader,
    )


def _secret_files(sections: Sections, written: Any, found: Variables, base: Path, lenient: bool) -> list[str]:
    path = ("secret_files",)
    patterns = one_or_many(sections.render(written, path, Scope(found.values), keep_type=True))
    if not all(isinstance(pattern, str) and PurePath(pattern).parts and "\0" not in pattern for pattern in patterns):
        sections.add_problem(path, "`secret_files`: expected a list of file names")
        return []
    # A file may be absent on some machines, but a misspelt name would leave its values in the open.
    for pattern in () if lenient else patterns:
        nearby = [*(file.path for file in found.files), *map(Path, glob.glob(f"{(base / pattern).parent}/*"))]  # noqa: PTH207
        if not any(is_marked(file, [pattern], base) for file in nearby):
            unmarked = [file.name for file in nearby if not is_marked(file, patterns, base)]
            if hint := did_you_mean(PurePath(pattern).name, unmarked, cutoff=0.9):
                sections.add_problem(path, f"the secret file {pattern} does not exist", hint)
    return list(patterns)


def _mapping(sections: Sections, source: Mapping[str, Any], key: str) -> dict[str, Any]:
    if isinstance(value := source.get(key, {}), dict):
        return dict(value)
    sections.add_problem((key,), f"`{key}`: expected a mapping of `key: value` lines")
    return {}


def _pollers_variables(source: Mapping[str, Any], inputs: Inputs) -> list[str]:
    """`deployer watch` provides these, so a plan need not declare them, and the other commands must accept that."""
    used = [name for name in FROM_POLLER if re.search(rf"\{{[{{%][^}}]{{0,500}}(?<![.\w]){name}\b", repr(source))]
    accepted = [name for name in used if inputs.lenient or name in inputs.variables]
    return [*accepted, "commit"] if "commit" in inputs.variables else accepted


def _secret(sections: Sections, name: str, body: Any, scope: Scope) -> Secret | None:
    path = ("secrets", name)
    if not name.isidentifier():
        sections.add_problem(path, f"`{name}` is not a name", "Use letters, digits and _")
    if not isinstance(body, dict):
        hint = "Write { env: NAME }, { file: PATH } or { command: [PROGRAM, ARGUMENT] }"
        sections.add_problem(path, f"the secret `{name}` needs a source", hint)
        return None
    own = replace(scope, used=set())
    rendered = sections.render(body, path, own)
    if own.used and "command" in body:
        sections.add_problem(path, f"`{min(own.used)}` is a secret, and other users can read a command's arguments")
        return None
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
            sections.add_problem(("steps", position), f"the plan has more than the limit of {MAX_STEPS} steps")
            break
    return steps
