"""One entry of a plan's `steps`, read into the steps that it stands for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from deployer.checks.base import Check
from deployer.contracts.protocols import Canaries, Recreates
from deployer.contracts.values import Finding, digest
from deployer.documents import Document, KeyPath
from deployer.errors import Invalid
from deployer.fields import Settings
from deployer.messages import closest, suggest
from deployer.plan.arguments import secrets_in_arguments
from deployer.plan.entries import items_of, labelled, with_secret_item
from deployer.plan.schema import StepOptions
from deployer.plan.scope import Scope
from deployer.plan.sections import Sections
from deployer.plan.sources import StepSources
from deployer.quoting import to_json
from deployer.targets.registry import target_names, target_type
from deployer.unset import Unset, unset_names

# The keys with which a target logs in. They are no part of what is deployed.
_LOGIN_KEYS = ("password", "token", "client_secret", "guard_code")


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
    written: str = ""  # a digest of the target's section before rendering, by which a renamed step is known
    secret_names: frozenset[str] = frozenset()  # of those that the target's section deploys
    findings: Sequence[Finding] = ()  # what the plan alone shows, for preflight to enforce

    @property
    def secrets_used(self) -> dict[str, str]:
        """The secrets in what the step deploys, by name. Those in its files count once the target has rendered."""
        used = {**{name: self.sources.secrets[name] for name in self.secret_names}, **self.sources.secrets_read}
        known = {name: value for name, value in sorted(used.items()) if not unset_names(value)}
        return {name: value if isinstance(value, str) else to_json(value) for name, value in known.items()}

    def checks_from(self, source: Sequence[Any], variables: Mapping[str, Any]) -> list[Check]:
        """An earlier release's checks, with its variables and today's secrets."""
        sections = Sections(Document(source, "the recorded checks", 0))
        scope = replace(self.sources.scope(), variables={**self.sources.variables, **variables})
        checks = [sections.check(check, (), scope) for check in source]
        self.sources.require_known(repr(sections.render(list(source), (), scope)))
        if sections.problems:
            raise Invalid(*sections.problems)
        return [check for check in checks if check]


def read_entry(
    sections: Sections, source: Any, path: KeyPath, sources: StepSources, earlier: Mapping[str, Sequence[str]]
) -> tuple[str, list[Step]]:
    """The entry's name and steps. `earlier` gives the step names of each entry above it."""
    if not isinstance(source, dict):
        sections.add_problem(path, "a step is a mapping with one target key", _list_targets())
        return "", []
    kind = _target_key(sections, source, path)
    written = {key: value for key, value in source.items() if key in StepOptions.model_fields}
    # A section whose lines are all commented out is as good as absent.
    written = {key: value for key, value in written.items() if value is not None or key not in ("checks", "wait")}
    written_checks = written["checks"] if isinstance(written.get("checks"), list) else []
    scopes = {key: sources.scope() for key in written}
    rendered = {
        key: sections.render_name(value, (*path, key), scopes[key])
        if key == "name"
        else sections.render(value, (*path, key), scopes[key], key != "wait")
        for key, value in written.items()
        if key != "checks"
    }
    rendered["checks"] = (
        [c for c in written_checks if isinstance(c, dict)] if written_checks else written.get("checks", [])
    )
    if not sections.problems:
        entries = rendered.get("for_each")
        labels = [label for label, _ in labelled(entries)] if isinstance(entries, list | dict) else entries
        sources.require_known(repr([rendered.get("name"), labels]))
    options = sections.validate(StepOptions, rendered, path) or StepOptions()
    name = options.name or kind or ""
    if name in earlier and name:
        sections.add_problem((*path, "name"), f"two steps are named `{name}`", "Give each its own `name`")
    if kind is None:
        scope = replace(sources.scope(), variables={**sources.variables, "item": Unset("item")})
        for position, check in enumerate(written_checks):
            sections.check(check, (*path, "checks", position), scope)
        return name, []
    _check_abilities(sections, kind, options, path)
    needs = _needs(sections, options, path, earlier)
    sources = replace(sources, delimiters=options.delimiters, line=sections.document.lines.get(path))
    steps = []
    for label, item in items_of(sections, options, path):
        own = replace(sources, variables={**sources.variables, **item}, lines=sections.lines, secrets_read={})
        if item and (used_by_entries := scopes["for_each"].used):
            public = repr([written["for_each"], sources.variables])
            own = with_secret_item(sections, own, label, public, path, used_by_entries)
        body, used = _render_target(sections, source[kind], (*path, kind), own)
        settings = sections.validate(target_type(kind).settings_type, body, (*path, kind))
        check_scope = own.scope()
        checks = list(_checks(sections, kind, written_checks, path, check_scope))
        if settings is not None:
            parts = [(getattr(settings, key, None), names) for key, names in used.items()]
            step = replace(
                Step(name + label, name, kind, settings, options, own, checks, needs),
                written=digest([kind, source[kind], label]),
                secret_names=frozenset(n for key, names in used.items() if key not in _LOGIN_KEYS for n in names),
                findings=secrets_in_arguments([*parts, (checks, check_scope.used)], own),
            )
            steps.append(step)
        elif not sections.problems:
            own.require_known(repr(body))
    return name, list(_in_waves(steps, options))


