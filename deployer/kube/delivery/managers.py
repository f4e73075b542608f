"""The two requests of a takeover: changing who manages an object's fields, and trying the outcome."""

from collections.abc import Callable

from deployer.errors import Transient
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import Cluster
from deployer.kube.objects.model import Object, replaced
from deployer.kube.objects.ownership import MANAGER

_VERSION = ("metadata", "resourceVersion")


def rewrite(cluster: Cluster, live: Object, managers_for: Callable[[Object], list[Object] | None]) -> Object | None:
    """Sets its `managedFields`, unless they come out as None. Returns the object as it is now."""
    path, headers = cluster.path_of(live), {"Content-Type": "application/merge-patch+json"}

    def attempt() -> Object | None:
        fresh = cluster.read(path)
        if fresh is None or (managers := managers_for(fresh)) is None:
            return fresh
        body = {"metadata": {"managedFields": managers, "resourceVersion": fresh["metadata"]["resourceVersion"]}}
        return _on_latest(lambda: cluster.api.call("PATCH", path, body, {"fieldManager": MANAGER}, headers))

    return cluster.context.retry.write(attempt)


def try_whole(cluster: Cluster, item: Object) -> Object:
    """A dry run of replacing the live object with this one."""
    path, query = cluster.path_of(item), {"dryRun": "All", "fieldValidation": "Strict"}

    def attempt() -> Object:
        body = replaced(item, _VERSION, (cluster.read(path) or item)["metadata"]["resourceVersion"])
        return _on_latest(lambda: cluster.api.call("PUT", path, body, query))

    return cluster.context.retry.read(attempt)


def _on_latest(request: Callable[[], Object]) -> Object:
    try:
        return request()
    except ApiError as error:
        raise Transient(error.cause) if error.code == 409 else error from None
