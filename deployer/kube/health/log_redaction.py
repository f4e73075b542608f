"""A pod's log, a probe's output and the runtime's errors may print a Secret that is not among the manifests."""

from contextlib import suppress

from deployer.errors import Refused
from deployer.kube.client.cluster import Cluster
from deployer.kube.objects.manifests import hide_secret
from deployer.kube.objects.model import Object, uid_of
from deployer.kube.objects.references import config_of


def hide_secrets_of(cluster: Cluster, pod: Object) -> None:
    """Call it before anything that the pod said is shown."""
    for ref in config_of(pod):
        if ref.kind == "Secret" and (uid_of(pod), ref) not in cluster.hidden:
            with suppress(Refused):
                if secret := cluster.find(ref):
                    hide_secret(secret, cluster.context.hide)
                    cluster.hidden.add((uid_of(pod), ref))
