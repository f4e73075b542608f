"""Finding the names of other objects in fields whose meaning is not known, such as those of a custom resource."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from deployer.kube.objects.model import Object, Ref, dig, is_built_in
from deployer.kube.objects.references import CONFIG, needs

# For each kind that is looked for, what a key that names one tends to contain.
_HINTS = {
    "Secret": re.compile("secret|credential|password|tls|cert"),
    "ConfigMap": re.compile("config[-_]?map"),
    "Service": re.compile("service(?![-_]?account)|backend|host|upstream"),
    "ServiceAccount": re.compile("service[-_]?account"),
    "PersistentVolumeClaim": re.compile("claim|pvc"),
}
KINDS = frozenset(("", kind) for kind in _HINTS)
_OTHER_CONFIG = {"Secret": re.compile("config[-_]?map"), "ConfigMap": re.compile("secret")}
_LABELS = {"labels", "matchLabels", "matchExpressions", "conditions"}
_BOOKKEEPING = ("deployer/", "meta.helm.sh/", "kubectl.kubernetes.io/")
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]*")
_LONGEST = 2000  # longer text is a file, and not a reference


class Mention(NamedTuple):
    """A name in one field of an object."""

    user: Ref
    keys: tuple[str, ...]  # those that lead to the field, in lower case
    context: str  # the text around the name, and the name of the variable that it is the value of
    kind: str | None  # if a field beside it says so
    namespace: str | None  # likewise
    whole: bool  # the field is part of a custom resource's spec, and holds nothing but the name

    def may_mean(self, ref: Ref) -> bool:
        """In doubt it does: to keep something needlessly costs less than to delete what is in use."""
        nearby = (self.namespace or self.user.namespace) == ref.namespace
        if not nearby and (self.namespace or self.user.namespace):
            return False
        if self.kind:
            return self.kind.lower() == ref.kind.lower()
        nearest, hint = " ".join(self.keys[-2:]), _HINTS[ref.kind]
        if ref.type in CONFIG and _OTHER_CONFIG[ref.kind].search(nearest) and not hint.search(nearest):
            return False
        hinted = hint.search(" ".join((*self.keys[-3:], self.context)))
        return bool(hinted) or (self.whole and nearby and ref.type in CONFIG)


class Users:
    """Which of some objects uses a given other one."""

    def __init__(self, items: Iterable[Object]) -> None:
        self._known: dict[Ref, list[Ref]] = defaultdict(list)
        self._mentions: dict[str, list[Mention]] = defaultdict(list)
        for item in items:
            for needed in needs(item):
                self._known[needed].append(Ref.of(item))
            for name, mention in _mentions(item):
                self._mentions[name].append(mention)

    def of(self, ref: Ref) -> list[Ref]:
        mentions = self._mentions.get(ref.name, ()) if ref.type in KINDS else ()
        found = [*self._known.get(ref, ()), *(mention.user for mention in mentions if mention.may_mean(ref))]
        return [user for user in dict.fromkeys(found) if user != ref]


def containing(names: Collection[str], items: Iterable[Object]) -> Iterator[Object]:
    """Those whose text has one of the names: a quick way to drop most of a long list before `Users` reads it."""
    for item in items:
        text = json.dumps(item, ensure_ascii=False, default=str)
        if any(name in text for name in names):
            yield item


def _mentions(item: Object) -> Iterator[tuple[str, Mention]]:
    user = Ref.of(item)
    if user.type in CONFIG or user.kind == "CustomResourceDefinition":
        return
    notes = dig(item, "metadata", "annotations", default={})
    fields = {key: value for key, value in item.items() if key not in ("apiVersion", "kind", "metadata")}
    for keys, text, holder in _texts({**fields, "annotations": notes}, (), {}):
        in_spec = not is_built_in(user.group) and keys[0] != "status" and "annotations" not in keys
        if keys[-1].endswith("namespace") or (keys[-1] in ("key", "kind") and "name" in holder):
            continue
        if is_built_in(user.group) and keys[-1] == "name" and keys[-2:-1] in (("volumes",), ("volumemounts",)):
            continue
        kind = _text_at(holder, "kind") if keys[-1] == "name" else None
        variable = str(holder.get("name", "")).lower() if keys[-1] == "value" else ""
        # `secretNamespace` goes with `secretName`. A plain `namespace` beside that may, or may not.
        beside = _text_at(holder, f"{keys[-1].removesuffix('name')}namespace")
        shared = _text_at(holder, "namespace")
        for name, namespace in _names_in(text):
            context = f"{variable} {text.lower().replace(name, '')}"
            whole = in_spec and text in (name, f"{namespace}/{name}")
            yield name, Mention(user, keys, context, kind, namespace or beside, whole)
            if shared and not (namespace or beside):
                yield name, Mention(user, keys, context, kind, shared, whole)


def _texts(value: Any, keys: tuple[str, ...], holder: Object) -> Iterator[tuple[tuple[str, ...], str, Object]]:
    if isinstance(value, str) and len(value) <= _LONGEST:
        yield keys, value, holder
    elif isinstance(value, list):
        for entry in value:
            yield from _texts(entry, keys, holder)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key not in _LABELS and not str(key).startswith(_BOOKKEEPING):
                yield from _texts(inner, (*keys, str(key).lower()), value)


def _names_in(text: str) -> Iterator[tuple[str, str | None]]:
    """Each possible name, with its namespace if that is given, as in `shop/tls` or `web.shop.svc`."""
    for word in re.split(r"[^-\w./]+", text):
        parts = word.strip("/").split("/")
        for before, name in zip(["", *parts], parts, strict=False):
            if _NAME.fullmatch(name):
                yield name, None
                if _NAME.fullmatch(before):
                    yield name, before
                if "." in name:
                    yield name.split(".")[0], name.split(".")[1]


def _text_at(holder: Object, key: str) -> str | None:
    return next((v for k, v in holder.items() if str(k).lower() == key and isinstance(v, str) and v), None)
