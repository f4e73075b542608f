"""Removing the fields that people have added to live objects, which no apply does."""

from collections.abc import Mapping
from functools import partial

from deployer.errors import Transient
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import Cluster
from deployer.kube.delivery.bundles import WITHHELD
from deployer.kube.delivery.drift import added_paths
from deployer.kube.objects import order, takeover
from deployer.kube.objects.model import Object, Ref
from deployer.kube.objects.ownership import MANAGER
from deployer.kube.objects.traits import is_one_off


def remove(cluster: Cluster, manifests: Mapping[Ref, Object], manager: str = MANAGER) -> None:
    """`manager` is who applied the manifests."""

    def attempt(manifest: Object, path: str) -> None:
        if (live := cluster.read(path)) and (added := list(added_paths(manifest, live, manager))):
            try:
                cluster.api.call("PUT", path, takeover.predicted({}, live, added), {"fieldManager": MANAGER})
            except ApiError as error:
                raise Transient(error.cause) if error.code == 409 else error from None

    lasting = {
        ref: m for ref, m in manifests.items() if order.is_resource(m) and not is_one_off(m) and WITHHELD not in m
    }
    for ref, live in cluster.fetch(lasting.values()).items():
        if any(added_paths(lasting[ref], live, manager)):
            cluster.context.retry.write(partial(attempt, lasting[ref], cluster.path_of(live)))
