"""Sets of fields as `metadata.managedFields` has them, and an object compared by them. Nothing here does I/O.

A set is a tree. Its keys are `f:NAME` for a field, and `k:{...}` for the item of a list that has those values.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

from deployer.kube.objects.model import Object, dig, entries

Path = tuple[str, ...]
# Their entries have nothing to do with each other, so each stays or goes alone.
_COLLECTIONS = ("f:metadata", "f:spec", "f:labels", "f:annotations", "f:data", "f:binaryData")


def managers_of(live: Object) -> list[Object]:
    return entries(live, "metadata", "managedFields")


def fields_of(managers: Iterable[Object]) -> Object:
    return reduce(union, (entry.get("fieldsV1", {}) for entry in managers), {})


def union(one: Object, other: Object) -> Object:
    return {key: union(one.get(key, {}), other.get(key, {})) for key in {**one, **other}}


def has(fields: Object, path: Path) -> bool:
    return dig(fields, *path) is not None


def including(fields: Object, path: Path, below: Object | None = None) -> Object:
    return union(fields, reduce(lambda inner, key: {key: inner}, reversed(path), below or {}))


def excluding(fields: Object, path: Path) -> Object:
    if not has(fields, path):
        return fields
    rest = excluding(fields[path[0]], path[1:]) if path[1:] else {}
    others = {key: inner for key, inner in fields.items() if key != path[0]}
    return {**others, path[0]: rest} if rest else others  # an empty branch would mean the field as a whole


def names(path: Path) -> Path:
    """The names of its fields, without the items of lists."""
    return tuple(key[2:] for key in path if key.startswith("f:"))


def describe(path: Path) -> str:
    """Such as `spec.containers[main].image`."""
    items = (key if key.startswith("f:") else f"[{next(iter(json.loads(key[2:]).values()))}]" for key in path)
    return "".join(f".{key[2:]}" if key.startswith("f:") else key for key in items).removeprefix(".")


class Extra(NamedTuple):
    """A field or an item that the live object has, and the manifest lacks."""

    path: Path
    value: Any
    added: list[Any]  # what the manifest has beside it, and the live object lacks


def extras(manifest: Object, live: Object) -> Iterator[Extra]:
    return _extras(manifest, live, fields_of(managers_of(live)), ())


def _extras(wanted: Any, live: Any, known: Object, path: Path) -> Iterator[Extra]:
    children = _children(wanted, live, known)
    added = [new for new, old in children.values() if old is None]
    for key, (new, old) in children.items():
        inner = known.get(key, {})
        if old is not None and (new is not None or key in _COLLECTIONS or _is_keyed(inner)):
            yield from _extras(new, old, inner, (*path, key))
        elif old is not None:
            yield Extra((*path, key), old, added)


def merged(manifest: Object, live: Object, dropped: Collection[Path]) -> Object:
    """The live object with the manifest's values, and without those fields."""

    def merge(wanted: Any, present: Any, known: Object | None, path: Path) -> Any:
        children = _children(wanted, present, known or {})
        if not children or (known == {} and wanted):  # it is managed as one value
            return present if wanted is None else wanted
        kept = {
            key: merge(new, old, dig(known, key), (*path, key))
            for key, (new, old) in children.items()
            if (*path, key) not in dropped
        }
        return list(kept.values()) if isinstance(present, list) else {key[2:]: value for key, value in kept.items()}

    return dict(merge(manifest, live, fields_of(managers_of(live)), ()))


def _is_keyed(fields: Object) -> bool:
    return any(key.startswith("k:") for key in fields)


def _children(wanted: Any, live: Any, known: Object) -> dict[str, tuple[Any, Any]]:
    """The wanted and the live value at each key of a mapping, or of a list whose items have keys."""
    if isinstance(live, dict) and isinstance(wanted, dict | None):
        return {f"f:{name}": (dig(wanted, name), live.get(name)) for name in {**live, **(wanted or {})}}
    if not (isinstance(live, list) and isinstance(wanted, list | None) and _is_keyed(known)):
        return {}
    keys, unmatched = {key: json.loads(key[2:]) for key in known if key.startswith("k:")}, list(wanted or ())
    children: dict[str, tuple[Any, Any]] = {}
    for position, item in enumerate(live):
        key = next((key for key, values in keys.items() if _is_item(item, values)), f'k:{{"at": {position}}}')
        twin = next((other for other in unmatched if _is_item(other, keys.get(key, item))), None)
        if twin is not None:
            unmatched.remove(twin)
        children[key] = twin, item
    return children | {f'k:{{"new": {position}}}': (item, None) for position, item in enumerate(unmatched)}


def _is_item(item: Any, values: Object) -> bool:
    """A manifest may leave a part of the key to its default, as with a port's protocol."""
    return all(
        dig(item, name, default="TCP" if name == "protocol" else value) == value for name, value in values.items()
    )
