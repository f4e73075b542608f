"""The objects in the text that Helm rendered. Nothing here does I/O."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from deployer.documents import parse_yaml
from deployer.errors import Invalid
from deployer.kube.objects.manifests import Manifests, hide_secret
from deployer.kube.objects.model import Object, dig, entries
from deployer.kube.objects.scalars import kubectl_scalar
from deployer.quoting import to_json

SEPARATOR = re.compile(r"^---(?=\s|$)", re.MULTILINE)


@dataclass(frozen=True)
class Part:
    manifest: Object  # in the form that the server would store
    text: str  # as Helm has it

    @classmethod
    def of(cls, manifest: Object) -> "Part":
        return cls(manifest, yaml.safe_dump(manifest))


def parts_of(text: str, hide: Callable[[str], None]) -> list[Part]:
    """Helm has accepted this text, so nothing in it is an error. What has no name cannot be followed."""
    parts = []
    for document in SEPARATOR.split(text):
        found = list(_objects(_read(document)))
        for item in found:
            parts.append(Part(_normalised(item, hide), document.strip("\n") if len(found) == 1 else to_json(item)))
    return parts


def joined(parts: Iterable[Part]) -> str:
    return "".join(f"---\n{part.text}\n" for part in parts)


def _read(document: str) -> Any:
    try:  # many charts repeat a label, and Helm takes the last
        found = parse_yaml(document, "", kubectl_scalar, with_lines=False, repeated_keys=True)
        return next((first.value for first in found), None)
    except Invalid:
        return None


def _objects(value: Any) -> Iterator[Object]:
    if str(dig(value, "kind")).endswith("List") and "items" in value:
        for item in entries(value, "items"):
            yield from _objects(item)
    elif all(isinstance(dig(value, *path), str) for path in (("apiVersion",), ("kind",), ("metadata", "name"))):
        yield value


def _normalised(item: Object, hide: Callable[[str], None]) -> Object:
    manifests = Manifests()
    try:
        manifests.add("", to_json(item), hide)
    except Invalid:  # the server will say what is wrong with it
        hide_secret(item, hide)
        plain = dig(item, "stringData")
        for value in plain.values() if isinstance(plain, dict) else ():
            hide(str(value))
        return item
    return next(iter(manifests.objects.values()))
