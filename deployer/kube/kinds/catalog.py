"""Which kinds have ways of their own."""

from functools import cache

from deployer.kube.client.cluster import EVENTS
from deployer.kube.health import builtin
from deployer.kube.kinds.base import Judged, Kind
from deployer.kube.kinds.definitions import Definition
from deployer.kube.kinds.jobs import Job, Pod
from deployer.kube.kinds.replica_sets import ReplicaSet
from deployer.kube.kinds.workloads import DaemonSet, Deployment, Service, StatefulSet
from deployer.kube.objects.model import CONTROLLER, DAEMON_SET, DEPLOYMENT, SERVICE, STATEFUL_SET, Ref, is_built_in

_PLAIN = Kind()
_KINDS: dict[tuple[str, str], Kind] = {
    DEPLOYMENT: Deployment(),
    STATEFUL_SET: StatefulSet(),
    DAEMON_SET: DaemonSet(),
    ("apps", "ReplicaSet"): ReplicaSet(),
    ("batch", "Job"): Job(),
    ("batch", "CronJob"): Judged(builtin.cron_job),
    ("", "Pod"): Pod(),
    ("", "PersistentVolumeClaim"): Judged(builtin.claim, [EVENTS]),
    SERVICE: Service(),
    ("apiextensions.k8s.io", "CustomResourceDefinition"): Definition(),
}
_API_SERVICE = ("apiregistration.k8s.io", "APIService")


def kind_of(ref: Ref) -> Kind:
    return _KINDS.get(ref.type) or _rarer_kind(ref.group, ref.kind)


@cache
def _rarer_kind(group: str, kind: str) -> Kind:
    """Their modules are many, and most runs need none of them."""
    if (group, kind) == CONTROLLER or group.endswith(".openshift.io"):
        from deployer.kube.kinds.controllers.catalog import KINDS

        if found := KINDS.get((group, kind)):
            return found
    if is_built_in(group) and (group, kind) != _API_SERVICE:
        return _PLAIN
    from deployer.kube.kinds.custom import CustomResource

    return CustomResource()
