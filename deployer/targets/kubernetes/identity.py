"""Whether a record belongs with the manifests, going by the workloads that both have."""

from collections.abc import Collection

from deployer.kube.client.cluster import Cluster
from deployer.kube.delivery.bundles import Bundle
from deployer.kube.delivery.canary.copies import is_canary
from deployer.kube.objects import order
from deployer.kube.objects.model import Ref, controller_of, pod_template
from deployer.kube.objects.traits import WORKLOAD_TIER, is_active, is_one_off, tier


def keeps_a_workload(live: Bundle, kept: Collection[Ref]) -> bool:
    """Where nothing runs pods that last, the Jobs and the custom resources count."""
    running = {
        ref: m for ref, m in live.items() if is_active(ref) and tier(ref) >= WORKLOAD_TIER and order.is_resource(m)
    }
    lasting = [ref for ref, manifest in running.items() if pod_template(manifest) and not is_one_off(manifest)]
    return not running or any(ref in kept for ref in lasting or running)


def inherits(owned: Collection[Ref], wanted: Bundle, cluster: Cluster) -> bool:
    """The manifests name every workload that is left of `owned`; if there is none, they are mostly the same objects."""
    resources = {ref: cluster.resource_of(*ref.type) for ref in owned if tier(ref) >= WORKLOAD_TIER}
    live = cluster.fetch(ref.stub(resource.api_version) for ref, resource in resources.items() if resource)
    workloads = [
        ref
        for ref, item in live.items()
        if pod_template(item) and not (is_one_off(item) or controller_of(item) or is_canary(item))
    ]
    if workloads:
        return all(ref in wanted for ref in workloads)
    old, new = ({ref for ref in refs if ref.kind != "Namespace"} for refs in (owned, wanted))
    return 2 * len(old & new) > len(old) or bool(new and new <= old)
