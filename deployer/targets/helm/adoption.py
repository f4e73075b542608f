"""An application that kubectl deployed, as the first revision of a release, so that Helm can go back to it."""

from collections.abc import Mapping
from datetime import UTC, datetime

from deployer.contracts.values import digest
from deployer.kube.health.snapshot import Survey
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects.manifests import LAST_APPLIED
from deployer.kube.objects.model import Object, Ref, annotation, controller_of, pod_template
from deployer.kube.objects.ownership import HELM_RELEASE, Owner
from deployer.kube.objects.traits import holds_data, is_one_off
from deployer.targets.helm.parts import Part, joined
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Revision, standing_for


def as_revision(release: Release, wanted: Mapping[Ref, Object]) -> Revision | None:
    """Of the chart's objects that exist and are nobody's, if `kubectl apply` made a workload among them."""
    found = {
        ref: item
        for ref, item in release.cluster.fetch(wanted.values()).items()
        if not (annotation(item, HELM_RELEASE) or Owner.of(item) or controller_of(item) or is_one_off(item))
    }
    if not any(pod_template(item) and annotation(item, LAST_APPLIED) for item in found.values()):
        return None
    survey = Survey(release.cluster)
    # Helm would try to remove what the server has added to a claim, such as its volume.
    manifests = [
        (None if holds_data(item) else kind_of(ref).capture(item, survey)) or wanted[ref]
        for ref, item in sorted(found.items())
    ]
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
