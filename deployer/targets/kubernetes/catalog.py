"""Which kinds have ways of their own."""

from deployer.targets.kubernetes import conditions, health
from deployer.targets.kubernetes.cluster import EVENTS
from deployer.targets.kubernetes.controllers import config_health
from deployer.targets.kubernetes.controllers.configs import DeploymentConfig, Template
from deployer.targets.kubernetes.controllers.replication import ReplicationController
from deployer.targets.kubernetes.jobs import Job, Pod
from deployer.targets.kubernetes.kinds import Judged, Kind
from deployer.targets.kubernetes.objects import Ref, is_built_in
from deployer.targets.kubernetes.workloads import DaemonSet, Deployment, ReplicaSet, Service, StatefulSet

_PLAIN = Kind()
_CUSTOM = Judged(conditions.by_conditions)
_KINDS: dict[tuple[str, str], Kind] = {
    ("apps", "Deployment"): Deployment(),
    ("apps", "StatefulSet"): StatefulSet(),
    ("apps", "DaemonSet"): DaemonSet(),
    ("apps", "ReplicaSet"): ReplicaSet(),
    ("", "ReplicationController"): ReplicationController(),
    ("batch", "Job"): Job(),
    ("batch", "CronJob"): Judged(health.cron_job),
    ("", "Pod"): Pod(),
    ("", "PersistentVolumeClaim"): Judged(health.claim, [EVENTS]),
    ("", "Service"): Service(),
    ("apiextensions.k8s.io", "CustomResourceDefinition"): Judged(health.definition),
    ("apiregistration.k8s.io", "APIService"): _CUSTOM,
    ("apps.openshift.io", "DeploymentConfig"): DeploymentConfig(),
    ("image.openshift.io", "ImageStream"): Judged(config_health.image_stream),
    ("route.openshift.io", "Route"): Judged(config_health.route),
    ("template.openshift.io", "Template"): Template(),
}


def kind_of(ref: Ref) -> Kind:
    return _KINDS.get(ref.type) or (_PLAIN if is_built_in(ref.group) else _CUSTOM)
