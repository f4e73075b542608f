"""The objects that exist only while there are canaries. Nothing here does I/O."""

import copy
import re
from collections.abc import Collection, Mapping

from deployer.contracts.values import digest
from deployer.kube.objects.model import Object, Ref, dig, entries, labels_of, pod_template, replaced
from deployer.kube.objects.order import annotations_of
from deployer.kube.objects.references import config_of, pod_mentions

LABEL = "deployer/canary"
BRIDGE = "deployer/behind-"
SUFFIX = "-deployer-canary"
# How a Service is spoken to and watched. Any other annotation might claim an address, a DNS name or a load balancer.
_ABOUT_BACKENDS = re.compile(
    r"traefik\.ingress\.kubernetes\.io/service\.|projectcontour\.io/|konghq\.com/|prometheus\.io/"
    r"|(config|balancer|retry|timeout)\.linkerd\.io/|networking\.istio\.io/(exportTo|traffic-distribution)"
    r"|service\.kubernetes\.io/topology-|(beta\.)?cloud\.google\.com/(app-protocols|backend-config)"
    r"|alb\.ingress\.kubernetes\.io/(backend-protocol|healthcheck-|success-codes|target-type)"
)
_SERVICE_KEYS = (
    "sessionAffinity",
    "sessionAffinityConfig",
    "internalTrafficPolicy",
    "trafficDistribution",
    "ipFamilies",
    "ipFamilyPolicy",
    "publishNotReadyAddresses",
)


def canary_name(name: str) -> str:
    short = name if len(name) <= 46 else f"{name[:39]}-{digest(name)[:6]}"
    return f"{short}{SUFFIX}".lstrip("-")


def copy_ref(ref: Ref) -> Ref:
    return ref._replace(name=canary_name(ref.name))


def is_canary(item: Object) -> bool:
    return LABEL in labels_of(item)


def copy_of(manifest: Object) -> Object:
    ref = copy_ref(Ref.of(manifest))
    metadata = {"name": ref.name, "namespace": ref.namespace, "labels": {LABEL: ref.name}}
    metadata = replaced(metadata, ("annotations",), annotations_of(manifest) or None)
    return {key: value for key, value in manifest.items() if key not in ("immutable", "status")} | {
        "metadata": metadata
    }


def reading_copies(manifest: Object, copied: Collection[Ref]) -> Object:
    """The same workload, with the copies of this config in place of the originals."""
    manifest, namespace = copy.deepcopy(manifest), Ref.of(manifest).namespace
    for kind, holder, key in list(pod_mentions(dig(pod_template(manifest), "spec", default={}))):
        if (ref := Ref("", kind, namespace, holder[key])) in copied:
            holder[key] = copy_ref(ref).name
    return manifest


def reads_copies(manifest: Object) -> bool:
    return any(ref.name.endswith(SUFFIX) for ref in config_of(manifest))


def bridge(service: Ref) -> dict[str, str]:
    """A label by which a Service keeps hold of canaries while their other labels change."""
    return {f"{BRIDGE}{digest(service.name)[:8]}": "true"}


def deployment(manifest: Object, count: int, pod_labels: Mapping[str, str]) -> Object:
    """It selects by its own label alone, so that a pod can lose a Service's labels and stay its own."""
    made = copy_of(manifest)
    own = labels_of(made)
    template = replaced(pod_template(manifest), ("metadata", "labels"), {**pod_labels, **own})
    kept = {k: v for k, v in manifest["spec"].items() if k in ("minReadySeconds", "progressDeadlineSeconds")}
    return {**made, "spec": {**kept, "replicas": count, "selector": {"matchLabels": own}, "template": template}}


def service(live: Object, coming: Object, selector: Mapping[str, str], without: Collection[Object] = ()) -> Object:
    """It has the ports that routes name today, and the labels by which monitors find the original."""
    ports = []
    for port in entries(live, "spec", "ports"):
        if port not in without:
            later = _successor(port, coming) or port
            kept = replaced(replaced(port, ("nodePort",), None), ("appProtocol",), later.get("appProtocol"))
            ports.append({**kept, "targetPort": later.get("targetPort") or later["port"]})
    spec = {key: value for key in _SERVICE_KEYS if (value := dig(coming, "spec", key)) is not None}
    spec |= {"selector": dict(selector), "ports": ports}
    headless = {"clusterIP": "None"} if dig(live, "spec", "clusterIP") == "None" else {}
    made = copy_of({**coming, "spec": spec | headless})
    for key, value in dig(coming, "metadata", "annotations", default={}).items():
        if _ABOUT_BACKENDS.match(key):
            made = replaced(made, ("metadata", "annotations", key), value)
    return replaced(made, ("metadata", "labels"), labels_of(coming) | labels_of(made))


def dropped_ports(live: Object, coming: Object) -> list[Object]:
    """Those that the new version gives up, with no other in their place."""
    now, later = entries(live, "spec", "ports"), entries(coming, "spec", "ports")
    successors = [_successor(port, coming) for port in now]
    if not later or any(port not in successors for port in later):
        return []
    return [port for port, successor in zip(now, successors, strict=True) if successor is None]


def _successor(port: Object, coming: Object) -> Object | None:
    """The port of the same number, or else of the same name."""
    later = entries(coming, "spec", "ports")
    numbered = [other for other in later if _port_key(other) == _port_key(port)]
    named = [other for other in later if (other.get("name") or "") == (port.get("name") or "")]
    return next(iter(numbered or named), None)


def _port_key(port: Object) -> tuple[object, object]:
    return port.get("port"), port.get("protocol") or "TCP"
