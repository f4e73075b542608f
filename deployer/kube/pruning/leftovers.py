"""A fresh look at what the step owns and no longer names: what still needs it, and what it holds."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from deployer.contracts.values import Leftover
from deployer.errors import Refused
from deployer.kube.client.cluster import CLAIMS, STATEFUL_SETS, Cluster
from deployer.kube.delivery.bundles import Bundle
from deployer.kube.health import pods
from deployer.kube.health.snapshot import Survey
from deployer.kube.kinds import jobs
from deployer.kube.objects.model import (
    Object,
    Ref,
    annotation,
    controller_of,
    dig,
    entries,
    group_of,
    is_built_in,
    uid_of,
)
from deployer.kube.objects.ownership import HELM_RELEASE, Owner, went_to_helm
from deployer.kube.objects.references import needs
from deployer.kube.objects.traits import asks_to_stay, holds_data, is_active, is_one_off

_WITH_PODS = [
    *(("", kind) for kind in ("Pod", "ReplicationController")),
    *(("apps", kind) for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")),
    *(("batch", kind) for kind in ("Job", "CronJob")),
    ("apps.openshift.io", "DeploymentConfig"),
]
_INGRESS = ("networking.k8s.io", "Ingress")
_ROUTES = [("route.openshift.io", "Route"), ("gateway.networking.k8s.io", "HTTPRoute")]
_BINDINGS = [("rbac.authorization.k8s.io", kind) for kind in ("RoleBinding", "ClusterRoleBinding")]
# For each kind that can be referred to, the kinds that might do so.
_USERS = {
    "ConfigMap": _WITH_PODS,
    "Secret": [*_WITH_PODS, _INGRESS, ("", "ServiceAccount")],
    "PersistentVolumeClaim": _WITH_PODS,
    "ServiceAccount": _WITH_PODS,
    "PriorityClass": _WITH_PODS,
    "Namespace": _WITH_PODS,
    "Service": [_INGRESS, *_ROUTES, ("apps", "StatefulSet")],
    "Role": _BINDINGS[:1],
    "ClusterRole": _BINDINGS,
    "PersistentVolume": [("", "PersistentVolumeClaim")],
    "StorageClass": [("", "PersistentVolumeClaim")],
}


@dataclass
class Inspection:
    """One look. Whatever cannot be read is kept."""

    cluster: Cluster
    owner: Owner
    going: Collection[Ref] = ()  # users that do not count, since they go too, and their pods with them
    destroying: bool = False  # the record goes too, and the plan's other steps
    unmarked_too: bool = False  # what no plan has marked counts as ours
    objects: dict[str, Object] = field(default_factory=dict)  # each leftover as it was seen, by ID
    _users: dict[tuple[tuple[str, str], str], dict[Ref, Ref] | Refused] = field(default_factory=dict)
    _controllers: dict[Ref, Object | None] = field(default_factory=dict)
    _claim_owners: dict[str, set[str]] = field(default_factory=dict)

    def leftovers(self, ids: Iterable[str], live: Bundle, earlier: Iterable[Bundle]) -> list[Leftover]:
        refs = [ref for ref in map(Ref.parse, sorted(ids)) if ref not in live]
        if not refs:
            return []
        now, before = _needs(live), set().union(*map(_needs, earlier))
        found, failures = self._fetch(refs)
        seen = []
        for ref in refs:
            item, label = found.get(ref), str(ref)
            if ref in failures:
                seen.append(Leftover(ref.id, label, kept_because=f"it could not be read: {failures[ref]}"))
            elif item is None or Owner.of(item) not in (self.owner, *[None] * self.unmarked_too) or went_to_helm(item):
                seen.append(Leftover(ref.id, label, gone=True))
            elif ref in before and not is_active(ref):
                seen.append(Leftover(ref.id, label, needed_by_earlier=True))
            else:
                self.objects[ref.id] = item
                seen.append(self._inspect(ref, item, named_by_live=ref in now))
        return seen

    def _fetch(self, refs: Collection[Ref]) -> tuple[dict[Ref, Object], dict[Ref, str]]:
        found: dict[Ref, Object] = {}
        failures: dict[Ref, str] = {}
        for kind in {ref.type for ref in refs}:
            alike = [ref for ref in refs if ref.type == kind]
            try:
                if resource := self.cluster.resource_of(*kind):
                    found |= self.cluster.fetch(ref.stub(resource.api_version) for ref in alike)
            except Refused as error:
                failures |= dict.fromkeys(alike, error.cause)
        return found, failures

    def _inspect(self, ref: Ref, item: Object, named_by_live: bool) -> Leftover:
        try:
            reason = "the live manifests still refer to it" if named_by_live else self._reason_to_keep(ref, item)
            data = reason is None and (holds_data(item) or self._owns_claims(ref, item))
        except Refused as error:
            reason, data = f"what uses it could not be listed: {error.cause}", False
        return Leftover(ref.id, str(ref), is_active(ref), kept_because=reason, guard="delete-data" if data else None)

    def _reason_to_keep(self, ref: Ref, item: Object) -> str | None:
        if asks_to_stay(item):
            return "an annotation says to keep it"
        if Owner.of(item) and (release := annotation(item, HELM_RELEASE)):  # as after a takeover was rolled back
            return f"it is also marked as part of the Helm release `{release}`"
        if controller := controller_of(item):
            return f"{controller['kind']}/{controller['name']} controls it"
        if is_one_off(item) and not jobs.is_finished(item) and self._is_running(item):
            return "it is still running"
        if ref.kind == "Namespace" and ref.name == self.cluster.namespace and not self.destroying:
            return "the record is in it"
        if ref.kind == "CustomResourceDefinition":
            resource = self.cluster.resource_of(item["spec"]["group"], item["spec"]["names"]["kind"])
            members = map(Ref.of, self.cluster.items(resource, "", metadata_only=True) if resource else ())
            if member := next((member for member in members if member not in self.going), None):
                return f"{member} is of its kind"
        where = ref.name if ref.kind == "Namespace" else ref.namespace
        for kind in _USERS.get(ref.kind, ()):
            if user := self._users_of(kind, where).get(ref):
                return f"{user} uses it"
        return None

    def _is_running(self, item: Object) -> bool:
        own = [item] if item["kind"] == "Pod" else Survey(self.cluster).scene(item).pods
        return any(not pods.has_ended(pod) for pod in own)

    def _users_of(self, kind: tuple[str, str], namespace: str) -> Mapping[Ref, Ref]:
        """For each object that one of this kind needs, one such user."""
        if (kind, namespace) not in self._users:
            try:
                resource = self.cluster.resource_of(*kind)
                users = filter(self._counts, self.cluster.items(resource, namespace) if resource else ())
                self._users[kind, namespace] = {needed: Ref.of(user) for user in users for needed in needs(user)}
            except Refused as error:
                self._users[kind, namespace] = error
        if isinstance(known := self._users[kind, namespace], Refused):
            raise known
        return known

    def _counts(self, user: Object) -> bool:
        if self._goes(user) or (is_one_off(user) and jobs.is_finished(user)) or pods.has_ended(user):
            return False
        # The history of our own Deployments is ruled by `prune.keep`. Their annotations are copied to it.
        retired = controller_of(user) and dig(user, "spec", "replicas") == 0
        return not (retired and Owner.of(user) == self.owner)

    def _goes(self, user: Object) -> bool:
        ref, controller = Ref.of(user), controller_of(user)
        theirs = Owner.of(user)
        of_this_plan = theirs is not None and (theirs.plan, theirs.namespace) == (self.owner.plan, self.owner.namespace)
        if ref in self.going or (self.destroying and of_this_plan):
            return not is_one_off(user)  # one that runs is let finish
        if not self.going or controller is None:
            return False
        above = Ref(group_of(controller["apiVersion"]), controller["kind"], ref.namespace, controller["name"])
        if above not in self._controllers:
            self._controllers[above] = self.cluster.find(above)
        parent = self._controllers[above]
        return parent is None or self._goes(parent)

    def _owns_claims(self, ref: Ref, item: Object) -> bool:
        """As an operator's database does, whose volumes would be collected after it."""
        if is_built_in(ref.group) or not ref.namespace:
            return False
        if ref.namespace not in self._claim_owners:
            holders = [*self.cluster.items(CLAIMS, ref.namespace), *self.cluster.items(STATEFUL_SETS, ref.namespace)]
            owners = (owner for holder in holders for owner in entries(holder, "metadata", "ownerReferences"))
            self._claim_owners[ref.namespace] = {owner["uid"] for owner in owners}
        return uid_of(item) in self._claim_owners[ref.namespace]


def _needs(bundle: Bundle) -> set[Ref]:
    """Its objects, and what they refer to."""
    return set(bundle).union(*map(needs, bundle.values()))
