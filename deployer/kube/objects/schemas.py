"""The schemas of custom resources: what fits one, and the union of two. Nothing here does I/O."""

from collections.abc import Iterator
from typing import Any

from deployer.kube.objects.model import Object, dig

_OPEN = "x-kubernetes-preserve-unknown-fields"
_OTHERS = "additionalProperties"
_ALWAYS_KEPT = ("apiVersion", "kind", "metadata")
_EXAMPLES = {"string": "", "integer": 0, "number": 0.5, "boolean": False}
_TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": int,
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
}


def example(schema: Any) -> Any:
    """A value with every field that the schema has. The key `*` stands for any other."""
    if dig(schema, "type") == "array":
        return [example(schema.get("items"))]
    if dig(schema, "type") != "object" and not dig(schema, _OPEN):
        return _EXAMPLES.get(dig(schema, "type"), "")
    named = {name: example(inner) for name, inner in dig(schema, "properties", default={}).items()}
    return {**named, "*": example(schema.get(_OTHERS))} if schema.get(_OPEN) or schema.get(_OTHERS) else named


def misfits(value: Any, schema: Any, path: str = "") -> Iterator[str]:
    """The fields of a value that the server would drop, or no longer accept for their type."""
    if value is None or not isinstance(schema, dict):
        return
    if not isinstance(value, _TYPES.get(schema.get("type", ""), object)):
        yield path
    elif isinstance(value, list):
        for item in value:
            yield from misfits(item, schema.get("items"), f"{path}[]")
    elif isinstance(value, dict):
        is_resource = not path or schema.get("x-kubernetes-embedded-resource")
        for name, inner in value.items():
            if inner is None or (is_resource and name in _ALWAYS_KEPT):
                continue
            below, field = dig(schema, "properties", name, default=schema.get(_OTHERS)), f"{path}.{name}".lstrip(".")
            if below:
                yield from misfits(inner, below, field)
            elif not schema.get(_OPEN):
                yield field


def without_defaults(value: Any, schema: Any) -> Any:
    """What its author gave it, as far as that can be told."""
    if isinstance(value, list):
        return [without_defaults(item, dig(schema, "items")) for item in value]
    if not isinstance(value, dict):
        return value
    own = {name: dig(schema, "properties", name) for name in value}
    return {
        name: without_defaults(inner, own[name]) for name, inner in value.items() if inner != dig(own[name], "default")
    }


def union(current: Object, earlier: Object) -> Object:
    """`current`, widened so that what fitted `earlier` fits too. Where their types differ, `current` stands."""
    if current.get("type") != earlier.get("type"):
        return current
    result = dict(current)
    if earlier.get("properties") and not current.get(_OTHERS):
        own, others = current.get("properties", {}), earlier["properties"]
        result["properties"] = others | {name: union(inner, others.get(name, inner)) for name, inner in own.items()}
    for key in ("items", _OTHERS):
        if isinstance(current.get(key), dict) and isinstance(earlier.get(key), dict):
            result[key] = union(current[key], earlier[key])
    if earlier.get(_OPEN) or (earlier.get(_OTHERS) and not current.get(_OTHERS)):
        result[_OPEN] = True
    if "enum" in current:
        result["enum"] = [*current["enum"], *(v for v in earlier.get("enum", ()) if v not in current["enum"])]
    if "required" in current:
        result["required"] = [name for name in current["required"] if name in earlier.get("required", ())]
    return result
