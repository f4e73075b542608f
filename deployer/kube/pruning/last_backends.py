"""Whether a workload that left the manifests is the last one behind a Service, as after a rename of its labels."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import PODS, SERVICES, Cluster
from deployer.kube.delivery.bundles import Bundle
from deployer.kube.health import endpoints, services
from deployer.kube.objects.model import Object, Ref, dig, labels_of, pod_template
from deployer.kube.objects.selectors import selector_text, selects
from deployer.kube.objects.traits import is_one_off


class Backends:
    def __init__(self, cluster: Cluster, staying: Bundle, goes: Callable[[Object], bool]) -> None:
        """`staying` are the manifests of the live version, and `goes` says which other objects are about to go."""
        self._cluster = cluster
        self._staying = staying
        self._goes = goes
        self._services = cache(self._services_in)
        self._emptied: dict[Ref, Ref] = {}

    def emptied_without(self, workload: Object) -> Ref | None:
        """An answer stands: once the workload is kept, its pods no longer count as going."""
        ref, labels = Ref.of(workload), labels_of(pod_template(workload))
        serves = dig(workload, "status", "readyReplicas") or dig(workload, "status", "numberReady")
        for service in self._services(ref.namespace) if serves and labels and ref not in self._emptied else ():
            selector, stays = services.selector_of(service), Ref.of(service) in self._staying or not self._goes(service)
            if stays and selects(selector, labels) and not self._has_others(ref.namespace, selector):
                self._emptied[ref] = Ref.of(service)
        return self._emptied.get(ref)

    def _services_in(self, namespace: str) -> list[Object]:
        found = {}
        with suppress(ApiError):  # a Role may grant only the kinds that it deploys
            found = {Ref.of(item): item for item in self._cluster.items(SERVICES, namespace)}
        coming = {r: m for r, m in self._staying.items() if (*r.type, r.namespace) == ("", "Service", namespace)}
        return list((found | coming).values())

    def _has_others(self, namespace: str, selector: dict[str, str]) -> bool:
        nearby = (m for ref, m in self._staying.items() if ref.namespace == namespace and ref.kind != "CronJob")
        if any(selects(selector, labels_of(pod_template(m))) and not is_one_off(m) for m in nearby):
            return True
        pods = self._cluster.items(PODS, namespace, selector_text(selector))
        return any(endpoints.serves(pod) and not self._goes(pod) for pod in pods)
