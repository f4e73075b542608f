"""Which kinds have ways of their own."""

from deployer.kube.client.cluster import EVENTS
from deployer.kube.health import builtin
from deployer.kube.kinds.base import Judged, Kind
from deployer.kube.kinds.controllers import config_health
from deployer.kube.kinds.controllers.configs import DeploymentConfig, Template
from deployer.kube.kinds.controllers.replication import ReplicationController
from deployer.kube.kinds.custom import CustomResource
from deployer.kube.kinds.definitions import Definition
from deployer.kube.kinds.jobs import Job, Pod
from deployer.kube.kinds.replica_sets import ReplicaSet
from deployer.kube.kinds.workloads import DaemonSet, Deployment, Service, StatefulSet
from deployer.kube.objects.model import Ref, is_built_in

_PLAIN = Kind()
_CUSTOM = CustomResource()
_KINDS: dict[tuple[str, str], Kind] = {
    ("apps", "Deployment"): Deployment(),
    ("apps", "StatefulSet"): StatefulSet(),
    ("apps", "DaemonSet"): DaemonSet(),
    ("apps", "ReplicaSet"): ReplicaSet(),
    ("", "ReplicationController"): ReplicationController(),
    ("batch", "Job"): Job(),
    ("batch", "CronJob"): Judged(builtin.cron_job),
    ("", "Pod"): Pod(),
    ("", "PersistentVolumeClaim"): Judged(builtin.claim, [EVENTS]),
    ("", "Service"): Service(),
    ("apiextensions.k8s.io", "CustomResourceDefinition"): Definition(),
    ("apiregistration.k8s.io", "APIService"): _CUSTOM,
    ("apps.openshift.io", "DeploymentConfig"): DeploymentConfig(),
    ("image.openshift.io", "ImageStream"): Judged(config_health.image_stream),
    ("route.openshift.io", "Route"): Judged(config_health.route),
    ("template.openshift.io", "Template"): Template(),
}


def kind_of(ref: Ref) -> Kind:
    return _KINDS.get(ref.type) or (_PLAIN if is_built_in(ref.group) else _CUSTOM)
