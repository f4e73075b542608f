"""Which Services and routes a run's changes reach, among its manifests and outside them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import Cluster
from deployer.kube.health import routes, services
from deployer.kube.health.interfaces import PlannedChange
from deployer.kube.objects.model import SERVICE, Object, Ref, dig, entries, labels_of, pod_template
from deployer.kube.objects.selectors import selects
from deployer.kube.objects.traits import is_one_off


class Scope:
    def __init__(self, cluster: Cluster, changes: Sequence[PlannedChange], affected: set[Ref]) -> None:
        self._cluster = cluster
        self._changes = {change.ref: change for change in changes}
        due = [change for change in changes if change.ref in affected]
        servers = [c for c in due if not is_one_off(c.manifest) and c.ref.kind != "CronJob"]
        self._pods = [
            (change.ref.namespace, labels_of(template))
            for change in servers
            for template in map(pod_template, (change.live, change.manifest))
            if template
        ]
        self._services = {change.ref for change in due if change.ref.type == SERVICE}

    def inside(self) -> set[Ref]:
        return {ref for ref, change in self._changes.items() if self._reaches(change.manifest)}

    def outside(self) -> list[Object]:
        """Live objects, as far as the token may list them. What the step has dropped is about to be pruned."""
        places = {(SERVICE, namespace) for namespace, _ in self._pods}
        shrinking = [ref for ref in self._services if _loses_a_port(self._changes[ref])]
        places |= {(kind, ref.namespace) for ref in shrinking for kind in routes.TYPES}
        found = (item for place in sorted(places) for item in self._list(*place) if Ref.of(item) not in self._changes)
        owned = self._cluster.context.journal.owned
        return [item for item in found if Ref.of(item).id not in owned and self._reaches(item)]

    def changes_pods_of(self, service: Object) -> bool:
        namespace, selector = Ref.of(service).namespace, services.selector_of(service)
        return any(where == namespace and selects(selector, labels) for where, labels in self._pods)

    def _reaches(self, item: Object) -> bool:
        kind = Ref.of(item).type
        if kind in routes.TYPES:
            return any(backend.service in self._services for backend in routes.backends(item))
        return kind == SERVICE and self.changes_pods_of(item)

    def _list(self, kind: tuple[str, str], namespace: str) -> Iterator[Object]:
        with suppress(ApiError):
            if resource := self._cluster.resource_of(*kind):
                yield from self._cluster.items(resource, namespace)


def _loses_a_port(change: PlannedChange) -> bool:
    old, new = (
        {(port.get("name"), dig(port, "port")) for port in entries(item, "spec", "ports")}
        for item in (change.live, change.manifest)
    )
    return bool(old - new)
