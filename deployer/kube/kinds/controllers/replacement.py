"""What a ReplicationController's manifest would take over, as one look at the cluster finds it. Nothing here writes."""

from collections.abc import Iterable

from deployer.caching import cached_property
from deployer.kube.client.cluster import PODS
from deployer.kube.health import pods
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.kinds.base import ApplyContext
from deployer.kube.kinds.controllers import related, template_hash
from deployer.kube.objects.model import (
    Object,
    Ref,
    controller_of,
    dig,
    is_terminating,
    labels_of,
    pod_template,
    replaced,
    uid_of,
)
from deployer.kube.objects.selectors import selector_text, selects


def active(some: Iterable[Object]) -> list[Object]:
    """The pods that a controller counts."""
    return [pod for pod in some if not is_terminating(pod) and not pods.has_ended(pod)]


class Replacement:
    def __init__(self, manifest: Object, live: Object | None, applier: ApplyContext) -> None:
        self.manifest = manifest
        self.live = live
        self._applier = applier
        self._cluster = applier.cluster
        self._ref = Ref.of(manifest)

    @cached_property
    def present(self) -> list[Object]:
        return list(self._cluster.items(related.CONTROLLERS, self._ref.namespace))

    @cached_property
    def earlier(self) -> list[Object]:
        applier = self._applier
        siblings = [m for ref, m in applier.bundle.items() if ref._replace(name=self._ref.name) == self._ref]
        return related.predecessors(
            self.manifest, siblings, self.present, applier.owner, applier.replaces, applier.backwards
        )

    @cached_property
    def pods(self) -> list[Object]:
        return active(ClusterView(self._cluster).snapshot(self.live).pods) if self.live else []

    @cached_property
    def holding(self) -> dict[str, str]:
        return related.holding_selector(self.manifest, self.live, self.pods)

    @cached_property
    def orphans(self) -> list[Object]:
        """The pods without a controller that it would adopt."""
        found = self._cluster.items(PODS, self._ref.namespace, selector_text(self.holding)) if self.holding else ()
        return [pod for pod in active(found) if not controller_of(pod) and selects(self.holding, labels_of(pod))]

    @cached_property
    def wanted(self) -> int:
        given = dig(self.manifest, "spec", "replicas")
        if self._applier.is_autoscaled(self._ref) and (self.live or self.earlier):
            given = None
        return related.wanted_size(given, self.live, self.earlier)

    @cached_property
    def template(self) -> Object:
        """With the server's defaults, and with nothing of the live one."""
        if self.live is None:
            return template_hash.unstamped(pod_template(self._applier.send(self.manifest, None, dry_run=True)))
        whole = replaced(self.manifest, ("metadata", "uid"), uid_of(self.live))
        path, query = self._cluster.path_of(whole), {"dryRun": "All"}
        answer = self._applier.context.retry.read(lambda: self._cluster.api.call("PUT", path, whole, query))
        return template_hash.unstamped(pod_template(answer))

    @property
    def stale(self) -> list[Object]:
        """Its pods that are not of the manifest's template."""
        wanted = template_hash.fingerprint(self.template)
        return [pod for pod in self.pods if self.live and template_hash.origin(pod, self.live) != wanted]
