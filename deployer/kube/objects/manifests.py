"""From the text of manifests to checked objects, with no server."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from deployer.contracts.values import digest
from deployer.documents import MAX_NESTING, Document, parse_yaml
from deployer.errors import Invalid
from deployer.kube.objects import order
from deployer.kube.objects.model import Object, Ref, containers_of, dig, entries, is_built_in, pod_template, replaced
from deployer.kube.objects.scalars import kubectl_scalar
from deployer.quoting import to_base64

SERVER_METADATA = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink")
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_LONGEST_PREFIX = 58
_API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]*/)?[a-z0-9]+")
_SPACE = re.compile(r"\s*")


@dataclass
class Manifests:
    objects: dict[Ref, Object] = field(default_factory=dict)
    origins: dict[Ref, str] = field(default_factory=dict)  # file and line
    files: dict[str, str] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)
    unnamed: set[Ref] = field(default_factory=set)  # they have a `generateName`, and here a provisional name

    def add(self, name: str, text: str, hide: Callable[[str], None]) -> None:
        self.files[name] = text
        problems = []
        for document in _documents(text, name):
            for given in _flattened(document.value):
                item = self._named(given)
                if mistake := _mistake(item) or order.mistake(item):
                    problems.append(document.problem((), mistake))
                    continue
                ref, origin = Ref.of(item), f"{name}:{document.line}"
                if ref in self.objects:
                    self.advice.append(f"{ref} is defined twice: {origin} replaces {self.origins[ref]}")
                self.objects[ref], self.origins[ref] = _normalised(item), origin
                hide_secret(self.objects[ref], hide)
                if item is not given:
                    self.unnamed.add(ref)
        if problems:
            raise Invalid(*problems)

    def _named(self, item: Any) -> Any:
        prefix = dig(item, "metadata", "generateName")
        if not prefix or not isinstance(prefix, str) or dig(item, "metadata", "name"):
            return item
        number = sum(dig(self.objects[ref], "metadata", "generateName") == prefix for ref in self.unnamed)
        return with_generated_name(item, number)


def with_generated_name(manifest: Object, seed: Any) -> Object:
    """A name such as the server would generate, but the same in each run, so that the object can be found again."""
    prefix = manifest["metadata"]["generateName"][:_LONGEST_PREFIX]
    return replaced(manifest, ("metadata", "name"), prefix + digest(seed)[:5])


def hide_secret(item: Object, hide: Callable[[str], None]) -> None:
    if item["kind"] == "Secret" and isinstance(data := item.get("data"), dict):
        for value in map(str, data.values()):
            try:
                hide(base64.b64decode(value, validate=True).decode())
            except ValueError:
                hide(value)


def _documents(text: str, file: str) -> list[Document]:
    if text.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):  # then it is YAML, or the YAML parser says what is wrong
            return list(_json_documents(text, file))
    return parse_yaml(text, file, kubectl_scalar, with_lines=False)


def _json_documents(text: str, file: str) -> Iterator[Document]:
    def unique(pairs: list[tuple[str, Any]]) -> Object:
        if len(mapping := dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return mapping

    decoder, end, line = json.JSONDecoder(object_pairs_hook=unique), 0, 1
    previous = 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        value, end = decoder.raw_decode(text, start)
        line, previous = line + text.count("\n", previous, start), start
        _limit_depth(value, MAX_NESTING)
        yield Document(value, file, line)


def _limit_depth(value: Any, left: int) -> None:
    if isinstance(value, dict | list):
        if not left:
            raise ValueError("nested too deeply")
        for inner in value.values() if isinstance(value, dict) else value:
            _limit_depth(inner, left - 1)


def _flattened(value: Any) -> Iterator[Any]:
    kind = str(dig(value, "kind"))
    if kind.endswith("List") and isinstance(value.get("items", 0) or [], list) and "items" in value:
        implied = {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
        for item in value["items"] or ():
            yield from _flattened({**implied, **item} if isinstance(item, dict) and "kind" not in item else item)
    elif value != {}:
        yield value


def _mistake(item: Any) -> str | None:
    if not isinstance(item, dict):
        return "expected a Kubernetes object, with apiVersion, kind and metadata"
    for path in (("apiVersion",), ("kind",), ("metadata", "name")):
        if not isinstance(value := dig(item, *path), str) or not value:
            return f"`{'.'.join(path)}` " + ("is missing" if value in (None, "") else "must be text; put it in quotes")
    if not _API_VERSION.fullmatch(item["apiVersion"]):
        return f"`{item['apiVersion']}` is not an apiVersion"
    for key in ("name", "namespace"):
        if not isinstance(name := dig(item, "metadata", key, default=""), str) or "/" in name or name in (".", ".."):
            return f"`{name}` cannot be a {key}"
    texts: list[tuple[str, ...]] = [("metadata", "labels"), ("metadata", "annotations")]
    if item["kind"] == "Secret" and item["apiVersion"] == "v1":
        texts += [("data",), ("stringData",)]
    for section in texts:
        if not isinstance(mapping := dig(item, *section, default={}), dict):
            return f"`{'.'.join(section)}` must be a mapping"
        if wrong := [key for key, value in mapping.items() if not isinstance(value, str | None)]:
            return f"`{'.'.join(section)}.{wrong[0]}` must be text; put it in quotes"
    return None


def _normalised(item: Object) -> Object:
    """With the meaning that `kubectl apply` gives it, in the form that server-side apply needs."""
    built_in = is_built_in(Ref.of(item).group) and item["kind"] != "CustomResourceDefinition"
    item = _without_nulls(item) if built_in else {**item, "metadata": _without_nulls(item["metadata"])}
    item["metadata"] = {key: value for key, value in item["metadata"].items() if key not in SERVER_METADATA}
    item["metadata"].get("annotations", {}).pop(LAST_APPLIED, None)
    if item["kind"] == "Secret" and built_in and "stringData" in item:
        # The server tracks who owns `data`, so only there does a dropped key go away.
        item["data"] = item.get("data", {}) | {k: to_base64(v) for k, v in item.pop("stringData").items()}
    pod = dig(pod_template(item), "spec", default={})
    if built_in and (account := pod.get("serviceAccountName") or pod.get("serviceAccount")):
        # The server copies each to the other, and a copy that we did not manage would outlive a rollback.
        pod["serviceAccountName"] = pod["serviceAccount"] = account
    if pod:
        _without_repeats(pod)
    return item


def _without_repeats(pod: Object) -> None:
    """`kubectl apply` lets these lists name something twice, and server-side apply does not."""

    def merge(holder: Object, key: str, identity: Callable[[Object], Any]) -> None:
        if len(last := {str(identity(entry)): entry for entry in entries(holder, key)}) < len(entries(holder, key)):
            holder[key] = list(last.values())

    merge(pod, "imagePullSecrets", lambda secret: secret)
    names: dict[str, list[Any]] = {}
    for alias in entries(pod, "hostAliases"):
        if isinstance(own := alias.get("hostnames"), list):
            alias["hostnames"] = names.setdefault(str(alias.get("ip")), [])
            alias["hostnames"] += own
    merge(pod, "hostAliases", lambda alias: alias)
    for container in containers_of(pod):
        merge(container, "env", lambda variable: variable.get("name"))
        merge(container, "ports", lambda port: port)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: v if type(v) is str else _without_nulls(v) for k, v in value.items() if v is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value
