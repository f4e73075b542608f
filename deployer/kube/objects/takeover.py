"""Which fields change hands before an apply, so that it removes what it should. Nothing here does I/O.

A server-side apply removes only what its manager alone had set. What another tool set stays, even when the manifest has
dropped it or has something in its place. Changing `managedFields` first cures that, and changes no value by itself.
"""

import re
from collections.abc import Collection, Iterable, Sequence

from deployer.kube.objects import field_sets
from deployer.kube.objects.field_sets import Extra, Path, excluding, fields_of, has, including, managers_of
from deployer.kube.objects.manifests import LAST_APPLIED
from deployer.kube.objects.model import Object, annotation, dig, pod_template, template_path
from deployer.kube.objects.ownership import HELM_RELEASE, MANAGER, Owner, is_by_hand

EXACT_PODS = "deployer/exact-pods"  # on a manifest whose pod template is to replace the live one, whoever added to that
_REPLICAS = ("f:spec", "f:replicas")
_CREATORS = ("kubectl-create", "kubectl-replace", "kubectl-run")
_ONE_OF = re.compile(r'"([\w.\[\]]+)" must validate one and only one schema')


def predecessors(live: Object) -> set[str]:
    """The managers whose place we take."""
    return {_name(entry) for entry in managers_of(live) if _declares_all(entry)}


def handed_over(manifest: Object, live: Object, blocking: Sequence[Path] = ()) -> list[Object] | None:
    """The managers that the object needs before the manifest is applied; None if it has them."""
    folded = _folded(live)
    managers = _given(folded, [*leaving(manifest, live), *blocking], MANAGER, live["apiVersion"])
    return None if _ownership(managers) == _ownership(managers_of(live)) else managers


def claimed(live: Object, paths: Iterable[Path], manager: str) -> list[Object]:
    """The managers with which that one's next server-side apply removes these fields."""
    return _given(managers_of(live), paths, manager, live["apiVersion"])


def dropped(manifest: Object, live: Object) -> list[Path]:
    """The fields that leave the object: those that we or our predecessors had set, and no controller has."""
    managers, whole = _folded(live), _template_of(live) if annotation(manifest, EXACT_PODS) else None
    ours = fields_of(filter(_is_apply_of, managers))
    controlled = fields_of(entry for entry in managers if not is_by_hand(_name(entry)))
    paths = [extra.path for extra in field_sets.extras(manifest, live) if extra.path != _REPLICAS]
    return [p for p in paths if (has(ours, p) and not has(controlled, p)) or p[: len(whole or ())] == whole]


def leaving(manifest: Object, live: Object) -> list[Path]:
    """The same, if an apply alone might not remove them, because kubectl or Helm has written the object too."""
    shared = any(_declares_all(m) or (is_by_hand(_name(m)) and not _is_apply_of(m)) for m in managers_of(live))
    return dropped(manifest, live) if shared or annotation(manifest, EXACT_PODS) else []


def blocking(manifest: Object, live: Object, causes: Sequence[Object]) -> list[Path]:
    """The live fields that cannot stand beside the manifest's, going by the causes of the server's refusal."""
    extras = [extra for extra in field_sets.extras(manifest, live) if extra.path != _REPLICAS]
    return [extra.path for extra in extras if any(_is_blamed(extra, cause) for cause in causes)]


def predicted(manifest: Object, live: Object, paths: Collection[Path]) -> Object:
    """The object once those fields are handed over and the manifest is applied, but for the server's defaults."""
    return field_sets.merged(manifest, live, set(paths))


def _is_blamed(extra: Extra, cause: Object) -> bool:
    message, reason = str(cause.get("message")), cause.get("reason")
    one_of = _ONE_OF.search(message)
    blamed = tuple(re.sub(r"\[.*?\]", "", one_of[1] if one_of else str(cause.get("field"))).split("."))
    names = field_sets.names(extra.path)
    if extra.path[-1].startswith("k:"):  # such as a port that was replaced, and now clashes with its successor
        return bool(extra.added) and names == blamed[:-1] and reason in ("FieldValueRequired", "FieldValueDuplicate")
    if names == blamed:
        return True
    if not extra.added or names[:-1] not in (blamed, blamed[:-1]):
        return False
    # A refusal of two handlers or two sources of a volume names only one of them.
    alike = isinstance(extra.value, dict) and any(isinstance(value, dict) for value in extra.added)
    named = names[-1] in re.findall(r"\w+", message.rpartition('": ')[2])
    return named or (alike and (reason == "FieldValueForbidden" or "one" in message.split())) or bool(one_of)


def _folded(live: Object) -> list[Object]:
    """Its managers, with our predecessors' fields as ours. `kubectl create` gives up its pods, and keeps the rest."""
    managers = managers_of(live)
    theirs = list(filter(_declares_all, managers))
    fields = excluding(fields_of(theirs), _REPLICAS)  # a manifest with no count must not scale it down to 1
    kept = [entry for entry in managers if entry not in theirs]
    if Owner.of(live) is None and pod_template(live):
        pods = (*_template_of(live), "f:spec")
        if made := dig(fields_of(entry for entry in kept if _name(entry) in _CREATORS), *pods):
            fields = including(fields, pods, made)
    return _with_fields(kept, fields, MANAGER, live["apiVersion"])


def _given(managers: Sequence[Object], paths: Iterable[Path], to: str, api_version: str) -> list[Object]:
    fields: Object = {}
    own = fields_of(entry for entry in managers if _is_apply_of(entry, to))
    for path in paths:
        fields = fields if has(own, path) else including(fields, path)
        managers = [
            entry if _is_apply_of(entry, to) else {**entry, "fieldsV1": excluding(entry.get("fieldsV1", {}), path)}
            for entry in managers
        ]
    return _with_fields([entry for entry in managers if entry.get("fieldsV1")], fields, to, api_version)


def _with_fields(managers: Sequence[Object], fields: Object, to: str, api_version: str) -> list[Object]:
    if not fields:
        return list(managers)
    new: Object = {"manager": to, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1"}
    own = next((entry for entry in managers if _is_apply_of(entry, to)), new)
    others = [entry for entry in managers if entry is not own]
    return [{**own, "fieldsV1": field_sets.union(own.get("fieldsV1", {}), fields)}, *others]


def _declares_all(entry: Object) -> bool:
    """Like us it sends whole manifests, and would itself remove what they drop. `kubectl edit` does not."""
    if entry.get("subresource") or _is_apply_of(entry):
        return False
    if entry.get("operation") == "Apply" and _name(entry) == "kubectl":
        return True
    annotations = dig(entry, "fieldsV1", "f:metadata", "f:annotations", default={})
    marked = f"f:{LAST_APPLIED}" in annotations or f"f:{HELM_RELEASE}" in annotations
    return marked or _name(entry) in ("kubectl-client-side-apply", "helm", MANAGER)  # or a patch of our own


def _is_apply_of(entry: Object, manager: str = MANAGER) -> bool:
    return entry.get("manager") == manager and entry.get("operation") == "Apply"


def _template_of(live: Object) -> Path:
    return tuple(f"f:{key}" for key in template_path(live["kind"]))


def _ownership(managers: Iterable[Object]) -> dict[tuple[object, ...], Object]:
    keys = ("manager", "operation", "subresource", "apiVersion")
    return {tuple(map(entry.get, keys)): entry["fieldsV1"] for entry in managers if entry.get("fieldsV1")}


def _name(entry: Object) -> str:
    return str(entry.get("manager", ""))
