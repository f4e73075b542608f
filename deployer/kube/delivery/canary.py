"""Canaries without a mesh: a second Deployment whose pods stand behind the same Services.

Each step is a bundle of its own, applied and judged like any other. Until the promotion nothing changes
that the stable pods read or that routes to them, so the canaries get copies of changed config.
"""

import copy
from collections.abc import Collection, Sequence
from contextlib import suppress

from deployer import parallel
from deployer.contracts.values import Observation, State, digest
from deployer.errors import Failed
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import PODS, SERVICES, Cluster, Resource
from deployer.kube.delivery.bundles import Bundle, bundle_of
from deployer.kube.health import builtin, pods
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects.model import (
    Object,
    Ref,
    dig,
    entries,
    is_terminating,
    labels_of,
    pod_template,
    replaced,
    selects,
    uid_of,
)
from deployer.kube.objects.order import annotations_of, position_of
from deployer.kube.objects.references import CONFIG, config_of, pod_mentions
from deployer.kube.objects.traits import is_active, is_one_off
from deployer.kube.settings import Canary

LABEL = "deployer/canary"
_DEPLOYMENT = ("apps", "Deployment")
_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")


def twin_of(ref: Ref) -> Ref:
    name = ref.name if len(ref.name) <= 46 else f"{ref.name[:39]}-{digest(ref.name)[:6]}"
    return ref._replace(name=f"{name}-deployer-canary")


def is_canary(item: Object) -> bool:
    return LABEL in labels_of(item)


def pods_digest(deployment: Object | None) -> str:
    return digest(pod_template(deployment).get("spec"))[:12]


def baseline(changes: Sequence[Change], stage: Bundle) -> dict[str, str]:
    """What each Deployment with canaries runs now, so that a promotion never lands on someone else's change."""
    return {c.ref.id: pods_digest(c.live) for c in changes if c.ref.type == _DEPLOYMENT and twin_of(c.ref) in stage}


def stages(changes: Sequence[Change], settings: Canary, *, held: bool = False) -> list[Bundle]:
    """Empty if no Deployment that has pods gets new ones. Earlier waves go first, unless it is `held` for approval."""
    tried = [
        change
        for change in changes
        if change.ref.type == _DEPLOYMENT
        and change.ref.name in (settings.deployments or [change.ref.name])
        and (change.replaces_pods or change.action is Action.REPLACE)
        and change.live
        and not change.hook
        and builtin.replicas(change.live)
        and builtin.replicas(change.result or change.manifest)
    ]
    if not tried:
        return []
    due = [change for change in changes if change.action is not Action.NONE]
    copied = {change.ref: change.manifest for change in due if change.live and change.ref.type in CONFIG}
    positions = [position_of(change.manifest) for change in tried]

    def comes_first(change: Change) -> bool:
        position = position_of(change.manifest)
        if change.ref in copied or change in tried or (position > max(positions) and is_active(change.ref)):
            return False
        ordered_first = position < min(positions) and not held and copied.keys().isdisjoint(config_of(change.manifest))
        return bool(change.hook) or ordered_first or _is_unfelt(change)

    def copies_for(manifest: Object) -> list[Ref]:
        return [ref for ref, config in copied.items() if position_of(config) <= position_of(manifest)]

    common = [_reading_copies(c.manifest, copies_for(c.manifest)) for c in due if comes_first(c)]
    common += [_twin(manifest) for manifest in copied.values()]
    templates = [(_reading_copies(c.manifest, copied), builtin.replicas(c.result or c.manifest)) for c in tried]
    found: list[Bundle] = []
    for step in settings.steps:
        canaries = [_canary(manifest, builtin.share(step, count, round_up=True)) for manifest, count in templates]
        if (stage := bundle_of([*common, *canaries])) not in found[-1:]:
            found.append(stage)
    return found


