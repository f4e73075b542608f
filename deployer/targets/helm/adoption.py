"""An application that kubectl deployed, as the first revision of a release, so that Helm can go back to it."""

from collections.abc import Mapping
from datetime import UTC, datetime

from deployer.contracts.values import digest
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects.manifests import LAST_APPLIED
from deployer.kube.objects.model import Object, Ref, annotation, controller_of, dig, entries, pod_template, replaced
from deployer.kube.objects.ownership import HELM_RELEASE, Owner, is_by_hand
from deployer.kube.objects.traits import is_one_off
from deployer.targets.helm.corrections import standing_for
from deployer.targets.helm.parts import Part, joined
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Revision

# Helm would try to remove what the server has added to these, such as a claim's volume.
_FILLED_IN = ("PersistentVolumeClaim", "PersistentVolume", "Namespace", "CustomResourceDefinition", "VolumeSnapshot")
_REPLICAS = ("spec", "replicas")


def _as_manifest(live: Object, wanted: Object, release: Release) -> Object:
    """What Helm should take for the last manifest of an object that it did not make."""
    if live["kind"] in _FILLED_IN:
        return wanted
    manifest = kind_of(Ref.of(live)).capture(live, ClusterView(release.cluster)) or wanted
    # A count that the chart leaves to an autoscaler would be reset to 1.
    return manifest if dig(wanted, *_REPLICAS) is not None else replaced(manifest, _REPLICAS, None)


def _made_with_kubectl(item: Object) -> bool:
    managers = (str(entry.get("manager")) for entry in entries(item, "metadata", "managedFields"))
    return bool(annotation(item, LAST_APPLIED)) or any(map(is_by_hand, managers))


def as_revision(release: Release, wanted: Mapping[Ref, Object]) -> Revision | None:
    """Of the chart's objects that exist and are nobody's, if kubectl made a workload among them."""
    found = {
        ref: item
        for ref, item in release.cluster.fetch(wanted.values()).items()
        if not (annotation(item, HELM_RELEASE) or Owner.of(item) or controller_of(item) or is_one_off(item))
    }
    if not any(pod_template(item) and _made_with_kubectl(item) for item in found.values()):
        return None
    manifests = [_as_manifest(item, wanted[ref], release) for ref, item in sorted(found.items())]
    now = datetime.now(UTC).isoformat()
    info = {"first_deployed": now, "last_deployed": now, "status": "deployed", "description": "Deployed with kubectl"}
    return Revision.unstored(
        {
            "name": release.name,
            "version": 0,
            "info": info,
            "chart": {"metadata": {"apiVersion": "v2", "name": "kubectl", "version": "0.0.0"}},
            "manifest": standing_for(digest(manifests)[:20], joined(map(Part.of, manifests))),
        }
    )
