"""One entry of a plan's `steps`, read into the steps that it stands for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from deployer.checks.base import Check
from deployer.contracts.protocols import Canaries, Recreates
from deployer.documents import Document, KeyPath
from deployer.errors import Invalid
from deployer.fields import Settings, as_text
from deployer.plan.schema import MAX_STEPS, StepOptions
from deployer.plan.sections import Sections
from deployer.plan.sources import StepSources
from deployer.plan.suggest import closest, suggest
from deployer.targets.registry import target_names, target_type
from deployer.unset import Unset, unset_names


@dataclass(frozen=True)
class Step:
    name: str
    entry: str  # the name in the plan; steps made by `for_each` share it
    kind: str
    settings: Settings
    options: StepOptions
    sources: StepSources
    checks: Sequence[Check] = ()
    needs: frozenset[str] = frozenset()
    bake: float = 0.0

    def checks_from(self, source: Sequence[Any], variables: Mapping[str, Any]) -> list[Check]:
        """An earlier release's checks, with its variables and today's secrets."""
        sections = Sections(Document(source, "the recorded checks", 0))
        values = {**self.sources.variables, **variables, **self.sources.secrets}
        checks = [sections.check(check, (), values) for check in source]
        self.sources.require_known(repr(sections.render(list(source), (), values)))
        if sections.problems:
            raise Invalid(*sections.problems)
        return [check for check in checks if check]


def read_entry(
    sections: Sections, source: Any, path: KeyPath, sources: StepSources, earlier: Mapping[str, Sequence[str]]
) -> tuple[str, list[Step]]:
    """The entry's name and steps. `earlier` gives the step names of each entry above it."""
    if not isinstance(source, dict):
        sections.complain(path, "a step is a mapping with one target key", _list_targets())
        return "", []
    kind = _target_key(sections, source, path)
    written = {key: value for key, value in source.items() if key in StepOptions.model_fields}
    # A section whose lines are all commented out is as good as absent.
    written = {key: value for key, value in written.items() if value is not None or key not in ("checks", "wait")}
    written_checks = written["checks"] if isinstance(written.get("checks"), list) else []
    rendered = {
        # The name goes into records, so it may not hold a secret.
        key: sections.render(value, (*path, key), sources.variables if key == "name" else sources.values, key != "wait")
        for key, value in written.items()
        if key != "checks"
    }
    rendered["checks"] = (
        [c for c in written_checks if isinstance(c, dict)] if written_checks else written.get("checks", [])
    )
    if unset_names([rendered.get("name"), rendered.get("for_each")]) and not sections.problems:
        sources.require_known(repr([rendered.get("name"), rendered.get("for_each")]))
    options = sections.validate(StepOptions, rendered, path) or StepOptions()
    name = options.name or kind or ""
    if name in earlier and name:
        sections.complain((*path, "name"), f"two steps are named `{name}`", "Give each its own `name`")
    if kind is None:
        for position, check in enumerate(written_checks):
            sections.check(check, (*path, "checks", position), {**sources.values, "item": Unset("item")})
        return name, []
    _check_abilities(sections, kind, options, path)
    needs = _needs(sections, options, path, earlier)
    sources = replace(sources, delimiters=options.delimiters, line=sections.document.lines.get(path))
    steps = []
    for label, item in _items(sections, options, path):
        own = replace(sources, variables={**sources.variables, **item}, lines=sections.lines)
        body = sections.render(source[kind], (*path, kind), own.values)
        settings = sections.validate(target_type(kind).settings_type, body, (*path, kind))
        checks = list(_checks(sections, kind, written_checks, path, own.values))
        if settings is not None:
            steps.append(Step(name + label, name, kind, settings, options, own, checks, needs))
        elif not sections.problems:
            own.require_known(repr(body))
    return name, list(_in_waves(steps, options))


def _list_targets() -> str:
    return f"The targets are: {', '.join(target_names())}"


def _target_key(sections: Sections, source: Mapping[str, Any], path: KeyPath) -> str | None:
    kinds = [key for key in source if key in target_names()]
    known = [*StepOptions.model_fields, *target_names()]
    unknown = [key for key in source if key not in known]
    for key in unknown:
        misplaced = len(kinds) == 1 and key in target_type(kinds[0]).settings_type.model_fields
        hint = f"Indent it under `{kinds[0]}`" if misplaced else suggest(key, known)
        sections.complain((*path, key), f"unknown key `{key}`", hint)
    if len(kinds) > 1:
        sections.complain((*path, kinds[1]), f"a step has one target, not {' and '.join(kinds)}", "Split it")
    elif not kinds and not any(closest(key, target_names()) for key in unknown):
        sections.complain(path, "this step has no target key", _list_targets())
    return kinds[0] if len(kinds) == 1 else None


def _check_abilities(sections: Sections, kind: str, options: StepOptions, path: KeyPath) -> None:
    target = target_type(kind)
    if options.promote == "manual" and not issubclass(target, Canaries):
        sections.complain((*path, "promote"), f"the {kind} target has no canaries to promote")
    if "recreate" in options.on_failure and not (issubclass(target, Recreates) or target.repairs_itself):
        sections.complain((*path, "on_failure"), f"the {kind} target cannot recreate instances")


def _needs(
    sections: Sections, options: StepOptions, path: KeyPath, earlier: Mapping[str, Sequence[str]]
) -> frozenset[str]:
    entries = list(earlier) if options.needs is None else options.needs
    for entry in entries:
        if entry not in earlier:
            sections.complain((*path, "needs"), f"`{entry}` is not an earlier step", suggest(entry, earlier))
    return frozenset(name for entry in entries for name in earlier.get(entry, ()))


def _items(sections: Sections, options: StepOptions, path: KeyPath) -> list[tuple[str, dict[str, Any]]]:
    """For each step to make, the suffix of its name and the variables that it adds."""
    entries = options.for_each
    if entries is None:
        return [("", {})]
    if isinstance(entries, dict):
        named = [(key, {"name": key, **v} if isinstance(v, dict) else v) for key, v in entries.items()]
    else:
        named = [(as_text(v.get("name") if isinstance(v, dict) else v), v) for v in entries]
    labels = [label for label, _ in named]
    if not 0 < len(labels) <= MAX_STEPS:
        sections.complain((*path, "for_each"), f"`for_each` needs from 1 to {MAX_STEPS} entries")
    elif not all(isinstance(label, str) and label.isprintable() for label in labels) or len(set(labels)) < len(labels):
        sections.complain((*path, "for_each"), "each entry must be unique text, or a mapping with a unique `name`")
    else:
        return [(f"[{label}]", {"item": value}) for label, value in named]
    return []


def _checks(
    sections: Sections, kind: str, written: Sequence[Any], path: KeyPath, values: Mapping[str, Any]
) -> Iterator[Check]:
    for position, source in enumerate(written):
        if check := sections.check(source, (*path, "checks", position), values):
            if why := check.unsupported_by(target_type(kind)):
                sections.complain((*path, "checks", position), why)
            yield check


def _in_waves(steps: Sequence[Step], options: StepOptions) -> Iterator[Step]:
    start = 0
    for end in options.wave_ends(len(steps)):
        before = {step.name for step in steps[:start]}
        bake = options.bake if end < len(steps) else 0.0
        yield from (replace(step, needs=step.needs | before, bake=bake) for step in steps[start:end])
        start = end
