"""The guards and the extra steps of Deployments, StatefulSets, DaemonSets and Services."""

from collections.abc import Sequence
from dataclasses import replace

from deployer.contracts.values import Finding, Observation, State
from deployer.kube.client.cluster import EVENTS, QUOTAS, REPLICA_SETS, Cluster
from deployer.kube.health import builtin, pods, routing, surge
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.health.verdicts import refused_pods
from deployer.kube.kinds import revisions
from deployer.kube.kinds.base import ApplyContext, Change, Judged, Workload
from deployer.kube.objects.model import (
    Object,
    Ref,
    dig,
    is_terminating,
    labels_of,
    name_of,
    replaced,
)
from deployer.kube.objects.ownership import captured
from deployer.kube.objects.traits import holds_back


def _findings(change: Change, applier: ApplyContext) -> list[Finding]:
    spec = dig(change.result, "spec")
    why = holds_back(change.result or {})
    if why and (change.replaces_pods or (change.live is None and dig(spec, "paused"))):
        return [Finding("not-rolled-out", f"{change.ref} {why}, so no pod would run the new version")]
    return list(routing.of_workload(change, applier))


class Deployment(Workload):
    def __init__(self) -> None:
        super().__init__(builtin.deployment, REPLICA_SETS)

    def preflight(self, change: Change, applier: ApplyContext) -> Sequence[Finding]:
        findings, live, wanted = _findings(change, applier), change.live, change.result
        if not (live and wanted and change.replaces_pods) or self._rolls_first(change, applier):
            return findings
        count = builtin.replicas(wanted)
        if (short := surge.shortage(live, wanted, count, _quotas(change, applier))) and short.hopeless:
            deadlock = builtin.surge_deadlock(count, builtin.rolling_limits(wanted, count)[0])
            message = f"{change.ref} cannot roll: {short.text}. {deadlock}"
            findings.append(Finding("no-room-to-surge", message))
        return findings

    def apply(self, change: Change, applier: ApplyContext) -> None:
        if change.live and self._rolls_first(change, applier):
            count = builtin.replicas(change.live)
            applier.context.say(f"{change.ref} rolls at {count} replicas first: scaled up, it has no room to surge")
            smaller = replace(change, manifest=replaced(change.manifest, ("spec", "replicas"), count))
            applier.carry_out(smaller)
            applier.await_healthy([change.manifest])
            change = replace(change, live=applier.cluster.find(change.ref))
        applier.carry_out(change)

    def capture(self, live: Object, view: ClusterView) -> Object:
        """If its last rollout never got a pod up, the version to go back to is the one that serves."""
        snapshot = self.snapshot(live, view)
        serving = max(
            snapshot.children, key=lambda child: dig(child, "status", "availableReplicas", default=0), default={}
        )
        if dig(builtin.newest_set(snapshot), "status", "availableReplicas") or not dig(
            serving, "status", "availableReplicas"
        ):
            return captured(live)
        return revisions.with_template(live, builtin.template_of_set(serving))

    def _rolls_first(self, change: Change, applier: ApplyContext) -> bool:
        if not (change.live and change.replaces_pods) or applier.is_autoscaled(change.ref):
            return False
        wanted = change.result or change.manifest
        grows = builtin.replicas(wanted) > builtin.replicas(change.live)
        return grows and surge.rolls_before_scaling(change.live, wanted, _quotas(change, applier))


def _quotas(change: Change, applier: ApplyContext) -> list[Object]:
    return applier.as_it_will_be(QUOTAS, change.ref.namespace)


class DaemonSet(Workload):
    def __init__(self) -> None:
        super().__init__(builtin.daemon_set)

    def preflight(self, change: Change, applier: ApplyContext) -> Sequence[Finding]:
        return [*_findings(change, applier), *routing.of_daemon_set(change, applier)]

    def capture(self, live: Object, view: ClusterView) -> Object:
        return revisions.as_it_serves(live, view, lambda pod: builtin.is_of_generation(live, pod))


class StatefulSet(Workload):
    def __init__(self) -> None:
        super().__init__(builtin.stateful_set)

    def preflight(self, change: Change, applier: ApplyContext) -> Sequence[Finding]:
        return _findings(change, applier)

    def apply(self, change: Change, applier: ApplyContext) -> None:
        applier.carry_out(change)
        if change.live:
            unstick(change.ref, applier.cluster, backwards=applier.backwards)

    def capture(self, live: Object, view: ClusterView) -> Object:
        newest = dig(live, "status", "updateRevision")
        return revisions.as_it_serves(live, view, lambda pod: labels_of(pod).get(revisions.HASH) == newest)


def unstick(ref: Ref, cluster: Cluster, *, backwards: bool) -> None:
    """A StatefulSet waits for a broken pod to become ready before it replaces it, which is for ever."""

    def look() -> Observation:
        live = cluster.find(ref)
        lagging = live and dig(live, "status", "observedGeneration", default=0) < live["metadata"]["generation"]
        return Observation(State.PROGRESSING if lagging else State.HEALTHY, f"{ref} is applied")

    cluster.context.wait(look)
    _see_through(ref, cluster, backwards=backwards)


def _see_through(ref: Ref, cluster: Cluster, *, backwards: bool) -> None:
    """A pod of a bad version may be ready now and stuck a moment later. A fault in a new pod is for the verdict."""

    def look() -> Observation:
        outdated, troubled = delete_stuck_pods(ref, cluster)
        doubted = [pod for pod in outdated if backwards or pods.crashes(pod)]
        state = State.PROGRESSING if doubted and not troubled else State.HEALTHY
        return Observation(state, f"{ref}: {len(outdated)} old pods left", progress=len(outdated))

    if look().state is not State.HEALTHY:
        cluster.context.wait(look)


def delete_stuck_pods(ref: Ref, cluster: Cluster) -> tuple[list[Object], bool]:
    """Returns the outdated pods that are left, and whether an updated one is in trouble."""
    live = cluster.find(ref)
    if live is None or dig(live, "spec", "updateStrategy", "type") == "OnDelete":
        return [], False
    snapshot, outdated, troubled = ClusterView(cluster).snapshot(live), [], False
    for pod in (pod for pod in snapshot.pods if not is_terminating(pod)):
        if builtin.is_updated(live, pod):
            troubled |= bool(not pods.is_ready(pod) and (pods.crashes(pod) or pods.trouble(pod, snapshot.facts)))
        elif pods.is_ready(pod):
            outdated.append(pod)
        else:
            cluster.context.say(f"deleting pod {name_of(pod)}, which is not ready and would hold up the update")
            cluster.delete(pod)
    return outdated, troubled or bool(refused_pods(snapshot, live))


class Service(Judged):
    def __init__(self) -> None:
        super().__init__(builtin.service, [EVENTS])

    def preflight(self, change: Change, applier: ApplyContext) -> Sequence[Finding]:
        return list(routing.of_service(change, applier))
