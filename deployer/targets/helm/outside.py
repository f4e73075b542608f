"""What has changed outside deployer since a version was applied. Nothing here writes."""

from collections.abc import Iterator

from deployer.contracts.values import Version
from deployer.kube.delivery import diffs, drift
from deployer.kube.delivery.applier import Applier
from deployer.kube.objects.model import dig, is_terminating, replaced
from deployer.kube.objects.traits import is_one_off
from deployer.targets.helm import baselines
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import with_id

_REPLICAS = ("spec", "replicas")


def changes(version: Version, release: Release, applier: Applier) -> Iterator[str]:
    """A finished Job may go, and a count that an autoscaler sets is no change."""
    if (live := release.live()) is None:
        yield f"the release {release.name} was uninstalled"
        return
    if live.id != version.id:
        yield f"Helm made revision {live.number} ({live.chart}): {live.description.partition(': ')[0]}"
        for ref in baselines.not_rolled_back(release, live):
            yield f"{ref} is a hook, which `helm rollback` did not put back"
    applied = release.manifests(live if live.id == version.id else with_id(release.revisions(), version))
    lasting = {ref: manifest for ref, manifest in applied.items() if not is_one_off(manifest)}
    found, fields = release.cluster.fetch(lasting.values()), diffs.secret_fields(release.context)
    for ref, manifest in lasting.items():
        if (item := found.get(ref)) is None or is_terminating(item):
            yield f"{ref} was deleted"
            continue
        count, present = dig(item, *_REPLICAS), fields.values_in(item)
        if count and count != dig(manifest, *_REPLICAS) and applier.is_autoscaled(ref):
            manifest = replaced(manifest, _REPLICAS, None)
        manifest = replaced(manifest, ("metadata", "labels", "app.kubernetes.io/managed-by"), None)  # Helm sets it
        yield from drift.changed_fields(manifest, item, fields.values_in(manifest, version), present)
        yield from drift.added_fields(manifest, item, present, manager="helm")
