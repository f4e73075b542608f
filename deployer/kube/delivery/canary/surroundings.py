"""What selects a workload's pods or routes to them: Services, routes, budgets and policies. Nothing here writes."""

from collections.abc import Sequence
from contextlib import suppress

from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import SERVICES, Resource
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.canary import weights
from deployer.kube.delivery.canary.copies import is_canary
from deployer.kube.delivery.canary.edits import Edits
from deployer.kube.health.routes import GATEWAY_API
from deployer.kube.objects.model import Object, Ref, entries

BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
POLICIES = Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")


class Surroundings:
    """Each list is read once, and shows its objects as they would be with no canaries."""

    def __init__(self, applier: Applier) -> None:
        self.applier = applier
        self.edits = Edits(applier.cluster)
        self._lists: dict[tuple[Resource, str], list[Object]] = {}

    def services(self, namespace: str) -> list[tuple[Object, Object]]:
        """Each as it is, and as it will be."""
        return [(live, self.applier.bundle.get(Ref.of(live), live)) for live in self._listed(SERVICES, namespace)]

    def coming(self, resource: Resource, namespace: str) -> list[Object]:
        """As they will be, and as far as the token may list them."""
        found: dict[Ref, Object] = {}
        with suppress(ApiError):
            found = {Ref.of(item): item for item in self._listed(resource, namespace)}
        ours = {r: m for r, m in self.applier.bundle.items() if (r.kind, r.namespace) == (resource.kind, namespace)}
        return list((found | ours).values())

    def routes_to(self, services: Sequence[Ref]) -> list[Object]:
        """In every namespace, or else in those of the Services, if the token may see no more."""
        if not services or (resource := self.applier.cluster.resource_of(*weights.ROUTE)) is None:
            return []
        try:
            found = self._listed(resource, "")
        except ApiError:
            found = [route for space in {ref.namespace for ref in services} for route in self._listed(resource, space)]
        return [route for route in found if not weights.services_of(route).isdisjoint(services)]

    def may_refer(self, route: Ref, service: Ref) -> bool:
        """A route in another namespace needs a ReferenceGrant."""
        resource = self.applier.cluster.resource_of(GATEWAY_API, "ReferenceGrant")
        return route.namespace == service.namespace or any(
            any((f.get("kind"), f.get("namespace")) == (route.kind, route.namespace) for f in entries(spec, "from"))
            and any(t.get("kind") == "Service" and t.get("name") in (None, service.name) for t in entries(spec, "to"))
            for spec in (grant.get("spec") for grant in (self._listed(resource, service.namespace) if resource else ()))
        )

    def _listed(self, resource: Resource, namespace: str) -> list[Object]:
        if (resource, namespace) not in self._lists:
            found = self.applier.cluster.items(resource, namespace)
            self._lists[resource, namespace] = [self.edits.unedited(item) for item in found if not is_canary(item)]
        return self._lists[resource, namespace]
