"""The server's dry run of one object as Helm would apply it. Nothing here writes."""

from dataclasses import dataclass, field

from deployer.kube.client.api import ApiError
from deployer.kube.delivery import refusals
from deployer.kube.objects.model import Object, dig, labels_of, replaced, uid_of
from deployer.targets.helm.release import Release

_MANAGER = "helm"


@dataclass
class Trial:
    result: Object | None = None
    error: ApiError | None = None
    conflicts: dict[str, list[str]] = field(default_factory=dict)  # with managers other than Helm

    @property
    def is_immutable(self) -> bool:
        return self.error is not None and refusals.is_immutable(self.error)


def marked(manifest: Object, release: Release) -> Object:
    annotations = {**dig(manifest, "metadata", "annotations", default={}), **release.marks}
    labels = {**labels_of(manifest), "app.kubernetes.io/managed-by": "Helm"}
    return {**manifest, "metadata": {**manifest["metadata"], "annotations": annotations, "labels": labels}}


def attempt(manifest: Object, live: Object | None, release: Release) -> Trial:
    cluster, body, trial = release.cluster, marked(manifest, release), Trial()

    def send(method: str, sent: Object, force: bool = False) -> Object:
        query = {"dryRun": "All", "fieldManager": _MANAGER, "force": "true" * force}
        headers = {"Content-Type": "application/apply-patch+yaml"} if method == "PATCH" else None
        path = cluster.path_of(manifest)
        return cluster.context.retry.read(lambda: cluster.api.call(method, path, sent, query, headers))

    try:
        try:
            trial.result = send("PATCH", body)
        except ApiError as error:
            if not (conflicts := refusals.conflicts(error)):
                raise
            conflicts.pop(_MANAGER, None)
            trial.conflicts = dict(conflicts)
            trial.result = send("PATCH", body, force=True)
    except ApiError as error:
        trial.error = error
    if live and trial.error and trial.error.code == 422 and not trial.is_immutable:
        # Something may be merged in that Helm would drop, such as the other handler of a probe.
        try:
            return Trial(send("PUT", replaced(body, ("metadata", "uid"), uid_of(live))), None, trial.conflicts)
        except ApiError as error:
            trial.error = error if error.code == 422 and not refusals.is_immutable(error) else None
    return trial