def _render_target(
    sections: Sections, section: Any, path: KeyPath, sources: StepSources
) -> tuple[Any, dict[str, frozenset[str]]]:
    """The target's section, and the secrets that each of its keys used."""
    if not isinstance(section, dict):
        return sections.render(section, path, sources.scope()), {}
    scopes = {key: sources.scope() for key in section}
    body = {key: sections.render(value, (*path, key), scopes[key], True) for key, value in section.items()}
    return body, {key: frozenset(scope.used) for key, scope in scopes.items() if scope.used}


def _list_targets() -> str:
    return f"The targets are: {', '.join(target_names())}"


def _target_key(sections: Sections, source: Mapping[str, Any], path: KeyPath) -> str | None:
    kinds = [key for key in source if key in target_names()]
    known = [*StepOptions.model_fields, *target_names()]
    unknown = [key for key in source if key not in known]
    for key in unknown:
        misplaced = len(kinds) == 1 and key in target_type(kinds[0]).settings_type.model_fields
        hint = f"Indent it under `{kinds[0]}`" if misplaced else suggest(key, known)
        sections.add_problem((*path, key), f"unknown key `{key}`", hint)
    if len(kinds) > 1:
        sections.add_problem((*path, kinds[1]), f"a step has one target, not {' and '.join(kinds)}", "Split it")
    elif not kinds and not any(closest(key, target_names()) for key in unknown):
        sections.add_problem(path, "this step has no target key", _list_targets())
    return kinds[0] if len(kinds) == 1 else None


def _check_abilities(sections: Sections, kind: str, options: StepOptions, path: KeyPath) -> None:
    target = target_type(kind)
    if options.promote == "manual" and not issubclass(target, Canaries):
        sections.add_problem((*path, "promote"), f"the {kind} target has no canaries to promote")
    if "recreate" in options.on_failure and not (issubclass(target, Recreates) or target.repairs_itself):
        sections.add_problem((*path, "on_failure"), f"the {kind} target cannot recreate instances")


def _needs(
    sections: Sections, options: StepOptions, path: KeyPath, earlier: Mapping[str, Sequence[str]]
) -> frozenset[str]:
    entries = list(earlier) if options.needs is None else options.needs
    for entry in entries:
        if entry not in earlier:
            sections.add_problem((*path, "needs"), f"`{entry}` is not an earlier step", suggest(entry, earlier))
    return frozenset(name for entry in entries for name in earlier.get(entry, ()))


def _checks(sections: Sections, kind: str, written: Sequence[Any], path: KeyPath, scope: Scope) -> Iterator[Check]:
    for position, source in enumerate(written):
        if check := sections.check(source, (*path, "checks", position), scope):
            if why := check.unsupported_by(target_type(kind)):
                sections.add_problem((*path, "checks", position), why)
            yield check


def _in_waves(steps: Sequence[Step], options: StepOptions) -> Iterator[Step]:
    start = 0
    for end in options.wave_ends(len(steps)):
        before = {step.name for step in steps[:start]}
        bake = options.bake if end < len(steps) else 0.0
        yield from (replace(step, needs=step.needs | before, bake=bake) for step in steps[start:end])
        start = end
