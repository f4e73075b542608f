"""Making a change of config a change of the pods that read it.

An annotation on the pod template, the stamp, does that. It gets a new value only when config that the pods read
changes, and is otherwise carried over. So a takeover restarts nothing, whatever stamp it finds or does not find.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from deployer.contracts.values import digest
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import DEPLOYMENTS, STATEFUL_SETS, Cluster, Resource
from deployer.kube.objects import takeover
from deployer.kube.objects.model import (
    Object,
    Ref,
    annotation,
    containers_of,
    dig,
    entries,
    is_built_in,
    pod_template,
    replaced,
    template_path,
    uid_of,
)
from deployer.kube.objects.ownership import is_intact, was_applied
from deployer.kube.objects.references import CONFIG, pod_mentions
from deployer.kube.objects.traits import has_lasting_pods, holds_back

Objects = Mapping[Ref, Object]

STAMP = "deployer/config"
_KEY = re.compile(r"\.?[-\w][-\w.]*")
_SECTIONS = ("data", "binaryData")
_READERS = (DEPLOYMENTS, STATEFUL_SETS, Resource("apps/v1", "DaemonSet", "daemonsets"))


def stamp_of(item: Object | None) -> str | None:
    return annotation(pod_template(item), STAMP)


def with_stamp(manifest: Object, stamp: str | None) -> Object:
    if stamp is None or not pod_template(manifest):
        return manifest
    return replaced(manifest, (*template_path(manifest["kind"]), "metadata", "annotations", STAMP), stamp)


def next_stamp(workload: Object, wanted: Objects, current: str | None) -> str:
    """The same for the same config, but never `current`: the pods may have read an edit that is now undone."""
    content = [(ref, _content(wanted[ref])) for ref in sorted({ref for ref, _ in _reads(workload) if ref in wanted})]
    return digest([content, current]) if digest(content) == current else digest(content)


def changed_config(workload: Object, wanted: Objects, *before: Objects) -> list[Ref]:
    """What its pods read, and `wanted` changes. Each of `before` has earlier manifests, or live objects."""
    changed = set()
    for ref, keys in _reads(workload):
        if ref in wanted:
            earlier = [objects[ref] for objects in before if ref in objects] or [{}]
            differing = set().union(*(differing_keys(wanted[ref], item) for item in earlier))
            if differing if keys is None else differing & keys:
                changed.add(ref)
    return sorted(changed)


def can_restart(workload: Object) -> bool:
    """A custom resource's schema may have no place for a stamp, unless its template shows that it has."""
    takes_stamp = is_built_in(Ref.of(workload).group) or dig(pod_template(workload), "metadata")
    return bool(takes_stamp) and not holds_back(workload)


def remark(config: Sequence[Ref]) -> str:
    return f"its pods restart, since {_listed(config)} changed"


def unproven(workload: Ref, config: Sequence[Ref], enabled: bool) -> str:
    why = "it does not replace its pods by itself" if enabled else "restart_on_config_change is false"
    return f"{workload} is not restarted for the new {_listed(config)}, since {why}"


def outside_readers(cluster: Cluster, wanted: Objects, live: Objects) -> list[str]:
    """A line for each workload that reads config which changes here, and is deployed elsewhere."""
    changing = {r: m for r, m in wanted.items() if r.type in CONFIG and r in live and differing_keys(m, live[r])}
    found: list[Object] = []
    for namespace in sorted({ref.namespace for ref in changing}):
        for resource in _READERS:
            with suppress(ApiError):  # a Role may grant only the kinds that it deploys
                found += cluster.items(resource, namespace)
    return [
        f"{ref} is not restarted for the new {_listed(config)}, since it is not part of this step"
        for item in found
        if (ref := Ref.of(item)) not in live and ref not in wanted and dig(item, "spec", "replicas") != 0
        if (config := changed_config(item, changing, live))
    ]


def _listed(config: Sequence[Ref]) -> str:
    return " and ".join(map(str, config))


def _reads(workload: Object) -> Iterator[tuple[Ref, set[str] | None]]:
    """The config that its lasting pods read, with the keys if they do not read all. Jobs read theirs afresh."""
    if not has_lasting_pods(workload):
        return
    spec = pod_template(workload)["spec"]
    volumes = [_as_mounted(volume, spec) for volume in entries(spec, "volumes")]
    for kind, holder, name in pod_mentions({**spec, "volumes": volumes, "imagePullSecrets": None}):
        ref = Ref("", kind, Ref.of(workload).namespace, holder[name])
        if ref.type in CONFIG:
            chosen = [holder] if "key" in holder else entries(holder, "items")
            yield ref, {str(item.get("key")) for item in chosen} or None


def _as_mounted(volume: Object, spec: Object) -> Object:
    """One that is mounted only file by file shows its pods no other key."""
    mounts = [m for c in containers_of(spec) for m in entries(c, "volumeMounts") if m.get("name") == volume.get("name")]
    source = next((key for key in ("configMap", "secret") if isinstance(volume.get(key), dict)), None)
    files = [str(mount.get("subPath") or "") for mount in mounts]
    if not (source and files and all(map(_KEY.fullmatch, files))) or volume[source].get("items"):
        return volume
    return replaced(volume, (source, "items"), [{"key": file} for file in files])


def _content(config: Object) -> Object:
    content = {}
    for section in _SECTIONS:
        encoded, values = config.get("kind") == "Secret" or section == "binaryData", config.get(section)
        for key, value in values.items() if isinstance(values, dict) else ():
            content[key] = "".join(str(value).split()) if encoded else value  # base64 may be given in lines
    return content


def differing_keys(manifest: Object, before: Object) -> set[str]:
    """Of a live object, the keys that someone else added stay, and so do not count."""
    new, old = _content(manifest), _content(before)
    if new == old:
        return set()
    changed = {key for key in new if new[key] != old.get(key)}
    if not uid_of(before):
        return changed | (old.keys() - new.keys())
    if was_applied(manifest, before) and is_intact(manifest, before):  # a webhook may rewrite the values
        return set()
    dropped = {path[-1][2:] for path in takeover.dropped(manifest, before) if path[0][2:] in _SECTIONS}
    return changed | {key for key in dropped if old.get(key)}  # Helm and kubectl store a null as an empty value
