"""Kubernetes objects as plain dictionaries, and how to name them and read their common parts."""

import re
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

Object = dict[str, Any]

# As `Ref.type` gives them.
DEPLOYMENT, STATEFUL_SET, DAEMON_SET = ("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "DaemonSet")
SERVICE, CONTROLLER = ("", "Service"), ("", "ReplicationController")

_BUILT_IN_GROUP = re.compile(
    r"(admissionregistration|apiextensions|apiregistration|authentication|authorization|certificates|coordination"
    r"|discovery|events|(flowcontrol|internal)\.apiserver|networking|node|rbac\.authorization|resource|scheduling"
    r"|storage|storagemigration)\.k8s\.io"
)
_TEMPLATE_PATHS = {"Pod": (), "CronJob": ("spec", "jobTemplate", "spec", "template")}


class Ref(NamedTuple):
    """An object's identity, which is the same in every version of its API."""

    group: str
    kind: str
    namespace: str  # empty outside any namespace
    name: str

    @classmethod
    def of(cls, item: Object) -> "Ref":
        metadata = item["metadata"]
        parts = group_of(item["apiVersion"]), item["kind"], metadata.get("namespace", ""), metadata["name"]
        return tuple.__new__(cls, parts)  # twice as quick as `cls(...)`, and called twenty times for each object

    @classmethod
    def parse(cls, text: str) -> "Ref":
        return cls(*text.split("/", 3))

    @property
    def id(self) -> str:
        return "/".join(self)

    @property
    def type(self) -> tuple[str, str]:
        return self.group, self.kind

    def stub(self, api_version: str) -> Object:
        """A manifest that only says which object it is."""
        metadata = {"name": self.name, "namespace": self.namespace} if self.namespace else {"name": self.name}
        return {"apiVersion": api_version, "kind": self.kind, "metadata": metadata}

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


@cache
def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


@cache
def is_built_in(group: str) -> bool:
    """Other groups under k8s.io, such as those of gateways and snapshots, come from definitions."""
    return "." not in group or _BUILT_IN_GROUP.fullmatch(group) is not None


def dig(value: Any, *path: str, default: Any = None) -> Any:
    """The value at a path, or the default if anything on the way is missing or null."""
    for key in path:
        if not isinstance(value, dict):
            return default
        value = value.get(key)
    return default if value is None else value


def entries(value: Any, *path: str) -> list[Object]:
    """The mappings in the list at a path, whatever shape the user gave it."""
    found = dig(value, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def mapping(value: Any, *path: str) -> Object:
    """The mapping at a path; empty if the user gave it another shape."""
    found = dig(value, *path)
    return found if isinstance(found, dict) else {}


def replaced(item: Object, path: tuple[str, ...], value: Any) -> Object:
    """A copy with another value at the path. None removes the key."""
    key, inner = path[0], item.get(path[0])
    if path[1:]:
        if value is None and not isinstance(inner, dict):
            return item
        value = replaced(inner if isinstance(inner, dict) else {}, path[1:], value)
    return {k: v for k, v in item.items() if k != key} if value is None else {**item, key: value}


def name_of(item: Object) -> str:
    return str(item["metadata"]["name"])


def uid_of(item: Object | None) -> str:
    return str(dig(item, "metadata", "uid", default=""))


def labels_of(item: Object | None) -> dict[str, str]:
    return dict(dig(item, "metadata", "labels", default={}))


def annotation(item: Object | None, key: str) -> str | None:
    value: str | None = dig(item, "metadata", "annotations", key)
    return value


def is_terminating(item: Object) -> bool:
    return dig(item, "metadata", "deletionTimestamp") is not None


def controller_of(item: Object) -> Object | None:
    return next((owner for owner in entries(item, "metadata", "ownerReferences") if owner.get("controller")), None)


def condition(item: Object, kind: str) -> Object:
    """The condition of that type; empty if there is none."""
    return next((found for found in entries(item, "status", "conditions") if found.get("type") == kind), {})


def is_true(item: Object, kind: str) -> bool:
    return condition(item, kind).get("status") == "True"


def explain(found: Object) -> str:
    """A condition, an event or a container's state, in its own words."""
    return ": ".join(str(found[key]).strip() for key in ("reason", "message") if found.get(key))


def moment(stamp: str | None) -> float:
    return datetime.fromisoformat(stamp).timestamp() if stamp else 0.0


def event_time(event: Object) -> float:
    stamp = dig(event, "series", "lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime")
    return moment(stamp or dig(event, "metadata", "creationTimestamp"))


def template_path(kind: str) -> tuple[str, ...]:
    """Where a kind keeps the metadata and spec of its pods."""
    return _TEMPLATE_PATHS.get(kind, ("spec", "template"))


def pod_template(item: Object | None) -> Object:
    """Empty for an object that makes no pods."""
    if not item or "spec" not in item:
        return {}
    template = dig(item, *template_path(item["kind"]))
    return template if entries(template, "spec", "containers") else {}


def containers_of(pod_spec: Object) -> list[Object]:
    return [c for key in ("initContainers", "containers", "ephemeralContainers") for c in entries(pod_spec, key)]
