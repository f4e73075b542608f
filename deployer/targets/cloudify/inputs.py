"""Which inputs a deployment should have. The manager merges new inputs over old ones, and forgets none."""

from collections.abc import Collection, Mapping
from typing import Any

from deployer.documents import lossless_scalar, parse_yaml
from deployer.errors import Invalid, Problem
from deployer.fields import as_text
from deployer.targets.cloudify.settings import CloudifySettings
from deployer.targets.context import Sources

Declared = Mapping[str, Mapping[str, Any]]


def read_inputs(settings: CloudifySettings, sources: Sources, declared: Declared) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for name in settings.inputs_files:
        for document in parse_yaml(sources.read(name), name):
            if not isinstance(document.value, dict):
                raise Invalid(Problem("expected a mapping of inputs", name, document.line))
            given |= document.value
    given |= settings.inputs
    return {name: typed(value, declared.get(name, {}).get("type")) for name, value in given.items()}


def typed(value: Any, kind: Any) -> Any:
    """A value as the type that the blueprint declares, since `--var` and templates give text."""
    if kind in ("string", "textarea"):
        return as_text(value)
    if not isinstance(value, str):
        return value
    try:
        if kind in ("integer", "float"):
            return int(value) if kind == "integer" else float(value)
    except ValueError:
        return value  # the manager says what is wrong with it
    return lossless_scalar(value, True) if kind == "boolean" else value


def plan_inputs(
    given: Mapping[str, Any], declared: Declared, stored: Mapping[str, Any], managed: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """The inputs to send, and the names that the plan is in charge of from now on.

    An input that the plan leaves out follows the blueprint's default, unless someone else set it.
    """
    defaults = {name: spec["default"] for name, spec in declared.items() if "default" in spec and name not in given}
    following = {name: v for name, v in defaults.items() if name in managed or stored.get(name, v) == v}
    resets = {name: value for name, value in following.items() if stored.get(name, value) != value}
    return {**resets, **given}, sorted({*given, *following})


def missing(given: Mapping[str, Any], declared: Declared) -> list[str]:
    return [n for n, spec in declared.items() if n not in given and "default" not in spec and spec.get("required", 1)]
