"""A fresh look at what the step owns and no longer names: what still needs it, and whether it holds data."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from deployer.contracts.values import Leftover
from deployer.errors import Refused
from deployer.kube.client.cluster import CLAIMS, STATEFUL_SETS, Cluster
from deployer.kube.delivery.bundles import Bundle
from deployer.kube.health import pods
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.health.proof import key_of
from deployer.kube.kinds import jobs
from deployer.kube.objects.mentions import Users, containing
from deployer.kube.objects.model import (
    Object,
    Ref,
    annotation,
    controller_of,
    dig,
    entries,
    group_of,
    is_built_in,
    pod_template,
    uid_of,
)
from deployer.kube.objects.ownership import HELM_RELEASE, Owner, went_to_helm
from deployer.kube.objects.traits import asks_to_stay, holds_data, is_active, is_one_off, tier
from deployer.kube.pruning.last_backends import Backends
from deployer.kube.pruning.users import LiveUsers

DELETE_DATA = "delete-data"
ADOPTED = "it ran before this step took it over"
_SELECTS_NOTHING = "selects-nothing"


@dataclass
class Inspection:
    """One look. Whatever cannot be read is kept."""

    cluster: Cluster
    owner: Owner
    going: Collection[Ref] = ()  # users that do not count, since they are about to be replaced or deleted
    destroying: bool = False  # the record goes too, and the plan's other steps
    undoing: bool = False  # a version is taken back, so a Service may lose the pods that it brought
    unmarked_too: bool = False  # what no plan has marked counts as ours
    release: str | None = None  # the step's Helm release, whose objects count as ours
    adopted: Collection[Ref] = ()  # what a rollback has left, since it ran before the step took it over
    objects: dict[str, Object] = field(default_factory=dict)  # each leftover as it was seen, by ID
    _staying: set[Ref] = field(default_factory=set)  # those of `going` that turn out to be kept
    _live_users: LiveUsers = field(init=False)
    _backends: Backends = field(init=False)
    _controllers: dict[Ref, Object | None] = field(default_factory=dict)
    _claim_owners: dict[str, set[str]] = field(default_factory=dict)

    def leftovers(self, ids: Iterable[str], live: Bundle, earlier: Iterable[Bundle]) -> list[Leftover]:
        """One entry for each of these objects that the live version does not have, in the order to delete them."""
        refs = [ref for ref in map(Ref.parse, sorted(ids)) if ref not in live]
        if not refs:
            return []
        found, failures = self._fetch(refs)
        earlier, names = list(earlier), {ref.name for ref in found}
        earlier_users = Users(containing(names, (manifest for bundle in earlier for manifest in bundle.values())))
        settled, candidates = {}, {}
        for ref in refs:
            item, label = found.get(ref), str(ref)
            if ref in failures:
                settled[ref] = Leftover(ref.id, label, kept_because=f"it could not be read: {failures[ref]}")
            elif item is None or not self._is_ours(item) or self._will_move(ref):
                settled[ref] = Leftover(ref.id, label, gone=True)
            elif not is_active(ref) and (any(ref in bundle for bundle in earlier) or earlier_users.of(ref)):
                settled[ref] = Leftover(ref.id, label, needed_by_earlier=True)
            else:
                candidates[ref] = self.objects[ref.id] = item
        # What runs is deleted first, and so is no reason to keep what it uses.
        self.going = {*self.going, *filter(is_active, candidates)}
        self._staying |= settled.keys() & self.going
        if candidates:
            # A person confirms what `destroy` deletes, so a custom kind that cannot be listed does not stop that.
            self._live_users = LiveUsers(self.cluster, names, strict=not self.destroying)
            self._backends = Backends(self.cluster, live, self._goes)
            settled |= self._inspect_all(candidates, Users(containing(names, live.values())))
        return [settled[ref] for ref in sorted(refs, key=lambda ref: -tier(ref))]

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

    def _is_ours(self, item: Object) -> bool:
        if self.release:
            place = annotation(item, "meta.helm.sh/release-namespace")
            return (annotation(item, HELM_RELEASE), place) == (self.release, self.cluster.namespace)
        marked = Owner.of(item)
        return (marked == self.owner or (marked is None and self.unmarked_too)) and not went_to_helm(item)

    def _will_move(self, ref: Ref) -> bool:
        """By the time of the prune, an object that another step applies is that step's."""
        context = self.cluster.context
        return context.policy.previews and bool(context.others_will_apply(key_of(ref, self.cluster)))

    def _inspect_all(self, items: dict[Ref, Object], manifests: Users) -> dict[Ref, Leftover]:
        """An object that is kept still needs what it names, so each such finding calls for another pass."""
        while True:
            found = {ref: self._inspect(ref, item, bool(manifests.of(ref))) for ref, item in items.items()}
            kept = {ref for ref, leftover in found.items() if ref in self.going and self._stays(leftover)}
            if kept <= self._staying:
                return found
            self._staying |= kept

    def _stays(self, leftover: Leftover) -> bool:
        return bool(leftover.kept_because or (leftover.guard and not self.cluster.context.allows(leftover.guard)))

    def _inspect(self, ref: Ref, item: Object, named_by_live: bool) -> Leftover:
        try:
            reason = "the live manifests still refer to it" if named_by_live else self._reason_to_keep(ref, item)
            data = reason is None and (holds_data(item) or self._owns_claims(ref, item))
        except Refused as error:
            reason, data = f"what uses it could not be listed: {error.cause}", False
        return Leftover(ref.id, str(ref), is_active(ref), kept_because=reason, guard=DELETE_DATA if data else None)

    def _reason_to_keep(self, ref: Ref, item: Object) -> str | None:
        if asks_to_stay(item):
            return "an annotation says to keep it"
        if ref in self.adopted and not is_one_off(item):
            return ADOPTED
        release = annotation(item, HELM_RELEASE)
        if Owner.of(item) and release and not self.release:  # as after a takeover was rolled back
            return f"it is also marked as part of the Helm release `{release}`"
        if controller := controller_of(item):
            return f"{controller['kind']}/{controller['name']} controls it"
        if is_one_off(item) and not jobs.is_finished(item) and self._is_running(item):
            return "it is still running"
        if ref == Ref("", "Namespace", "", self.cluster.namespace) and not self.destroying:
            return "the record is in it"
        if ref.type == ("apiextensions.k8s.io", "CustomResourceDefinition"):
            resource = self.cluster.resource_of(item["spec"]["group"], item["spec"]["names"]["kind"])
            members = self.cluster.items(resource, "", metadata_only=True) if resource else ()
            if member := next((member for member in members if not self._goes(member)), None):
                return f"{Ref.of(member)} is of its kind"
        guarded = not (self.destroying or self.undoing or self.cluster.context.allows(_SELECTS_NOTHING))
        if guarded and (service := self._backends.emptied_without(item)):
            return f"{service} would be left with no pods. To remove it: --allow {_SELECTS_NOTHING}"
        user = next((user for user in self._live_users.of(ref) if self._counts(user, item)), None)
        return f"{Ref.of(user)} uses it" if user else None

    def _is_running(self, item: Object) -> bool:
        own = [item] if item["kind"] == "Pod" else ClusterView(self.cluster).snapshot(item).pods
        return any(not pods.has_ended(pod) for pod in own)

    def _counts(self, user: Object, used: Object) -> bool:
        """Whether this user is a reason to keep what it uses."""
        ref = Ref.of(user)
        finished = (is_one_off(user) and jobs.is_finished(user)) or (ref.type == ("", "Pod") and pods.has_ended(user))
        if finished or self._goes(user):
            return False
        if not is_built_in(ref.group) and not pod_template(user):
            if used["kind"] == "Namespace":
                return holds_data(user) and not entries(user, "metadata", "ownerReferences")
            # A scanner's report on an object names it too.
            return all(owner["uid"] != uid_of(used) for owner in entries(user, "metadata", "ownerReferences"))
        # The history of our own Deployments is ruled by `prune.keep`. Their annotations are copied to it.
        retired = controller_of(user) and dig(user, "spec", "replicas") == 0
        return not (retired and (self._is_ours(user) if self.release else Owner.of(user) == self.owner))

    def _goes(self, user: Object) -> bool:
        ref, controller, theirs = Ref.of(user), controller_of(user), Owner.of(user)
        if ref in self._staying:
            return False
        if ref in self.going:
            return not is_one_off(user)  # one that runs is let finish
        if self.destroying and theirs and (theirs.plan, theirs.namespace) == (self.owner.plan, self.owner.namespace):
            guarded = holds_data(user) and not self.cluster.context.allows(DELETE_DATA)
            return not (is_one_off(user) or guarded or asks_to_stay(user))
        if not self.going or controller is None:
            return False
        above = Ref(group_of(controller["apiVersion"]), controller["kind"], ref.namespace, controller["name"])
        if above not in self._controllers:
            self._controllers[above] = self.cluster.find(above)
        parent = self._controllers[above]
        return self._goes(parent) if parent else above in self.going

    def _owns_claims(self, ref: Ref, item: Object) -> bool:
        """For a custom kind that seems to hold no data: volumes that it owns would be deleted after it."""
        if is_built_in(ref.group) or not ref.namespace:
            return False
        if ref.namespace not in self._claim_owners:
            holders = [*self.cluster.items(CLAIMS, ref.namespace), *self.cluster.items(STATEFUL_SETS, ref.namespace)]
            owners = (owner for holder in holders for owner in entries(holder, "metadata", "ownerReferences"))
            self._claim_owners[ref.namespace] = {owner["uid"] for owner in owners}
        return uid_of(item) in self._claim_owners[ref.namespace]
