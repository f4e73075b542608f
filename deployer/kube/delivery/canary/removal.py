"""Deleting canaries without losing a request."""

from collections.abc import Sequence

from deployer import parallel
from deployer.kube.client.cluster import PODS, SERVICES, Cluster
from deployer.kube.delivery.canary.copies import LABEL, is_canary
from deployer.kube.delivery.canary.traffic import await_briefly, endpoints
from deployer.kube.health import pods
from deployer.kube.health.services import selector_of
from deployer.kube.objects.model import Object, Ref, is_terminating, labels_of, uid_of
from deployer.kube.objects.selectors import selects


def remove(made: Sequence[Object], cluster: Cluster, drain: float) -> None:
    """Out of the Services first: a pod that is simply deleted stops while it is still being sent requests."""
    deployments = [item for item in made if item["kind"] == "Deployment"]
    if leaving := [pod for deployment in deployments for pod in _leave_services(deployment, cluster)]:
        await_briefly(cluster, lambda: _still_listed(leaving, cluster))
        cluster.context.clock.sleep(drain)
    for deployment in deployments:
        cluster.delete(deployment, "Foreground")
    cluster.await_gone(deployments)
    parallel.each(cluster.delete, [item for item in made if item not in deployments])


def pods_of(copy: Ref, cluster: Cluster) -> list[Object]:
    return [pod for pod in cluster.items(PODS, copy.namespace, f"{LABEL}={copy.name}") if not is_terminating(pod)]


def _leave_services(deployment: Object, cluster: Cluster) -> list[Object]:
    ref = Ref.of(deployment)
    selectors = [selector_of(service) for service in cluster.items(SERVICES, ref.namespace) if not is_canary(service)]
    serving = pods_of(ref, cluster)
    keys = {min(s) for s in selectors if LABEL not in s and any(selects(s, labels_of(pod)) for pod in serving)}
    if not keys or not any(map(pods.is_ready, serving)):
        return []
    parallel.each(lambda pod: cluster.patch(pod, {"metadata": {"labels": dict.fromkeys(keys)}}), serving)
    return serving


def _still_listed(leaving: Sequence[Object], cluster: Cluster) -> str | None:
    listed = {uid for namespace in {Ref.of(pod).namespace for pod in leaving} for uid in endpoints(cluster, namespace)}
    return None if listed.isdisjoint(map(uid_of, leaving)) else "taking the canaries out of their Services"
