"""Which inputs a deployment should have. The manager merges new inputs over old ones, and forgets none."""

from collections.abc import Collection, Mapping
from typing import Any

from deployer.contracts.context import Sources
from deployer.documents import lossless_scalar, parse_yaml
from deployer.errors import Invalid, Problem
from deployer.fields import as_text
from deployer.targets.cloudify.settings import CloudifySettings

Declared = Mapping[str, Mapping[str, Any]]
_TEXTS = ("string", "textarea")
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


def read_inputs(settings: CloudifySettings, sources: Sources, declared: Declared) -> dict[str, Any]:
    given: dict[str, Any] = {}
    kinds = {name: _kind(spec) for name, spec in declared.items()}
    for name in settings.inputs_files:
        text = sources.read(name)
        for document, as_typed in zip(parse_yaml(text, name, _scalar), parse_yaml(text, name), strict=True):
            if not isinstance(document.value, dict):
                raise Invalid(Problem("expected a mapping of inputs", name, document.line))
            given |= document.value | {key: v for key, v in as_typed.value.items() if kinds.get(key) in _TEXTS}
    given |= settings.inputs
    return {name: typed(value, kinds.get(name)) for name, value in given.items()}


def _kind(spec: Mapping[str, Any]) -> Any:
    return spec.get("type") or ("boolean" if isinstance(spec.get("default"), bool) else None)


def _scalar(text: str, plain: bool, tag: str | None) -> Any:
    """To `cfy`, `no` is false, and to a script the text "no" would be true."""
    return (
        _SWITCHES[text.lower()]
        if plain and not tag and text.lower() in _SWITCHES
        else lossless_scalar(text, plain, tag)
    )


def typed(value: Any, kind: Any) -> Any:
    """A value as the type that the blueprint declares, since `--var` and templates give text."""
    if kind in _TEXTS:
        return as_text(value)
    if not isinstance(value, str):
        return value
    try:
        if kind in ("integer", "float"):
            return int(value) if kind == "integer" else float(value)
    except ValueError:
        return value  # the manager says what is wrong with it
    return _scalar(value, True, None) if kind == "boolean" else value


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
