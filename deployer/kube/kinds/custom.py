"""Custom resources: reading their definition and what they own, for a verdict on their status."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from deployer.errors import Evidence
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import DEPLOYMENTS, PODS, REPLICA_SETS, STATEFUL_SETS, Cluster, Resource
from deployer.kube.health import pods
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.health.custom import owned_pods, verdict
from deployer.kube.health.custom.definition import Definition
from deployer.kube.health.diagnosis import pod_evidence
from deployer.kube.health.verdicts import Snapshot, Verdict
from deployer.kube.kinds.base import Kind
from deployer.kube.objects.model import Object, Ref, group_of, is_built_in
from deployer.kube.objects.traits import is_stateless

_DEFINITIONS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False)
_DEFINITION_SECONDS = 10
_WORKLOADS = (DEPLOYMENTS, STATEFUL_SETS, REPLICA_SETS, Resource("apps/v1", "DaemonSet", "daemonsets"))


@dataclass(frozen=True)
class _CustomSnapshot(Snapshot):
    definition: Definition = field(default_factory=Definition)


class CustomResource(Kind):
    has_health = True
    watched = (PODS,)

    def snapshot(self, live: Object, view: ClusterView) -> Snapshot:
        workloads, owned = [], []
        ref = Ref.of(live)
        if ref.namespace and not is_stateless(*ref.type):
            with suppress(ApiError):  # the status alone decides for an account that may not list these
                workloads = [found for resource in _WORKLOADS for found in view.owned_by(live, resource)]
                sets = [s for w in workloads if w["kind"] == "Deployment" for s in view.owned_by(w, REPLICA_SETS)]
                owned = [pod for owner in (live, *workloads, *sets) for pod in view.owned_by(owner, PODS)]
        return _CustomSnapshot(live, view.facts, owned, workloads, definition=_definition_of(live, view))

    def judge(self, snapshot: Snapshot) -> Verdict:
        return verdict.judge(snapshot, snapshot.definition if isinstance(snapshot, _CustomSnapshot) else Definition())

    def evidence(self, snapshot: Snapshot, view: ClusterView) -> Sequence[Evidence]:
        unwell = [pod for pod in snapshot.pods if owned_pods.is_crashing(pod) or pods.trouble(pod, snapshot.facts)]
        return pod_evidence(view, unwell[0]) if unwell else ()


def _definition_of(item: Object, view: ClusterView) -> Definition:
    resource = view.cluster.resource(item)
    if resource is None or is_built_in(Ref.of(item).group):
        return Definition()
    return _read_definition(view.cluster, resource, view.facts.now // _DEFINITION_SECONDS)


@lru_cache
def _read_definition(cluster: Cluster, resource: Resource, period: float) -> Definition:
    """Definitions are large, so each is read once in a period, and not for every object at every look."""
    try:
        found = cluster.get(_DEFINITIONS, "", f"{resource.plural}.{group_of(resource.api_version)}")
    except ApiError:  # a namespace's account may not read them
        return Definition()
    return Definition.of(found, resource.api_version) if found else Definition()
