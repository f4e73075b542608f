"""The guards and the extra steps of Deployments, StatefulSets, DaemonSets and Services."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from deployer.targets.kubernetes import health, pods, surge
from deployer.targets.kubernetes.cluster import EVENTS, PODS, QUOTAS, REPLICA_SETS, Cluster
from deployer.targets.kubernetes.kinds import Change, Judged, Workload
from deployer.targets.kubernetes.objects import (
    Object,
    Ref,
    dig,
    is_terminating,
    labels_of,
    name_of,
    pod_template,
    replaced,
    selector_text,
    selects,
)
from deployer.targets.kubernetes.ownership import captured
from deployer.targets.kubernetes.survey import Survey
from deployer.targets.values import Finding, Observation, State

if TYPE_CHECKING:
    from deployer.targets.kubernetes.applier import Applier


def _not_rolled_out(change: Change) -> list[Finding]:
    spec = dig(change.result, "spec")
    why = (
        "is paused" if dig(spec, "paused") else "updates OnDelete" * (dig(spec, "updateStrategy", "type") == "OnDelete")
    )
    if why and (change.replaces_pods or (change.live is None and dig(spec, "paused"))):
        return [Finding("not-rolled-out", f"{change.ref} {why}, so no pod would run the new version")]
    return []


class Deployment(Workload):
    def __init__(self) -> None:
        super().__init__(health.deployment, REPLICA_SETS)

    def preflight(self, change: Change, applier: "Applier") -> Sequence[Finding]:
        findings, live, wanted = _not_rolled_out(change), change.live, change.result
        if not (live and wanted and change.replaces_pods) or self._rolls_first(change, applier):
            return findings
        count = health.replicas(wanted)
        if short := surge.shortage(live, wanted, count, _quotas(change, applier)):
            deadlock = health.surge_deadlock(count, health.rolling_limits(wanted, count)[0])
            message = f"{change.ref} cannot roll: {short.text}. {deadlock}"
            findings.append(Finding("no-room-to-surge", message, warning=not short.hopeless))
        return findings

    def apply(self, change: Change, applier: "Applier") -> None:
        if change.live and self._rolls_first(change, applier):
            count = health.replicas(change.live)
            applier.context.say(f"{change.ref} rolls at {count} replicas first: scaled up, it has no room to surge")
            smaller = replace(change, manifest=replaced(change.manifest, ("spec", "replicas"), count))
            applier.carry_out(smaller)
            applier.await_healthy([change.manifest])
            change = replace(change, live=applier.cluster.find(change.ref))
        applier.carry_out(change)

    def capture(self, live: Object, survey: Survey) -> Object:
        """If its last rollout never got a pod up, the version to go back to is the one that serves."""
        scene = self.scene(live, survey)
        serving = max(
            scene.children, key=lambda child: dig(child, "status", "availableReplicas", default=0), default={}
        )
        if dig(health.newest_set(scene), "status", "availableReplicas") or not dig(
            serving, "status", "availableReplicas"
        ):
            return captured(live)
        return replaced(captured(live), ("spec", "template"), health.template_of_set(serving))

    def _rolls_first(self, change: Change, applier: "Applier") -> bool:
        if not (change.live and change.replaces_pods) or applier.is_autoscaled(change.ref):
            return False
        wanted = change.result or change.manifest
        grows = health.replicas(wanted) > health.replicas(change.live)
        return grows and surge.rolls_before_scaling(change.live, wanted, _quotas(change, applier))


def _quotas(change: Change, applier: "Applier") -> list[Object]:
    return applier.as_it_will_be(QUOTAS, change.ref.namespace)


class ReplicaSet(Workload):
    def __init__(self) -> None:
        super().__init__(health.replica_set)

    def preflight(self, change: Change, applier: "Applier") -> Sequence[Finding]:
        if change.replaces_pods and dig(change.live, "status", "replicas"):
            return [
                Finding("not-rolled-out", f"{change.ref} never replaces its pods, so none would run the new version")
            ]
        return ()


class DaemonSet(Workload):
    def __init__(self) -> None:
        super().__init__(health.daemon_set)

    def preflight(self, change: Change, applier: "Applier") -> Sequence[Finding]:
        return _not_rolled_out(change)


class StatefulSet(Workload):
    def __init__(self) -> None:
        super().__init__(health.stateful_set)

    def preflight(self, change: Change, applier: "Applier") -> Sequence[Finding]:
        return _not_rolled_out(change)

    def apply(self, change: Change, applier: "Applier") -> None:
        applier.carry_out(change)
        if change.live:
            unstick(change.manifest, applier.cluster)


def unstick(manifest: Object, cluster: Cluster) -> None:
    """A StatefulSet waits for a broken pod to become ready before it replaces it, which is for ever."""

    def look() -> Observation:
        live = cluster.find(Ref.of(manifest))
        lagging = live and dig(live, "status", "observedGeneration", default=0) < live["metadata"]["generation"]
        return Observation(State.PROGRESSING if lagging else State.HEALTHY, f"{Ref.of(manifest)} is applied")

    cluster.context.wait(look)
    live = cluster.find(Ref.of(manifest))
    if live is None or dig(live, "spec", "updateStrategy", "type") == "OnDelete":
        return
    for pod in Survey(cluster).scene(live).pods:
        if not (pods.is_ready(pod) or is_terminating(pod) or health.is_updated(live, pod)):
            cluster.context.say(f"deleting pod {name_of(pod)}, which is not ready and would hold up the update")
            cluster.delete(pod)


class Service(Judged):
    def __init__(self) -> None:
        super().__init__(health.service, [EVENTS])

    def preflight(self, change: Change, applier: "Applier") -> Sequence[Finding]:
        """Every pod can be healthy while a mistyped selector sends them nothing."""
        old, new = (dig(item, "spec", "selector", default={}) for item in (change.live, change.result))
        if not old or not new or old == new:
            return ()
        namespace = change.ref.namespace
        coming = [labels_of(pod_template(m)) for ref, m in applier.bundle.items() if ref.namespace == namespace]
        if any(selects(new, labels) for labels in coming):
            return ()
        present = [labels_of(pod) for pod in applier.cluster.items(PODS, namespace, metadata_only=True)]
        if any(selects(new, labels) for labels in present) or not any(selects(old, labels) for labels in present):
            return ()
        message = f"{change.ref} has pods now, but its new selector ({selector_text(new)}) would match none"
        return [Finding("selects-nothing", message, warning=applier.context.policy.follows)]
