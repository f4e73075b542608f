"""Keeping canaries that stand behind the stable pods' Services out of an autoscaler's sight. Nothing here writes.

An autoscaler measures the pods that its Deployment selects. Where a Service selects by all of the same labels,
it has to do without one of them for a while.
"""

from collections.abc import Sequence

from deployer.kube.delivery.canary import labels
from deployer.kube.delivery.canary.related import RelatedObjects, is_endpoint
from deployer.kube.health.services import selector_of
from deployer.kube.kinds.base import Change
from deployer.kube.objects.model import Object, Ref, dig, labels_of
from deployer.kube.objects.selectors import Labels, matches, selects

# While a selector has one of these, no pod that another release starts later can come to match it.
_RELEASE_LABELS = ("app.kubernetes.io/instance", "release")


def counting(
    tried: Sequence[Change], pods: Sequence[Labels], renames: labels.Renames, related: RelatedObjects
) -> list[tuple[Ref, Ref]]:
    """Each autoscaler that would measure a canary, with its Deployment."""
    return [
        (scaler, change.ref)
        for change in tried
        if any(matches(dig(change.live, "spec", "selector"), labels.renamed(pod, renames)) for pod in pods)
        for scaler in related.autoscalers_by_pods(change.ref)
    ]


def can_do_without(service: Object, renames: labels.Renames, related: RelatedObjects) -> bool:
    """Whether it would lead to no other pod if these labels were not in its selector."""
    selector = selector_of(service)
    wider = {key: value for key, value in selector.items() if (key, value) not in renames}
    if wider == selector:
        return True
    return any(key in wider for key in _RELEASE_LABELS) and not any(
        is_endpoint(service, pod) and not selects(selector, labels_of(pod))
        for pod in related.pods_to_come(Ref.of(service).namespace, wider)
    )


def measured_together(scaler: Ref, deployment: Ref) -> str:
    """No reason to refuse: these canaries share the Service's load, so the stable pods get sized for all of it."""
    return (
        f"{scaler} measures the canaries with the stable pods, since a Service needs every label by which"
        f" {deployment} selects its pods. `canary.traffic` keeps them apart"
    )
