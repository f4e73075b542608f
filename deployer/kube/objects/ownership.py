"""Whose an object is, and who manages which of its fields. Nothing here does I/O."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from deployer.caching import cached_property
from deployer.contracts.values import digest
from deployer.kube.objects.manifests import LAST_APPLIED, SERVER_METADATA
from deployer.kube.objects.model import (
    Object,
    Ref,
    annotation,
    dig,
    entries,
    is_built_in,
    labels_of,
    pod_template,
    replaced,
    template_path,
)

MANAGER = "deployer"
CANARY_MANAGER = "deployer-canary"  # of fields that are changed only while there are canaries
OWNER = "deployer/owner"  # an annotation: the plan and the step, for people and for commands with no plan
OWNER_LABEL = "deployer/step"
APPLIED = "deployer/applied"  # the digest of the manifest, so that a dropped field is noticed too
HELM_RELEASE = "meta.helm.sh/release-name"
KUBECTL_APPLY = ("kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-last-applied", "before-first-apply")
_UNTRACKED = {("status",), ("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace")}
_WRITTEN_BY_OTHERS = (
    LAST_APPLIED,
    "deployer/",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.",
    "pv.kubernetes.io/",
)


@dataclass(frozen=True)
class Owner:
    plan: str
    step: str
    namespace: str  # of the record

    @classmethod
    def of(cls, item: Object) -> "Owner | None":
        said = annotation(item, OWNER)
        return _owner_in(said) if isinstance(said, str) else None

    def is_sibling(self, other: "Owner | None") -> bool:
        """Whether that is another step of the same plan."""
        return other is not None and other != self and (other.plan, other.namespace) == (self.plan, self.namespace)

    def mark(self, manifest: Object) -> Object:
        said, label = self._marks
        annotations = {**dig(manifest, "metadata", "annotations", default={}), OWNER: said, APPLIED: digest(manifest)}
        # The server gives these kinds their pods' labels only if they have none at all, and ours would be one.
        inherits = manifest["kind"] in ("ReplicationController", "Job") and is_built_in(Ref.of(manifest).group)
        inherited = dig(pod_template(manifest), "metadata", "labels") if inherits else None
        labels = {**(labels_of(manifest) or (inherited if isinstance(inherited, dict) else {})), OWNER_LABEL: label}
        return {**manifest, "metadata": {**manifest["metadata"], "annotations": annotations, "labels": labels}}

    @cached_property
    def _marks(self) -> tuple[str, str]:
        said = json.dumps([self.plan, self.step, self.namespace])
        return said, digest(said)[:16]


@lru_cache
def _owner_in(said: str) -> Owner | None:
    try:
        return Owner(*json.loads(said))
    except (ValueError, TypeError):
        return None


def went_to_helm(live: Object) -> bool:
    """Helm leaves our marks on what it takes over. We remove its own, so if it has set them, it came last."""
    if annotation(live, HELM_RELEASE) is None or Owner.of(live) is None:
        return False
    return any(
        dig(entry, "fieldsV1", "f:metadata", "f:annotations", f"f:{HELM_RELEASE}") is not None
        for entry in entries(live, "metadata", "managedFields")
        if entry.get("manager") != MANAGER
    )


def went_to_a_plan(live: Object) -> bool:
    return Owner.of(live) is not None and annotation(live, HELM_RELEASE) is None


def is_by_hand(manager: str) -> bool:
    """A person with kubectl, or deployer itself, and not a controller that would change the field back."""
    return manager in (MANAGER, CANARY_MANAGER, "oc", *KUBECTL_APPLY) or manager.startswith("kubectl-")


def our_fields(live: Object) -> Object:
    for entry in entries(live, "metadata", "managedFields"):
        if entry.get("manager") == MANAGER and entry.get("operation") == "Apply":
            return dict(entry.get("fieldsV1", {}))
    return {}


def was_applied(manifest: Object, live: Object) -> bool:
    return annotation(live, APPLIED) == digest(manifest)


def is_intact(manifest: Object, live: Object) -> bool:
    """Nobody has changed a field of the manifest since we applied it.

    The server takes a field from its manager whenever someone else changes or removes it. So this needs
    no request, and is not misled by defaults or by `1000m` coming back as `1`.
    """
    return _is_equal(manifest, live) or _intact(manifest, live, our_fields(live), ())


def _is_equal(manifest: Object, live: Object) -> bool:
    """The common case, told without a walk: the server has added nothing but metadata."""
    found = live["metadata"]
    return all(key == "metadata" or live.get(key) == value for key, value in manifest.items()) and all(
        value.items() <= found.get(key, {}).items() if isinstance(value, dict) else value == found.get(key)
        for key, value in manifest["metadata"].items()
    )


def template_is_intact(manifest: Object, live: Object, *, by_value: bool = False) -> bool:
    """The same, for the pod template alone."""
    template, path = pod_template(manifest), template_path(manifest["kind"])
    if by_value:
        return contains(pod_template(live), template)
    return _intact(template, pod_template(live), dig(our_fields(live), *(f"f:{key}" for key in path)), path)


def _intact(wanted: Any, live: Any, fields: Object | None, path: tuple[str, ...]) -> bool:
    if wanted == live or path in _UNTRACKED or wanted in (None, {}, []):
        return True
    if fields is None:
        return _each_key(wanted, live, {}, path) if path == ("metadata",) else contains(live, wanted)
    if isinstance(wanted, dict):
        # Where the fields of a mapping are not ours one by one, their values decide.
        return _each_key(wanted, live, fields, path)
    if isinstance(wanted, list):
        keyed = [(json.loads(key[2:]), inner) for key, inner in fields.items() if key.startswith("k:")]
        if not keyed:  # it is managed whole, or as a set of values
            return not fields or len(fields.keys() - {"."}) == len(wanted) or contains(live, wanted)
        return all(_item_intact(item, live, keyed, path) for item in wanted)
    return True


def _each_key(wanted: Any, live: Any, fields: Object, path: tuple[str, ...]) -> bool:
    found = live if isinstance(live, dict) else {}
    return isinstance(wanted, dict) and all(
        _intact(value, found.get(key), fields.get(f"f:{key}"), (*path, key))
        for key, value in wanted.items()
        if value != found.get(key)
    )


def _item_intact(item: Any, live: Any, keyed: list[tuple[Object, Object]], path: tuple[str, ...]) -> bool:
    for key, fields in keyed:
        if all(dig(item, name, default=value) == value for name, value in key.items()):
            twin = next((other for other in live or () if key.items() <= other.items()), None)
            if _intact(item, twin, fields, (*path, "[]")):
                return True
    return False


def contains(live: Any, wanted: Any) -> bool:
    """Equal, but for defaults that the server added and empty values that it dropped."""
    if isinstance(wanted, dict):
        return all(contains(dig(live, key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(map(contains, live, wanted))
    return bool(live == wanted or (live is None and not wanted))


def captured(live: Object) -> Object:
    """A manifest that puts an object back as it is now."""
    dropped = (*SERVER_METADATA, "finalizers", "ownerReferences", "deletionTimestamp", "deletionGracePeriodSeconds")
    metadata = {key: value for key, value in live["metadata"].items() if key not in dropped}
    for section in ("annotations", "labels"):
        given = metadata.pop(section, None) or {}
        if kept := {key: value for key, value in given.items() if not key.startswith(_WRITTEN_BY_OTHERS)}:
            metadata[section] = kept
    return replaced({**live, "metadata": metadata}, ("status",), None)