def _is_unfelt(change: Change) -> bool:
    """What the canaries may need, and the stable pods do not feel: new objects, rights and migrations."""
    is_new = change.live is None and change.ref.kind != "ReplicationController"  # a new name may replace an old one
    if is_new or is_one_off(change.manifest):
        return True
    harmless = not is_active(change.ref) or change.ref.kind in ("RoleBinding", "ClusterRoleBinding", "ResourceQuota")
    return harmless and change.ref.type not in CONFIG and change.action is Action.UPDATE


def _reading_copies(manifest: Object, copied: Collection[Ref]) -> Object:
    manifest, namespace = copy.deepcopy(manifest), Ref.of(manifest).namespace
    for kind, holder, key in list(pod_mentions(dig(pod_template(manifest), "spec", default={}))):
        if (ref := Ref("", kind, namespace, holder[key])) in copied:
            holder[key] = twin_of(ref).name
    return manifest


def _twin(manifest: Object) -> Object:
    ref = twin_of(Ref.of(manifest))
    metadata = {"name": ref.name, "namespace": ref.namespace, "labels": {LABEL: ref.name}}
    metadata = replaced(metadata, ("annotations",), annotations_of(manifest) or None)
    return replaced({**manifest, "metadata": metadata}, ("immutable",), None)


def _canary(deployment: Object, count: int) -> Object:
    """It selects by its own label alone, so that a pod can lose a Service's labels and stay its own."""
    twin = _twin(deployment)
    own = labels_of(twin)
    template = pod_template(deployment)
    template = replaced(template, ("metadata", "labels"), labels_of(template) | own)
    kept = {
        key: value for key, value in deployment["spec"].items() if key in ("minReadySeconds", "progressDeadlineSeconds")
    }
    return {**twin, "spec": {**kept, "replicas": count, "selector": {"matchLabels": own}, "template": template}}


def remove(twins: Sequence[Object], cluster: Cluster, drain: float) -> None:
    """Out of the Services first: a pod that is simply deleted stops while it is still being sent requests."""
    deployments = [twin for twin in twins if twin["kind"] == "Deployment"]
    leaving = [pod for deployment in deployments for pod in _leave_services(deployment, cluster)]
    if leaving:
        _await_drained(leaving, cluster, drain)
    for deployment in deployments:
        cluster.delete(deployment, "Foreground")
    cluster.await_gone(deployments)
    parallel.each(cluster.delete, [twin for twin in twins if twin not in deployments])


def _leave_services(deployment: Object, cluster: Cluster) -> list[Object]:
    ref, labels = Ref.of(deployment), labels_of(pod_template(deployment))
    selectors = [dig(service, "spec", "selector", default={}) for service in cluster.items(SERVICES, ref.namespace)]
    keys = {min(selector) for selector in selectors if selects(selector, labels) and LABEL not in selector}
    serving = [pod for pod in cluster.items(PODS, ref.namespace, f"{LABEL}={ref.name}") if not is_terminating(pod)]
    if not keys or not any(map(pods.is_ready, serving)):
        return []
    parallel.each(lambda pod: cluster.patch(pod, {"metadata": {"labels": dict.fromkeys(keys)}}), serving)
    return serving


def _await_drained(leaving: Sequence[Object], cluster: Cluster, drain: float) -> None:
    uids, namespaces = set(map(uid_of, leaving)), {Ref.of(pod).namespace for pod in leaving}

    def look() -> Observation:
        slices = [found for namespace in namespaces for found in cluster.items(_SLICES, namespace)]
        listed = uids & {dig(endpoint, "targetRef", "uid") for s in slices for endpoint in entries(s, "endpoints")}
        state = State.PROGRESSING if listed else State.HEALTHY
        return Observation(state, "taking the canaries out of their Services", timeout=30)

    with suppress(ApiError, Failed):  # then time alone must do
        cluster.context.wait(look, poll=0.5)
    cluster.context.clock.sleep(drain)
