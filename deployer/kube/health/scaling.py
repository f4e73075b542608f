"""Workloads that someone has scaled to zero, and that serve nothing although every pod they want is ready."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from deployer.contracts.values import State
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import Cluster, Resource
from deployer.kube.health.verdicts import Verdict
from deployer.kube.objects.model import Object, Ref, controller_of, dig, entries, pod_template

SCALED_AWAY = "someone has scaled it to 0 replicas"
_AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")


def unless_scaled_away(manifest: Object, live: Object, verdict: Verdict, cluster: Cluster) -> Verdict:
    if verdict.state is not State.HEALTHY or not has_lost_its_replicas(manifest, live):
        return verdict
    with suppress(ApiError):
        if scales_to_zero(cluster.items(_AUTOSCALERS, Ref.of(live).namespace), Ref.of(live)):
            return verdict
    # An apply leaves a count that the manifest does not set.
    advice = "Scale it up with `kubectl scale`" if dig(manifest, "spec", "replicas") is None else ""
    return replace(verdict, state=State.FAILED, summary=SCALED_AWAY, reason="scaled-to-zero", advice=advice)


def has_lost_its_replicas(manifest: Object, live: Object) -> bool:
    wanted = dig(manifest, "spec", "replicas", default=0 if live["kind"] == "DeploymentConfig" else 1)
    is_a_trial = dig(live, "spec", "test")  # OpenShift keeps no pods of such a rollout
    return bool(wanted and pod_template(live) and dig(live, "spec", "replicas") == 0 and not is_a_trial)


def scales_to_zero(autoscalers: Iterable[Object], workload: Ref) -> bool:
    """An ordinary autoscaler stops at one replica. KEDA goes lower, and controls the autoscaler that it makes."""
    for autoscaler in autoscalers:
        target = dig(autoscaler, "spec", "scaleTargetRef")
        if (dig(target, "kind"), dig(target, "name")) == (workload.kind, workload.name):
            return dig(autoscaler, "spec", "minReplicas") == 0 or controller_of(autoscaler) is not None
    return False


def declares_its_count(live: Object) -> bool:
    """Scaling to zero takes the field from its manager, and gives it to none."""
    managers = entries(live, "metadata", "managedFields")
    return not managers or any(dig(entry, "fieldsV1", "f:spec", "f:replicas") is not None for entry in managers)
