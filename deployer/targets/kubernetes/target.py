"""The `kubernetes` target."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from deployer.caching import cached_property
from deployer.contracts.protocols import Canaries, Destroys, Prunes
from deployer.contracts.store import LocalStore, Location
from deployer.contracts.values import Diff, Finding, Leftover, Observation, Recorded, Rendered, Signal, Version, digest
from deployer.errors import Invalid, Refused
from deployer.kube.client.store import ClusterStore, state_name
from deployer.kube.delivery import additions, preflight
from deployer.kube.delivery.bundles import Bundle, Bundles, LocalBundles, bundle_of
from deployer.kube.delivery.canary.stage import Stage
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds import jobs
from deployer.kube.kinds.base import Change
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects import order
from deployer.kube.objects.manifests import Manifests, with_generated_name
from deployer.kube.objects.model import Object, Ref
from deployer.kube.objects.ownership import Owner
from deployer.kube.objects.traits import is_one_off
from deployer.kube.pruning import removal
from deployer.kube.pruning.leftovers import Inspection
from deployer.kube.target import ClusterTarget
from deployer.targets.kubernetes import identity, loading, named, outside, stamping
from deployer.targets.kubernetes.observing import Observer
from deployer.targets.kubernetes.planning import Deploy
from deployer.targets.kubernetes.restoring import obstacle_to
from deployer.targets.kubernetes.rollout import Rollout
from deployer.targets.kubernetes.settings import KubernetesSettings, NamedSettings
from deployer.targets.kubernetes.versions import Versions

_SETTINGS = "settings"  # in the memo


class KubernetesTarget(ClusterTarget[KubernetesSettings], Canaries, Prunes, Destroys):
    settings_type = KubernetesSettings
    guards = preflight.GUARDS
    keyed_by_step = True

    _manifests: Manifests | None = None
    _deploy: Deploy | None = None  # by the last preflight
    _rendered: Bundle = {}
    _readers: stamping.Readers = {}
    _succeeded: Sequence[Ref] = ()  # controllers of other names that the manifests take over from
    _is_located = False
    _live: Version | None = None
    _just_read = False
    _to_destroy: Sequence[Object] = ()  # what was shown for consent, and so all that `destroy` deletes
    _prunable: dict[str, Object] = {}

    @classmethod
    def settings_for_name(cls, name: str, namespace: str | None) -> NamedSettings:
        return NamedSettings.model_construct(name=name, namespace=namespace)

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Any] | None:
        return loading.recognise(path)

    def render(self) -> Rendered:
        self._manifests = found = loading.load(self.settings, self.context)
        objects = [found.objects[ref] for ref in sorted(found.objects)]
        loading.check_names(self.settings, found.objects)
        # Holds and unfinished releases in a record go by this digest, which counts the key only where a plan sets it.
        asked = "restart_on_config_change" in self.settings.model_fields_set and self.settings.restart_on_config_change
        return Rendered(found.files, digest([objects, asked]), found.advice)

    def locate(self) -> Location:
        connection, owner = self.cluster.connection, self._owner
        store = ClusterStore(self.cluster, state_name(owner.plan, owner.step), self._namespace_manifest)
        what = f"{self.context.plan}/{self.context.step}" if self._name is None else self._name
        where = f"{what} in the namespace {connection.namespace} at {connection.server}"
        self._is_located = True
        return Location(self._key, where, store, named.record_name(owner), owner.namespace)

    def records(self) -> Sequence[Recorded]:
        namespace = self.cluster.namespace if self._is_located else self.settings.namespace
        return list(named.records(self.cluster, namespace).values())

    @property
    def can_undo(self) -> bool:
        """Not a step that has only ever had Jobs, since a rollback does not run them again."""
        journal, rendered = self.context.journal, self._manifests.objects if self._manifests else {}
        if not (rendered or journal.owned) or any(Ref.parse(id).kind not in ("Job", "Pod") for id in journal.owned):
            return True
        bundles = chain([rendered], (self._versions.readable(version) for version in journal.versions))
        return not all(is_one_off(m) and order.is_resource(m) for bundle in bundles for m in bundle.values())

    def inherits(self, owned: Collection[str]) -> bool:
        self._render_if_possible()
        return identity.inherits(list(map(Ref.parse, owned)), self._wanted(), self.cluster)

    def keeps_a_workload_of(self, live: Version) -> bool:
        return identity.keeps_a_workload(self._versions.readable(live), {*self._rendered, *self._succeeded})

    def live(self) -> Version | None:
        if self._subject.stub:
            return self._versions.live_object(self._subject.stub)
        if not self.context.journal.owned:  # with no record, only the files can say what to look for
            self._render_if_possible()
        wanted, versions, journal = self._wanted(), self._versions, self.context.journal
        applier = self._rollout.applier(wanted)
        earlier = [item for ref, manifest in wanted.items() for item in kind_of(ref).predecessors(manifest, applier)]
        self._succeeded = list(map(Ref.of, earlier))
        self._live, self._just_read = versions.live(wanted, earlier), True
        enabled, settled = self.settings.restart_on_config_change, not (journal.unfinished or journal.noted)
        self._rendered, self._readers = stamping.for_deploy(
            wanted, versions.last, versions.found, enabled=enabled, settled=settled
        )
        return self._live

    def outside_changes(self, version: Version) -> Sequence[str]:
        bundle = self._versions.readable(version)
        only = Ref.of(self._subject.stub) if self._subject.stub else None
        return list(outside.changes(version, self._rollout.applier(bundle), only))

    def remove_additions(self, version: Version) -> None:
        additions.remove(self.cluster, self._versions.readable(version))

    def restore_point(self, live: Version) -> Version | None:
        return self._versions.restore_point(live)

    def preflight(self) -> Sequence[Finding]:
        assert self._manifests
        self._deploy = Deploy(self._rollout.applier(self._rendered), self._readers, self._versions)
        return self._deploy.examine(
            dict(zip(map(Ref.of, self._placed()), self._manifests.origins.values(), strict=True))
        )

    def diff(self) -> Diff:
        if self._deploy is None:
            self.preflight()
        assert self._deploy
        return self._deploy.diff()

    def planned(self) -> tuple[Sequence[Change], Sequence[Stage]] | None:
        return (deploy.changes, deploy.staging.stages) if (deploy := self._deploy) else None

    def apply(self) -> Version:
        if self._deploy is None:  # again, after a recreate
            self.live()
            self.preflight()
        assert self._deploy
        deploy, self._deploy = self._deploy, None
        if unknown := [f.message for change in deploy.changes for f in change.findings if f.guard == "unknown-kind"]:
            raise Refused("unknown-kind", "\n".join(dict.fromkeys(unknown)))
        self.context.journal.remember(_SETTINGS, self.settings.for_rollback() or None)
        return self._applied(self._rollout.start(deploy))

    def promote(self, version: Version) -> Version:
        return self._applied(self._rollout.promote(version))

    def observe(self, version: Version) -> Observation:
        just_read, self._just_read = self._just_read and version is self._live, False
        return self._observer.observe(version, just_read=just_read)

    def signals(self, version: Version) -> Sequence[Signal]:
        return self.monitor.signals(self._observer.manifests(version))

    def commit(self, version: Version) -> None:
        self._rollout.commit(version)
        self.monitor.remove_failed_pods()

    def after_failure(self, version: Version) -> None:
        self._rollout.after_failure(version)

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        obstacle = obstacle_to(self._versions.bundle(to), self.cluster)
        return [Finding("lost-manifests", obstacle)] if obstacle else []

    def diff_rollback(self, to: Version) -> Sequence[str]:
        return self._rollout.diff_rollback(to)

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        return self._applied(self._rollout.roll_back(to))

    def withdraw(self, version: Version | None) -> None:
        self._rollout.withdraw()

    def irreversible(self, version: Version | None) -> Sequence[str]:
        return self._rollout.irreversible(version) if version else ()

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        bundle, owned = self._versions.bundle(live) if live else self._rendered, self.context.journal.owned
        applier = self._rollout.applier(bundle)
        special = [found for ref, m in bundle.items() for found in kind_of(ref).leftovers(m, applier, len(earlier))]
        # In a preview, what the live version still has will have been replaced by the time of the prune.
        going, adopted = ((), removal.Adoptions(self.context).refs) if live else (set(map(Ref.parse, owned)), ())
        inspection = Inspection(self.cluster, self._owner, going=going, adopted=adopted)
        rest = owned - {leftover.id for leftover, _ in special}
        found = inspection.leftovers(rest, bundle, map(self._versions.readable, earlier))
        self._prunable = inspection.objects | {leftover.id: item for leftover, item in special}
        return [*found, *(leftover for leftover, _ in special)]

    def remove(self, leftover: Leftover) -> None:
        removal.delete_all([self._prunable[leftover.id]], self.cluster)

    def doomed(self) -> Sequence[str]:
        refs = set(map(Ref.parse, self.context.journal.owned))
        if not refs and not self.context.journal.versions:
            self.live()
            refs = set(self._versions.found)
        self._to_destroy = removal.destroyable(self.cluster, self._owner, refs)
        return [str(Ref.of(item)) for item in self._to_destroy]

    def destroy(self) -> None:
        self._rollout.destroy(self._to_destroy)

    def _applied(self, version: Version) -> Version:
        self._observer.has_applied = True
        return version

    def _render_if_possible(self) -> None:
        if self._manifests is None and self._name is None and self.context.sources.complete:
            with suppress(Invalid):
                self.render()

    def _placed(self) -> list[Object]:
        """Each step generates names of its own, so that two with one `generateName` do not share a Job."""
        found, step = self._manifests or Manifests(), named.record_name(self._owner)
        return self.cluster.placed(
            with_generated_name(manifest, [step, ref.name]) if ref in found.unnamed else manifest
            for ref, manifest in found.objects.items()
        )

    def _wanted(self) -> Bundle:
        if self._deploy:  # an earlier step may have brought new kinds since
            self.cluster.rediscover()
        return bundle_of(map(jobs.stamped, self._placed()))

    def _namespace_manifest(self) -> Object | None:
        """If the manifests have it, or an earlier step may."""
        ref = Ref("", "Namespace", "", self.cluster.namespace)
        given = self._manifests.objects.get(ref) if self._manifests else None
        return given or (ref.stub("v1") if self._manifests and self.context.policy.follows else None)

    @cached_property
    def monitor(self) -> Monitor:
        """With no plan, the settings are those that the last deploy left in the record."""
        if self._name is not None:
            self.settings = self.settings.recalling(self.context.journal.memo.get(_SETTINGS, {}))
        return super().monitor

    @property
    def _name(self) -> str | None:
        return self.settings.name if isinstance(self.settings, NamedSettings) else None

    @cached_property
    def _subject(self) -> named.Subject:
        if self._name is not None:
            return named.resolve(self._name, self.cluster)
        return named.Subject(Owner(self.context.plan, self.context.stored_as, self.cluster.namespace))

    @property
    def _owner(self) -> Owner:
        return self._subject.owner

    @cached_property
    def _key(self) -> str:
        owner = self._owner
        return f"kubernetes {self.cluster.connection.server} {owner.namespace} {owner.plan!r} {owner.step!r}"

    @cached_property
    def _versions(self) -> Versions:
        name = state_name(self._owner.plan, self._owner.step)
        if self.context.policy.local_state:
            return Versions(self.cluster, LocalBundles(self.cluster, name, LocalStore(self._key).folder), self._owner)
        return Versions(self.cluster, Bundles(self.cluster, name), self._owner)

    @cached_property
    def _rollout(self) -> Rollout:
        monitor = self.monitor  # first, since it may recall the settings
        return Rollout(monitor, self.settings, self._owner, self._versions)

    @cached_property
    def _observer(self) -> Observer:
        return Observer(self.monitor, self._versions, self.settings.canary)
