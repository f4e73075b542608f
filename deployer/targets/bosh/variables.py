"""Filling `((variables))`. Those without a value stay as they are, for the director's config server."""

import re
from collections.abc import Mapping
from typing import Any

from deployer.documents import leaves
from deployer.errors import Invalid

PLACEHOLDER = re.compile(r"\(\(!?([-/.\w]+)\)\)")
_UNKNOWN = object()
_NEVER_FILLED = ("properties", "env")  # in the manifest that the director stores


def interpolate(node: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(node, dict):
        return {_in_text(key, values): interpolate(item, values) for key, item in node.items()}
    if isinstance(node, list):
        return [interpolate(item, values) for item in node]
    if not isinstance(node, str):
        return node
    if whole := PLACEHOLDER.fullmatch(node):
        value = _look_up(whole[1], values)
        return node if value is _UNKNOWN else interpolate(value, {})  # a copy
    return _in_text(node, values)


def is_filled_from(node: Any, template: Any) -> bool:
    """Whether `node` is `template` with some values for its variables."""
    if isinstance(template, dict) and isinstance(node, dict):
        return node.keys() == template.keys() and all(
            node[key] == item if key in _NEVER_FILLED else is_filled_from(node[key], item)
            for key, item in template.items()
        )
    if isinstance(template, list) and isinstance(node, list):
        return len(node) == len(template) and all(map(is_filled_from, node, template))
    if isinstance(template, str) and "((" in template:
        pattern = ".*".join(map(re.escape, PLACEHOLDER.split(template)[::2]))
        return bool(re.fullmatch(pattern, str(node), re.DOTALL))
    return bool(node == template)


def unresolved(node: Any) -> list[str]:
    return sorted({name for _, value in leaves(node) for name in PLACEHOLDER.findall(str(value))})


def _in_text(text: str, values: Mapping[str, Any]) -> str:
    def fill(found: re.Match[str]) -> str:
        value = _look_up(found[1], values)
        if value is _UNKNOWN:
            return found[0]
        if isinstance(value, bool) or not isinstance(value, str | int):
            raise Invalid(f"{found[0]} is part of a longer text, so its value must be text or a whole number")
        return str(value)

    return PLACEHOLDER.sub(fill, text)


def _look_up(name: str, values: Mapping[str, Any]) -> Any:
    first, *keys = [name] if name in values else name.split(".")
    value = values.get(first, _UNKNOWN)
    for key in () if value is _UNKNOWN else keys:
        if not isinstance(value, dict) or key not in value:
            raise Invalid(f"(({name})): the variable `{first}` has no key `{key}`")
        value = value[key]
    return value
