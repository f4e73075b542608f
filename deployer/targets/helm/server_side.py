"""The server's dry run of one object as Helm would apply it, and clearing the way for that apply."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from deployer.kube.client.api import ApiError
from deployer.kube.delivery import managers, refusals
from deployer.kube.objects import field_sets, takeover
from deployer.kube.objects.field_sets import Path
from deployer.kube.objects.model import Object, dig, labels_of, replaced, uid_of
from deployer.kube.objects.ownership import captured
from deployer.targets.helm.release import Release

_MANAGER = "helm"


@dataclass
class DryRun:
    result: Object | None = None
    error: ApiError | None = None
    conflicts: dict[str, list[str]] = field(default_factory=dict)  # with managers other than Helm
    blocking: Sequence[Path] = ()  # live fields that cannot stay beside the manifest's, such as a probe's other handler

    @property
    def is_immutable(self) -> bool:
        return self.error is not None and refusals.is_immutable(self.error)


def marked(manifest: Object, release: Release) -> Object:
    annotations = {**dig(manifest, "metadata", "annotations", default={}), **release.marks}
    labels = {**labels_of(manifest), "app.kubernetes.io/managed-by": "Helm"}
    return {**manifest, "metadata": {**manifest["metadata"], "annotations": annotations, "labels": labels}}


def dry_run(manifest: Object, live: Object | None, release: Release) -> DryRun:
    cluster, body, tried = release.cluster, marked(manifest, release), DryRun()

    def send(method: str, sent: Object, force: bool = False) -> Object:
        query = {"dryRun": "All", "fieldManager": _MANAGER, "force": "true" if force else ""}
        headers = {"Content-Type": "application/apply-patch+yaml"} if method == "PATCH" else None
        path = cluster.path_of(manifest)
        return cluster.context.retry.read(lambda: cluster.api.call(method, path, sent, query, headers))

    try:
        try:
            tried.result = send("PATCH", body)
        except ApiError as error:
            if not (conflicts := refusals.conflicts(error)):
                raise
            conflicts.pop(_MANAGER, None)
            tried.conflicts = dict(conflicts)
            tried.result = send("PATCH", body, force=True)
    except ApiError as error:
        tried.error = None if cluster.skips_dry_run(error) else error
    if live and tried.error and tried.error.code == 422 and not tried.is_immutable:
        # Something may be merged in that Helm would drop, such as the other handler of a probe.
        blocking = takeover.blocking(body, live, tried.error.causes)
        try:
            return DryRun(
                send("PUT", replaced(body, ("metadata", "uid"), uid_of(live))), None, tried.conflicts, blocking
            )
        except ApiError as error:
            tried.error = error if error.code == 422 and not refusals.is_immutable(error) else None
            tried.blocking = blocking
    return tried


def apply_as_helm(manifest: Object, release: Release) -> None:
    """Make an object ahead of the upgrade, which then finds it the release's own."""
    cluster, body, query = release.cluster, marked(manifest, release), {"fieldManager": _MANAGER}
    headers = {"Content-Type": "application/apply-patch+yaml"}
    cluster.context.retry.write(lambda: cluster.api.call("PATCH", cluster.path_of(manifest), body, query, headers))


def hand_to_helm(live: Object, paths: Sequence[Path], release: Release) -> None:
    """Have Helm's next server-side apply remove these fields. No value changes until then."""
    managers.rewrite(release.cluster, live, lambda fresh: takeover.claimed(fresh, paths, _MANAGER))


def with_fields(manifest: Object, live: Object, paths: Sequence[Path]) -> Object:
    """The manifest with these fields of the live object, so that Helm's client-side patch removes them."""
    extras = (extra.path for extra in field_sets.extras(manifest, live))
    others = {extra for extra in extras if not any(path[: len(extra)] == extra for path in paths)}
    return {**captured(field_sets.merged(manifest, live, others)), "metadata": manifest["metadata"]}
