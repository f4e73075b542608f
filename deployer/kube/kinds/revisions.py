"""The template that serves, for a workload that is found stuck halfway to another."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import Resource
from deployer.kube.health import pods
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.objects.model import Object, Ref, dig, is_terminating, labels_of, replaced
from deployer.kube.objects.ownership import captured
from deployer.kube.objects.takeover import EXACT_PODS

_REVISIONS = Resource("apps/v1", "ControllerRevision", "controllerrevisions")
HASH = "controller-revision-hash"


def with_template(live: Object, template: Object) -> Object:
    """The fields that the other template added must go too, whoever manages them."""
    manifest = replaced(captured(live), ("spec", "template"), template)
    return replaced(manifest, ("metadata", "annotations", EXACT_PODS), "true")


def as_it_serves(live: Object, view: ClusterView, is_new: Callable[[Object], bool]) -> Object:
    """A StatefulSet or a DaemonSet. If no pod of its template works, with the revision that most ready pods run."""
    ref, own = Ref.of(live), [pod for pod in view.snapshot(live).pods if not is_terminating(pod)]
    new = list(filter(is_new, own))
    if not new or any(pods.is_ready(pod) and not pods.crashes(pod) for pod in new):
        return captured(live)
    serving = Counter(labels_of(pod).get(HASH) for pod in own if pod not in new and pods.is_ready(pod))
    name = serving.most_common(1)[0][0] if serving else dig(live, "status", "currentRevision")
    if not name or name == dig(live, "status", "updateRevision"):
        return captured(live)
    with suppress(ApiError):  # without the right to read revisions, it can only be put back as it was found
        found = view.cluster.get(_REVISIONS, ref.namespace, name if ref.kind == "StatefulSet" else f"{ref.name}-{name}")
        if template := dig(found, "data", "spec", "template"):
            return with_template(live, replaced(template, ("$patch",), None))
    return captured(live)
