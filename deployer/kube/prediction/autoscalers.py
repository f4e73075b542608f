"""Signs that a cluster adds nodes on demand. Nothing here does I/O."""

import re
from collections.abc import Iterable

from deployer.kube.objects.model import Object, dig, entries, mapping

# Distributions that give every node a provider ID, also on a machine that no cloud made.
_NO_CLOUD = ("", "kind", "k3s", "rke2", "k0s")
_SIGN = re.compile(
    r"cluster-?autoscaler|karpenter|autopilot|fargate|virtual-kubelet|virtual-node|vcluster|kwok"
    r"|(cluster|autoscaling)\.x-k8s\.io|(machine|hypershift)\.openshift\.io/|eks\.amazonaws\.com|\bgke\b"
    r"|kubernetes\.azure\.com",
    re.I,
)


def is_elastic(node: Object) -> bool:
    """A cloud's own autoscaler runs outside the cluster and may leave no trace, so any cloud's node counts."""
    if str(dig(node, "spec", "providerID", default="")).partition(":")[0] not in _NO_CLOUD:
        return True
    marks = [*mapping(node, "metadata", "labels"), *mapping(node, "metadata", "annotations")]
    marks += [taint["key"] for taint in entries(node, "spec", "taints")]
    return names_one([*marks, dig(node, "metadata", "labels", "type", default="")])


def names_one(names: Iterable[str]) -> bool:
    """Among the names of API groups or of workloads."""
    return any(map(_SIGN.search, names))
