"""One look at the cluster, in which nothing is asked for twice."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import CLAIMS, CONFIG_MAPS, EVENTS, PODS, SECRETS, Cluster, Resource
from deployer.kube.health.facts import Facts
from deployer.kube.health.log_redaction import hide_secrets_of
from deployer.kube.health.pods import crashes
from deployer.kube.health.verdicts import Snapshot
from deployer.kube.objects.model import Object, controller_of, dig, entries, event_time, moment, uid_of
from deployer.kube.objects.selectors import selector_text

_FEW = 4  # after this many narrow lists of a kind, one of the whole namespace is cheaper
_QUOTING = ("Unhealthy", "ProbeWarning", "Failed", "FailedPostStartHook")  # events with what a container said
_STORAGE_CLASSES = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)


class ClusterView:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.facts = Facts(cluster.api.now(), self.events, self._exists, self._binds_late, self._claims)
        self.involved: set[str] = set()  # the UIDs whose children or events were asked for
        self._lists: dict[tuple[Resource, str], dict[str, dict[str, list[Object]]]] = defaultdict(dict)

    def snapshot(self, item: Object, children: Resource | None = None) -> Snapshot:
        """A workload with its pods, which it owns itself or through children of that kind."""
        selector = selector_text(dig(item, "spec", "selector", default={}))
        between = self.owned_by(item, children, selector) if children else []
        pods = [pod for owner in (item, *between) for pod in self.owned_by(owner, PODS, selector)]
        return Snapshot(item, self.facts, pods, between)

    def owned_by(self, owner: Object, resource: Resource, labels: str = "") -> list[Object]:
        """Labels only narrow the search: other workloads' pods may have the same."""
        return self._related(owner, resource, labels)

    def events(self, item: Object) -> Sequence[Object]:
        try:
            found = self._related(item, EVENTS, f"involvedObject.uid={uid_of(item)}")
        except ApiError as error:
            self.cluster.context.warn(f"events cannot be read, so some faults show late: {error.cause}")
            return ()
        if item["kind"] == "Pod" and (crashes(item) or any(event.get("reason") in _QUOTING for event in found)):
            hide_secrets_of(self.cluster, item)
        return sorted(found, key=lambda event: (event_time(event), event["metadata"]["resourceVersion"].zfill(20)))

    def _related(self, item: Object, resource: Resource, selector: str) -> list[Object]:
        place = resource, item["metadata"].get("namespace", "default")
        self.involved.add(uid_of(item))
        lists = self._lists[place]
        if selector not in lists and len(lists) >= _FEW:
            selector = ""
        if selector not in lists:
            index = defaultdict(list)
            selectors = ("", selector) if resource is EVENTS else (selector, "")
            for found in self.cluster.items(*place, *selectors):
                index[dig(found.get("involvedObject") or controller_of(found), "uid")].append(found)
            lists[selector] = index
        return lists[selector].get(uid_of(item), [])

    def _exists(self, kind: str, namespace: str, name: str) -> bool:
        try:
            return self.cluster.get(SECRETS if kind == "secret" else CONFIG_MAPS, namespace, name) is not None
        except ApiError:
            return False

    def _claims(self, pod: Object) -> list[Object]:
        namespace, found = pod["metadata"]["namespace"], []
        for volume in entries(pod, "spec", "volumes"):
            generated = "ephemeral" in volume and f"{pod['metadata']['name']}-{volume['name']}"
            if name := dig(volume, "persistentVolumeClaim", "claimName") or generated:
                with suppress(ApiError):
                    found.append(self.cluster.get(CLAIMS, namespace, name))
        return [claim for claim in found if claim]

    def _binds_late(self, claim: Object) -> bool:
        """For when the event that says so has expired. A namespace's token may not read classes."""
        name = dig(claim, "spec", "storageClassName")
        if not name or dig(claim, "metadata", "annotations", "volume.kubernetes.io/selected-node"):
            return False
        try:
            return bool(
                dig(self.cluster.get(_STORAGE_CLASSES, "", name), "volumeBindingMode") == "WaitForFirstConsumer"
            )
        except ApiError:
            return not self.events(claim) and self.facts.now > moment(claim["metadata"]["creationTimestamp"]) + 60
