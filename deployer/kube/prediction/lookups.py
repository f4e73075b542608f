"""What a prediction reads from the cluster. Each thing is read once, and what cannot be read is unknown."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from deployer.errors import Refused
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import (
    CLAIMS,
    CONFIG_MAPS,
    DEPLOYMENTS,
    NAMESPACES,
    NODES,
    SECRETS,
    Cluster,
    Resource,
)
from deployer.kube.objects.model import Object, Ref, dig, entries, name_of
from deployer.kube.prediction import autoscalers

T = TypeVar("T")

LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
_ADMISSION = "admissionregistration.k8s.io"
_WEBHOOKS = Resource(f"{_ADMISSION}/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False)
_MACHINE_AUTOSCALERS = Resource("autoscaling.openshift.io/v1beta1", "MachineAutoscaler", "machineautoscalers")
_NAMED = {
    resource.kind: resource
    for resource in (
        CLAIMS,
        CONFIG_MAPS,
        NAMESPACES,
        SECRETS,
        Resource("v1", "ServiceAccount", "serviceaccounts"),
        Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False),
        Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False),
    )
}
_SOME_NODES = 20


class Lookups:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._answers: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, read: Callable[[], T]) -> T | None:
        if key not in self._answers:
            try:
                self._answers[key] = read()
            except Refused:
                self._answers[key] = None
        answer: T | None = self._answers[key]
        return answer

    def get(self, ref: Ref) -> Object | None:
        """Empty if it does not exist; None if that is unknown."""
        return self._once(ref, lambda: self.cluster.get(_NAMED[ref.kind], ref.namespace, ref.name) or {})

    def namespace(self, name: str) -> Object | None:
        return self.get(Ref("", "Namespace", "", name))

    def items(self, resource: Resource, namespace: str = "") -> list[Object] | None:
        return self._once((resource, namespace), lambda: list(self.cluster.items(resource, namespace)))

    def some_nodes(self) -> list[Object]:
        """Enough to place most pods, where the list of a large cluster would take seconds."""
        return entries(self._first_nodes(), "items")

    def nodes(self) -> list[Object]:
        more = dig(self._first_nodes(), "metadata", "continue")
        return self.items(NODES) or [] if more else self.some_nodes()

    def _first_nodes(self) -> Object | None:
        return self._once("nodes", lambda: self.cluster.read(NODES.path(), {"limit": _SOME_NODES}))

    def groups(self) -> list[str]:
        return [group["name"] for group in entries(self._once("groups", lambda: self.cluster.read("/apis")), "groups")]

    def adds_nodes(self) -> bool:
        return self._once("autoscaler", self._finds_an_autoscaler) is not False

    def _finds_an_autoscaler(self) -> bool:
        if any(map(autoscalers.is_elastic, self.nodes())) or autoscalers.names_one(self.groups()):
            return True
        if "autoscaling.openshift.io" in self.groups() and self.items(_MACHINE_AUTOSCALERS) != []:
            return True
        if self.get(Ref("", "ConfigMap", "kube-system", "cluster-autoscaler-status")):
            return True
        try:
            return autoscalers.names_one(map(name_of, self.cluster.items(DEPLOYMENTS, "", metadata_only=True)))
        except ApiError:
            return False  # an autoscaler knows its nodes by their provider IDs, and these have none

    def may_mutate_pods(self) -> bool:
        """Whether anything but the built-in admission may change a new pod."""
        if (configurations := self.items(_WEBHOOKS)) is None:
            return True
        rules = (r for found in configurations for hook in entries(found, "webhooks") for r in entries(hook, "rules"))
        if any({"pods", "*", "*/*"}.intersection(rule.get("resources", ())) for rule in rules):
            return True
        served = self._once("policies", lambda: [self.cluster.resource_of(_ADMISSION, "MutatingAdmissionPolicy")])
        return served is None or any(self.items(policies) != [] for policies in served if policies)
