"""Applying a manifest to an object whose fields others manage: handing those over first, or trying the outcome."""

from collections.abc import Callable, Sequence

from deployer.errors import Transient
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import Cluster
from deployer.kube.delivery import refusals
from deployer.kube.objects import takeover
from deployer.kube.objects.field_sets import Path
from deployer.kube.objects.model import Object, replaced
from deployer.kube.objects.ownership import MANAGER

_VERSION = ("metadata", "resourceVersion")
Apply = Callable[[Object | None], Object]  # is given the live object, and returns the server's answer


def take_over(cluster: Cluster, manifest: Object, live: Object, apply: Apply, *, afresh: bool) -> Object:
    """With `afresh`, the object is read again even if no field changes hands."""

    def handed_over(blocking: Sequence[Path]) -> Object | None:
        if afresh or takeover.handed_over(manifest, live, blocking):
            return rewrite(cluster, live, lambda fresh: takeover.handed_over(manifest, fresh, blocking))
        return live

    try:
        return apply(handed_over(()))
    except ApiError as error:
        if not (_is_curable(error) and (blocking := takeover.blocking(manifest, live, error.causes))):
            raise
    return apply(handed_over(blocking))


def try_takeover(cluster: Cluster, manifest: Object, live: Object, dry_run: Apply) -> Object:
    """A dry run cannot hand fields over first, so those that would leave with that are removed here."""
    leaving = takeover.leaving(manifest, live)
    try:
        result = dry_run(live)
    except ApiError as error:
        if not (_is_curable(error) and (leaving := [*leaving, *takeover.blocking(manifest, live, error.causes)])):
            raise
        return try_whole(cluster, takeover.predicted(manifest, live, leaving))
    result = takeover.predicted({}, result, leaving) if leaving else result
    may_be_defaults = any(path[0] == "f:spec" for path in leaving)
    return try_whole(cluster, result) if may_be_defaults else result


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


def _is_curable(error: ApiError) -> bool:
    return error.code == 422 and not refusals.is_immutable(error)


def _on_latest(request: Callable[[], Object]) -> Object:
    try:
        return request()
    except ApiError as error:
        raise Transient(error.cause) if error.code == 409 else error from None
