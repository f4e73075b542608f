"""What selects a workload's pods or routes to them: Services, routes, budgets and policies. Nothing here writes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import PODS, SERVICES, Resource
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.canary import weights
from deployer.kube.delivery.canary.copies import is_canary
from deployer.kube.delivery.canary.edits import Edits
from deployer.kube.health.pods import has_ended
from deployer.kube.health.routes import GATEWAY_API
from deployer.kube.health.services import ports_of, selector_of
from deployer.kube.objects.model import SERVICE, Object, Ref, dig, entries, labels_of, pod_template
from deployer.kube.objects.order import is_resource
from deployer.kube.objects.selectors import selector_text, selects

BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
POLICIES = Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
_AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")


class RelatedObjects:
    """Each list is read once, and shows its objects as they would be with no canaries."""

    def __init__(self, applier: Applier) -> None:
        self.applier = applier
        self.edits = Edits(applier.cluster)
        self._lists: dict[tuple[Resource, str], list[Object]] = {}

    def services(self, namespace: str) -> list[tuple[Object, Object]]:
        """Each as it is, and as it will be."""
        return [(live, self.applier.bundle.get(Ref.of(live), live)) for live in self._listed(SERVICES, namespace)]

    def new_services(self, namespace: str) -> list[Object]:
        return [m for m in self._new(SERVICE, self._listed(SERVICES, namespace)) if Ref.of(m).namespace == namespace]

    def takes_requests(self, new: Object) -> bool:
        """Whether a Service that other pods serve now would lead to this workload's too."""
        pod, namespace = pod_template(new), Ref.of(new).namespace
        found: list[Object] = []
        with suppress(ApiError):
            found = self._listed(SERVICES, namespace)
        selectors = [selector_of(s) for s in found if selects(selector_of(s), labels_of(pod)) and is_endpoint(s, pod)]
        return any(self._pods(namespace, selector) for selector in selectors)

    def pods_to_come(self, namespace: str, selector: Mapping[str, str]) -> list[Object]:
        """Those with these labels that run now, and the templates of the step's workloads."""
        templates = [pod_template(m) for ref, m in self.applier.bundle.items() if ref.namespace == namespace]
        return [*self._pods(namespace, selector), *(pod for pod in templates if selects(selector, labels_of(pod)))]

    def autoscalers_by_pods(self, ref: Ref) -> list[Ref]:
        """Its autoscalers that look at pods. One that divides a queue's length by the replica count does not."""
        return [
            Ref.of(scaler)
            for scaler in self.coming(_AUTOSCALERS, ref.namespace)
            if [dig(scaler, "spec", "scaleTargetRef", key) for key in ("kind", "name")] == [ref.kind, ref.name]
            if not all(map(_is_per_replica, entries(scaler, "spec", "metrics") or [{}]))
        ]

    def coming(self, resource: Resource, namespace: str) -> list[Object]:
        """As they will be, and as far as the token may list them."""
        found: dict[Ref, Object] = {}
        with suppress(ApiError):
            found = {Ref.of(item): item for item in self._listed(resource, namespace)}
        ours = {r: m for r, m in self.applier.bundle.items() if (r.kind, r.namespace) == (resource.kind, namespace)}
        return list((found | ours).values())

    def routes_to(self, services: Sequence[Ref]) -> list[Object]:
        """In every namespace, or else in those of the Services, if the token may see no more."""
        return [route for route in self._routes(services) if not weights.services_of(route).isdisjoint(services)]

    def new_routes_to(self, services: Sequence[Ref]) -> list[Object]:
        """Those that the release adds."""
        found = self._new(weights.ROUTE, self._routes(services))
        return [route for route in found if not weights.services_of(route).isdisjoint(services)]

    def _routes(self, services: Sequence[Ref]) -> list[Object]:
        if not services or (resource := self.applier.cluster.resource_of(*weights.ROUTE)) is None:
            return []
        try:
            return self._listed(resource, "")
        except ApiError:
            return [route for space in {ref.namespace for ref in services} for route in self._listed(resource, space)]

    def may_refer(self, route: Ref, service: Ref) -> bool:
        """A route in another namespace needs a ReferenceGrant."""
        resource = self.applier.cluster.resource_of(GATEWAY_API, "ReferenceGrant")
        return route.namespace == service.namespace or any(
            any((f.get("kind"), f.get("namespace")) == (route.kind, route.namespace) for f in entries(spec, "from"))
            and any(t.get("kind") == "Service" and t.get("name") in (None, service.name) for t in entries(spec, "to"))
            for spec in (grant.get("spec") for grant in (self._grants(resource, service.namespace) if resource else ()))
        )

    def _grants(self, resource: Resource, namespace: str) -> list[Object]:
        found = self._listed(resource, namespace)
        return [
            *found,
            *(m for m in self._new((GATEWAY_API, resource.kind), found) if Ref.of(m).namespace == namespace),
        ]

    def _new(self, type: tuple[str, str], live: Sequence[Object]) -> list[Object]:
        known = set(map(Ref.of, live))
        return [m for ref, m in self.applier.bundle.items() if ref.type == type and ref not in known and is_resource(m)]

    def _pods(self, namespace: str, selector: Mapping[str, str]) -> list[Object]:
        found = self.applier.cluster.items(PODS, namespace, selector_text(dict(selector)))
        return [pod for pod in found if not (is_canary(pod) or has_ended(pod))]

    def _listed(self, resource: Resource, namespace: str) -> list[Object]:
        if (resource, namespace) not in self._lists:
            found = self.applier.cluster.items(resource, namespace)
            self._lists[resource, namespace] = [self.edits.unedited(item) for item in found if not is_canary(item)]
        return self._lists[resource, namespace]


def is_endpoint(service: Object, pod: Object) -> bool:
    """Whether the pod would get requests if it were selected. One with no port of the target's name does not."""
    return dig(service, "spec", "clusterIP") == "None" or any(port.on(pod) for port in ports_of(service))


def _is_per_replica(metric: Object) -> bool:
    return "AverageValue" in (dig(metric, source, "target", "type") for source in ("external", "object"))
