"""What every target on a Kubernetes cluster does alike: connect, explain, reach a pod, and replace one."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from deployer.caching import cached_property
from deployer.contracts.protocols import Recreates, Target
from deployer.contracts.values import Fence, Finding, Instance, Observation, State, Version
from deployer.errors import Evidence, Failed, Refused, Transient
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import NODES, PODS, Cluster
from deployer.kube.delivery.canary.copies import copy_ref
from deployer.kube.delivery.canary.stage import Stage
from deployer.kube.health.builtin import replicas
from deployer.kube.health.diagnosis import diagnose
from deployer.kube.health.monitor import Monitor
from deployer.kube.health.pods import has_ended
from deployer.kube.health.proof import Proof, key_of
from deployer.kube.kinds.base import Change
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects.model import (
    Object,
    Ref,
    annotation,
    controller_of,
    dig,
    entries,
    explain,
    is_terminating,
    name_of,
    pod_template,
    uid_of,
)
from deployer.kube.settings import ClusterSettings

C = TypeVar("C", bound=ClusterSettings)
_CORDONED = "deployer/cordoned"


class ClusterTarget(Target[C], Recreates):
    """A subclass observes through `monitor`, which is how the rest knows its pods."""

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.settings, self.context)

    @cached_property
    def monitor(self) -> Monitor:
        return Monitor(self.cluster, self.settings.health, kind_of, direct=self._reaches_pods_directly)

    @property
    def _reaches_pods_directly(self) -> bool:
        reach = self.settings.reach
        return reach == "direct" or (reach == "auto" and not self.cluster.connection.context)

    @abstractmethod
    def planned(self) -> tuple[Sequence[Change], Sequence[Stage]] | None:
        """By the last preflight: a change for each object and due hook, and the canaries' stages. None once applied."""

    def predict(self, others: Iterable[Target[Any]]) -> Sequence[Finding]:
        changes, stages = self.planned() or ((), ())
        if not any(change.action != "none" and pod_template(change.manifest) for change in changes):
            return ()
        from deployer.kube.prediction.predictor import PlannedChanges, predict

        theirs: list[Change] = []
        unknown = False
        for other in others:
            if not isinstance(other, ClusterTarget) or (planned := other.planned()) is None:
                unknown = True
            else:
                theirs += planned[0]  # whatever its server is called, it may be this cluster
        copies = {ref: manifest for stage in stages for ref, manifest in stage.objects.items()}
        canaries = {c.ref: replicas(copies[copy_ref(c.ref)]) for c in changes if copy_ref(c.ref) in copies}
        return predict(PlannedChanges(changes, canaries, theirs, unknown, self.settings.health), self.cluster)

    def prove(self, version: Version, observation: Observation) -> Sequence[str]:
        canaries = observation.state is State.CANARIES_READY
        proof = self.monitor.prove(canaries=canaries)

        def look() -> Observation:
            nonlocal proof
            seen, proof = self.observe(version), Proof()
            if seen.state is not observation.state:
                return seen
            proof = self.monitor.prove(canaries=canaries)
            return proof.applied_to(seen, self.context.policy.wait)

        if proof.faults or proof.awaited:
            try:
                self.context.wait(look)
            except Failed as failure:
                failure.suspects = failure.suspects or [fault.suspect for fault in proof.faults if fault.suspect]
                raise
        return proof.unproven

    def will_apply(self, key: str) -> Object | None:
        due = (change for change in self.monitor.planned if change.action != "none")
        return next((change.manifest for change in due if key_of(change.ref, self.cluster) == key), None)

    def diagnose(self, version: Version, suspects: Sequence[str]) -> Sequence[Evidence]:
        return diagnose(self.monitor, suspects)

    @contextmanager
    def reach(self, instance: Instance, port: str) -> Iterator[tuple[str, int] | None]:
        pod, number = self.monitor.pods.get(instance.id), instance.ports.get(port)
        if port.isdecimal() and not self._is_anothers_port(instance, int(port)):
            number = int(port)
        if pod is None or not number:
            yield None
        elif self._reaches_pods_directly and instance.host:
            yield instance.host, number
        else:
            from deployer.kube.client.forwarding import forward

            try:
                with forward(self.cluster.api, Ref.of(pod), number) as address:
                    yield address
            except Transient:
                with suppress(ApiError):
                    self._require_running(pod)
                raise

    def _require_running(self, pod: Object) -> None:
        """To a forward into a pod that has ended the kubelet answers 500, as if it were itself at fault."""
        now = self.cluster.get(PODS, pod["metadata"]["namespace"], name_of(pod))
        if now is None or uid_of(now) != uid_of(pod) or is_terminating(now):
            raise ConnectionError(f"pod {name_of(pod)} has been deleted")
        if has_ended(now):
            raise ConnectionError(f"pod {name_of(pod)} has ended: {explain(now['status'])}".rstrip(": "))

    def _is_anothers_port(self, instance: Instance, number: int) -> bool:
        """Pods need not declare their ports; but if some declare this one, the check is meant for those."""
        peers = [i for verdict in self.monitor.verdicts.values() for i in verdict.instances if i.current]
        return number not in instance.ports.values() and any(number in peer.ports.values() for peer in peers)

    def fences_for(self, instance: Instance, observation: Observation) -> Sequence[Fence]:
        pod = self.monitor.pods.get(instance.id)
        asked = self.settings.cordon or self.context.allows("cordon")
        if not (asked and instance.node and pod) or dig(controller_of(pod), "kind") == "DaemonSet":
            return ()
        node = self.cluster.get(NODES, "", instance.node)
        if node is None or dig(node, "spec", "unschedulable"):
            return ()
        if not any(
            name_of(other) != instance.node for other in self.cluster.items(NODES, "", "", "spec.unschedulable=false")
        ):
            self.context.warn(f"node {instance.node} is not cordoned, since no other node takes pods")
            return ()
        return [Fence(f"cordon/{instance.node}", f"cordon on node {instance.node}")]

    def set_fence(self, fence: Fence, raised: bool) -> None:
        """The annotation tells our cordon from one that someone else set in the meantime."""
        node = self.cluster.get(NODES, "", fence.id.removeprefix("cordon/"))
        who = f"{self.cluster.namespace}/{self.context.plan}/{self.context.step}"
        if node and (not dig(node, "spec", "unschedulable") if raised else annotation(node, _CORDONED)):
            marks = {"annotations": {_CORDONED: who if raised else None}}
            self.cluster.patch(node, {"metadata": marks, "spec": {"unschedulable": raised or None}})

    def data_at_risk(self, instance: Instance) -> str | None:
        """A Deployment's pods lose their scratch space in every rollout; a StatefulSet's may have no other."""
        pod = self.monitor.pods.get(instance.id, {})
        volumes = entries(pod, "spec", "volumes") if dig(controller_of(pod), "kind") == "StatefulSet" else []
        local = [volume["name"] for volume in volumes if "emptyDir" in volume or "ephemeral" in volume]
        return f"{instance.label} loses what is in its volume {', '.join(local)}" if local else None

    def recreate(self, instance: Instance, version: Version) -> None:
        pod = self.monitor.pods.get(instance.id)
        if pod is None or dig(controller_of(pod), "kind") in (None, "Job"):
            raise Refused("not-replaceable", f"nothing would make {instance.label} again as it was; deploy it anew")
        self.cluster.delete(pod)
        self.cluster.await_gone([pod])
