"""The kinds of this package."""

from deployer.kube.kinds.base import Judged, Kind
from deployer.kube.kinds.controllers import config_health
from deployer.kube.kinds.controllers.configs import DeploymentConfig, Template
from deployer.kube.kinds.controllers.replication import ReplicationController

KINDS: dict[tuple[str, str], Kind] = {
    ("", "ReplicationController"): ReplicationController(),
    ("apps.openshift.io", "DeploymentConfig"): DeploymentConfig(),
    ("image.openshift.io", "ImageStream"): Judged(config_health.image_stream),
    ("route.openshift.io", "Route"): Judged(config_health.route),
    ("template.openshift.io", "Template"): Template(),
}
