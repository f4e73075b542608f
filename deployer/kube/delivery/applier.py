"""Server-side apply of a set of manifests: what it would change, and doing it, tier by tier."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

from deployer import parallel
from deployer.contracts.context import Context
from deployer.contracts.values import Finding, Observation
from deployer.errors import Refused, Unreachable
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import Cluster, Resource
from deployer.kube.delivery import managers, refusals
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds.base import Action, Change, Kind
from deployer.kube.kinds.definitions import DEFINITION, defined_type
from deployer.kube.objects import order, takeover
from deployer.kube.objects.model import (
    Object,
    Ref,
    dig,
    is_terminating,
    name_of,
    pod_template,
    replaced,
)
from deployer.kube.objects.ownership import (
    KUBECTL_APPLY,
    MANAGER,
    Owner,
    is_by_hand,
    our_fields,
    was_applied,
    went_to_helm,
)
from deployer.kube.objects.traits import WORKLOAD_TIER, holds_data, tier
from deployer.kube.settings import ClusterSettings, Rolling

_AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
_SCHEMA_TRIES = 10
_REPLICAS = ("spec", "replicas")


@dataclass
class Applier:
    """For one set of manifests, once."""

    monitor: Monitor
    settings: ClusterSettings
    owner: Owner
    kind_of: Callable[[Ref], Kind]
    bundle: Mapping[Ref, Object]
    backwards: bool = False  # a rollback, which overrides conflicts and replaces what it cannot change
    rolling: Rolling = field(default_factory=Rolling)
    replaces: Mapping[str, str] | None = None
    _redefined: set[tuple[str, str]] = field(default_factory=set)
    _listed: dict[tuple[Resource, str], list[Object]] = field(default_factory=dict)

    @property
    def cluster(self) -> Cluster:
        return self.monitor.cluster

    @property
    def context(self) -> Context:
        return self.monitor.cluster.context

    def plan(self, live: Mapping[Ref, Object] | None = None, intact: Mapping[Ref, Object] = {}) -> list[Change]:
        """For the bundle's resources. Its hooks are planned when their event is known.

        `intact` are manifests that are already known to be applied, and unchanged in `live`.
        """
        resources = {ref: manifest for ref, manifest in self.bundle.items() if order.is_resource(manifest)}
        live = self.cluster.fetch(resources.values()) if live is None else live
        return [self.plan_one(m, live.get(ref), intact=intact.get(ref) is m) for ref, m in resources.items()]

    def plan_one(self, manifest: Object, live: Object | None, hook: str = "", *, intact: bool = False) -> Change:
        change = Change(manifest, live, Action.CREATE, hook=hook)
        if live:
            change.action = Action.NONE if self._is_in_place(manifest, live, intact) else Action.UPDATE
        self.kind_of(change.ref).plan(change, self)
        return change

    def apply(self, changes: Sequence[Change]) -> None:
        """All of them together, as one wave."""
        due = [change for change in changes if change.action is not Action.NONE or self._may_be_stuck(change)]
        for _, group in groupby(sorted(due, key=lambda change: tier(change.ref)), lambda change: tier(change.ref)):
            batch = list(group)
            parallel.each(self._apply, batch)
            if definitions := [change.manifest for change in batch if change.ref.type == DEFINITION]:
                self.await_healthy(definitions)
                self.cluster.rediscover()
                self._redefined |= {defined_type(c.manifest) for c in batch if c.ref.type == DEFINITION and c.live}

    def forcing(self) -> "Applier":
        """One that overrides conflicts."""
        return replace(self, backwards=True)

    def observe(self, manifests: Sequence[Object]) -> Observation:
        return self.monitor.observe(manifests)

    def await_healthy(self, manifests: Sequence[Object]) -> None:
        self.context.wait(lambda: self.observe(manifests), self.monitor.signals(manifests))

    def dry_run(self, change: Change) -> None:
        """Fills in the change's result, or else its findings."""
        try:
            if change.action is Action.REPLACE:  # under its own name it would be judged as an update
                self.send(
                    replaced(change.manifest, ("metadata", "name"), f"{change.ref.name[:40]}-dry-run"), None, True
                )
            else:
                change.result = self.send(change.manifest, change.live, dry_run=True)
        except ApiError as error:
            if self.cluster.skips_dry_run(error):
                return
            guard, message = refusals.explain(change.ref, error)
            if guard == "immutable-field" and change.live and change.action is Action.UPDATE:
                change.action, change.remark = Action.REPLACE, "an immutable field changed"
                if pod_template(change.manifest):  # it is not deleted for a successor that would be rejected
                    self.dry_run(change)
                if holds_data(change.live):
                    change.findings.append(Finding("delete-data", f"replacing {change.ref} would delete its data"))
            elif self._awaits_the_bundle(error):
                change.remark = "not validated, since it needs something that does not exist yet"
                return
            change.findings.insert(0, Finding(guard, message))

    def carry_out(self, change: Change) -> None:
        live = change.live
        if change.action is Action.NONE:
            return
        if live and (change.action is Action.REPLACE or is_terminating(live)):
            self._remove(live)
            live = None
        try:
            self.monitor.applied(self.send(change.manifest, live))
        except ApiError as error:
            if not (live and error.code == 422):
                raise
            if self.backwards and holds_data(live):
                return self.context.warn(f"{change.ref} cannot be put back, and stays as it is: {error.cause}")
            allowed = self.context.allows("immutable-field") and (
                self.context.allows("delete-data") or not holds_data(live)
            )
            if not (refusals.is_immutable(error) and (self.backwards or allowed)):
                raise
            self._remove(live)
            self.monitor.applied(self.send(change.manifest, None))

    def send(self, manifest: Object, live: Object | None, dry_run: bool = False, body: Object | None = None) -> Object:
        """Apply a manifest under our marks. `body` is sent in its place, and still counts as that manifest."""
        marked = self.owner.mark(manifest)
        if body:
            notes = {**dig(body, "metadata", "annotations", default={}), **marked["metadata"]["annotations"]}
            marked = {**body, "metadata": {**marked["metadata"], "annotations": notes}}
        write = partial(self._send, marked, dry_run=dry_run)
        if live is None:
            return write(None)
        if dry_run:
            return managers.try_takeover(self.cluster, marked, live, write)
        return managers.take_over(self.cluster, marked, live, write, afresh=self.is_autoscaled(Ref.of(live)))

    def is_autoscaled(self, ref: Ref) -> bool:
        if tier(ref) < WORKLOAD_TIER or not ref.namespace:
            return False
        scalers = self.as_it_will_be(_AUTOSCALERS, ref.namespace)
        targets = [dig(scaler, "spec", "scaleTargetRef") for scaler in scalers]
        return any((dig(target, "kind"), dig(target, "name")) == (ref.kind, ref.name) for target in targets)

    def as_it_will_be(self, resource: Resource, namespace: str) -> list[Object]:
        """The objects of a kind once this bundle is applied and pruned, as far as the token may list them."""
        if (resource, namespace) not in self._listed:
            found: dict[str, Object] = {}
            with suppress(ApiError):
                found = {name_of(item): item for item in self.cluster.items(resource, namespace)}
            coming = {r.name: m for r, m in self.bundle.items() if (r.kind, r.namespace) == (resource.kind, namespace)}
            staying = [item for name, item in found.items() if name not in coming and Owner.of(item) != self.owner]
            changed = [{**manifest, "status": dig(found, name, "status")} for name, manifest in coming.items()]
            self._listed[resource, namespace] = staying + changed
        return self._listed[resource, namespace]

    def _is_in_place(self, manifest: Object, live: Object, intact: bool) -> bool:
        ref = Ref.of(manifest)
        shared = not ref.namespace  # several plans may need the same namespace or definition
        if is_terminating(live) or not (shared or Owner.of(live) == self.owner) or went_to_helm(live):
            return False
        if intact:
            return True
        if not was_applied(manifest, live):
            return False
        kind = self.kind_of(ref)
        return kind.is_intact(manifest, live) or (
            self.is_autoscaled(ref) and kind.is_intact(replaced(manifest, _REPLICAS, None), live)
        )

    def _may_be_stuck(self, change: Change) -> bool:
        """A StatefulSet may be applied already, and still be held up by a pod of the version before."""
        return change.ref.kind == "StatefulSet" and bool(change.live) and not self.monitor.is_old_fault(change.ref)

    def _await_schema(self, change: Change) -> None:
        """The server goes on judging by the old definition for a moment, and nothing says for how long."""
        for _ in range(_SCHEMA_TRIES):
            with suppress(ApiError):
                self.send(change.manifest, change.live, dry_run=True)
                return
            self.context.clock.sleep(0.5)

    def _apply(self, change: Change) -> None:
        try:
            if change.ref.type in self._redefined:
                self._await_schema(change)
            self.kind_of(change.ref).apply(change, self)
        except ApiError as error:
            raise Refused(*refusals.explain(change.ref, error)) from error
        except Unreachable as error:
            if "failed calling webhook" in error.cause or "has no kind" in error.cause:  # the server itself answers
                raise Refused("rejected", f"{change.ref}: {error.cause}", retryable=True) from error
            raise

    def _send(self, marked: Object, live: Object | None, dry_run: bool) -> Object:
        """Overrides people, and the tools that we take over from. Controllers only with consent."""
        ref = Ref.of(marked)
        if live and self.is_autoscaled(ref):
            # Were we its only manager, leaving the count out would reset it to 1.
            ours = dig(our_fields(live), "f:spec", "f:replicas") is not None
            marked = replaced(marked, _REPLICAS, dig(live, *_REPLICAS) if ours else None)
        try:
            return self.cluster.apply(marked, force=self.backwards, dry_run=dry_run)
        except ApiError as error:
            if not (conflicts := refusals.conflicts(error)):
                raise
            if list(conflicts.values()) == [["spec.replicas"]] and self.is_autoscaled(ref):  # it has just been scaled
                return self.cluster.apply(replaced(marked, _REPLICAS, None), dry_run=dry_run)
            succeeded = {MANAGER, *KUBECTL_APPLY, *takeover.predecessors(live or {})}
            edits = {who: paths for who, paths in conflicts.items() if who not in succeeded}
            if not (all(map(is_by_hand, edits)) or self.context.allows("field-conflict")):
                raise
        if edits:
            self.context.warn(f"the manifest of {ref} overrides a change: {refusals.describe_conflicts(edits)}")
        return self.cluster.apply(marked, force=True, dry_run=dry_run)

    def _awaits_the_bundle(self, error: ApiError) -> bool:
        """A dry run stores nothing, so it misses what the same bundle, or an earlier step, would have made."""
        missed = refusals.missed(error)
        if missed is None:
            return False
        coming = any(ref.name == missed[1] and ref.kind.lower() in missed[0].lower() for ref in self.bundle)
        return coming or self.context.policy.follows

    def _remove(self, live: Object) -> None:
        if not is_terminating(live):
            self.context.say(f"deleting {Ref.of(live)}, to make it again")
            self.cluster.delete(live)
        self.cluster.await_gone([live])
