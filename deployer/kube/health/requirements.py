"""What the pods of a workload would need. Nothing here does I/O."""

from typing import NamedTuple

from deployer.kube.objects.model import Object, Ref, containers_of, dig, entries, pod_template
from deployer.kube.objects.references import pod_mentions


class Requirement(NamedTuple):
    ref: Ref
    keys: tuple[str, ...] = ()  # of a ConfigMap or Secret


def has_no_pods(workload: Object) -> bool:
    """As a CronJob, or a workload that is scaled to zero."""
    if not pod_template(workload):
        return False
    if workload["kind"] == "DaemonSet":
        return not dig(workload, "status", "desiredNumberScheduled")
    return bool(workload["kind"] == "CronJob" or dig(workload, "spec", "replicas") == 0)


def of(workload: Object) -> list[Requirement]:
    """Without optional references, pull secrets and volumes that nothing mounts: a pod starts without those."""
    namespace, spec = Ref.of(workload).namespace, pod_template(workload)["spec"]
    mounts = [m for c in containers_of(spec) for key in ("volumeMounts", "volumeDevices") for m in entries(c, key)]
    mounted = {str(mount.get("name")) for mount in mounts}
    mounted -= {str(dig(claim, "metadata", "name")) for claim in entries(workload, "spec", "volumeClaimTemplates")}
    volumes = [volume for volume in entries(spec, "volumes") if str(volume.get("name")) in mounted]
    used = {**spec, "imagePullSecrets": [], "volumes": volumes}
    found = [
        Requirement(Ref("", kind, namespace, holder[key]), _keys(holder))
        for kind, holder, key in pod_mentions(used)
        if holder[key] and not holder.get("optional")
    ]
    if name := spec.get("priorityClassName"):
        found.append(Requirement(Ref("scheduling.k8s.io", "PriorityClass", "", str(name))))
    if name := spec.get("runtimeClassName"):
        found.append(Requirement(Ref("node.k8s.io", "RuntimeClass", "", str(name))))
    return list(dict.fromkeys(found))


def _keys(holder: Object) -> tuple[str, ...]:
    return tuple(str(item["key"]) for item in (holder, *entries(holder, "items")) if "key" in item)


def missing(workload: Ref, needed: Requirement, found: Object | None) -> str | None:
    if found is None:
        return f"the pods of {workload} need {needed.ref}, which does not exist"
    present = {*dig(found, "data", default={}), *dig(found, "binaryData", default={})}
    if lacking := [key for key in needed.keys if key not in present]:
        return f"the pods of {workload} need the key {lacking[0]} of {needed.ref}, which has no such key"
    return None
