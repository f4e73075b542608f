"""The `kubernetes` target."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from deployer.contracts.protocols import Canaries, Destroys, Prunes
from deployer.contracts.store import LocalStore, Location
from deployer.contracts.values import Diff, Finding, Leftover, Observation, Rendered, Signal, Version, digest
from deployer.errors import Invalid, Refused
from deployer.kube.client.store import ClusterStore, state_name
from deployer.kube.delivery import diffs, preflight
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.bundles import Bundle, Bundles, LocalBundles, bundle_of, id_of
from deployer.kube.kinds import jobs
from deployer.kube.kinds.base import Change
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects.manifests import Manifests
from deployer.kube.objects.model import Object, Ref
from deployer.kube.objects.ownership import Owner, captured
from deployer.kube.pruning import removal
from deployer.kube.pruning.leftovers import Inspection
from deployer.kube.target import ClusterTarget
from deployer.targets.kubernetes import loading, stamping
from deployer.targets.kubernetes.named import stub_for
from deployer.targets.kubernetes.observing import Observer
from deployer.targets.kubernetes.rollout import Rollout
from deployer.targets.kubernetes.settings import KubernetesSettings, NamedSettings
from deployer.targets.kubernetes.version_data import VersionData
from deployer.targets.kubernetes.versions import Versions, label


class KubernetesTarget(ClusterTarget[KubernetesSettings], Canaries, Prunes, Destroys):
    settings_type = KubernetesSettings
    guards = preflight.GUARDS

    _manifests: Manifests | None = None
    _planned: tuple[Applier, list[Change]] | None = None  # by the last preflight
    _rendered: Bundle = {}
    _live: Version | None = None
    _just_read = False
    _doomed: Sequence[Object] = ()  # what was shown for consent, and so all that `destroy` deletes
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
        what = self.settings.name if isinstance(self.settings, NamedSettings) else f"{owner.plan}/{owner.step}"
        return Location(self._key, f"{what} in the namespace {connection.namespace} at {connection.server}", store)

    def live(self) -> Version | None:
        if isinstance(self.settings, NamedSettings):
            return self._named_version(self.settings.name)
        if self._manifests is None and not self.context.journal.owned and self.context.sources.complete:
            with suppress(Invalid):  # with no record, only the files can say what to look for
                self.render()
        wanted = self._wanted()
        applier = self._rollout.applier(wanted)
        earlier = [item for ref, manifest in wanted.items() for item in kind_of(ref).predecessors(manifest, applier)]
        self._live, self._just_read = self._versions.live(wanted, earlier), True
        versions, journal = self._versions, self.context.journal
        enabled, settled = self.settings.restart_on_config_change, not (journal.unfinished or journal.noted)
        self._rendered, _ = stamping.for_deploy(wanted, versions.last, versions.found, enabled=enabled, settled=settled)
        return self._live

    def restore_point(self, live: Version) -> Version | None:
        return self._versions.restore_point(live)

    def preflight(self) -> Sequence[Finding]:
        assert self._manifests
        applier = self._rollout.applier(self._rendered)
        self._planned = applier, (changes := applier.plan(self._versions.found))
        placed = self.cluster.placed(self._manifests.objects.values())
        origins = dict(zip(map(Ref.of, placed), self._manifests.origins.values(), strict=True))
        return preflight.examine(changes, applier, origins)

    def diff(self) -> Diff:
        if self._planned is None:
            self.preflight()
        assert self._planned
        applier, changes = self._planned
        fields = diffs.secret_fields(self.context, applier.bundle.values())
        lines = [line for change in changes for line in diffs.change_lines(change, fields)]
        applied = self._versions.applied[-1:]
        dropped = [ref for version in applied for ref in self._versions.readable(version) if ref not in applier.bundle]
        lines += [f"- {ref} (no longer in the manifests)" for ref in dropped]
        recorded = [VersionData.of(version).bundle for version in applied] == [id_of(dict(applier.bundle))]
        return Diff(bool(lines) or not recorded, lines)

    def apply(self) -> Version:
        if self._planned is None:  # again, after a recreate
            self.live()
            self.preflight()
        assert self._planned
        (applier, changes), self._planned = self._planned, None
        if unknown := [f.message for change in changes for f in change.findings if f.guard == "unknown-kind"]:
            raise Refused("unknown-kind", "\n".join(dict.fromkeys(unknown)))
        self.monitor.begin(changes)
        diffs.secret_fields(self.context, applier.bundle.values()).remember()
        return self._applied(self._rollout.start(applier, changes))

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

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        obstacle = self._rollout.obstacle_to(to)
        return [Finding("lost-manifests", obstacle)] if obstacle else []

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        return self._applied(self._rollout.roll_back(to))

    def withdraw(self, version: Version | None) -> None:
        self._rollout.withdraw()

    def irreversible(self, version: Version | None) -> Sequence[str]:
        if version is None:
            return ()
        work = VersionData.of(version).work
        named = [m for ref, m in self._versions.readable(version).items() if str(ref) in work] if work else []
        begun = [f"whatever {Ref.of(m)} did" for m in named if jobs.note_on(m, self.context.journal)]
        return [*begun, *VersionData.of(version).lasting]

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        bundle, owned = self._versions.bundle(live) if live else self._rendered, self.context.journal.owned
        applier = self._rollout.applier(bundle)
        special = [found for ref, m in bundle.items() for found in kind_of(ref).leftovers(m, applier, len(earlier))]
        # In a preview, what the live version still has will have been replaced by the time of the prune.
        inspection = Inspection(self.cluster, self._owner, going=() if live else set(map(Ref.parse, owned)))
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
        self._doomed = removal.destroyable(self.cluster, self._owner, refs)
        return [str(Ref.of(item)) for item in self._doomed]

    def destroy(self) -> None:
        removal.destroy(self._doomed, self.cluster, self._versions.bundles)

    def _applied(self, version: Version) -> Version:
        self._observer.has_applied = True
        return version

    def _wanted(self) -> Bundle:
        if self._planned:  # an earlier step may have brought new kinds since
            self.cluster.rediscover()
        placed = self.cluster.placed(self._manifests.objects.values()) if self._manifests else []
        return bundle_of(map(jobs.stamped, placed))

    def _namespace_manifest(self) -> Object | None:
        """If the manifests have it, or an earlier step may."""
        ref = Ref("", "Namespace", "", self.cluster.namespace)
        given = self._manifests.objects.get(ref) if self._manifests else None
        return given or (ref.stub("v1") if self._manifests and self.context.policy.follows else None)

    def _named_version(self, name: str) -> Version | None:
        found = self.cluster.fetch([stub_for(name, self.cluster)])
        if not found:
            return None
        id = self._versions.bundles.know(bundle := {ref: captured(item) for ref, item in found.items()})
        return VersionData(bundle=id, as_found=True, named=True).version(id, label(bundle, id))

    @cached_property
    def _owner(self) -> Owner:
        """An object that is named alone shares the record and the lock of the plan that deployed it."""
        own = Owner(self.context.plan, self.context.step, self.cluster.namespace)
        if not isinstance(self.settings, NamedSettings):
            return own
        ref = Ref.of(stub_for(self.settings.name, self.cluster))
        theirs = Owner.of(self.cluster.find(ref) or {})
        return theirs if theirs and theirs.namespace == own.namespace else Owner(ref.kind, ref.name, own.namespace)

    @cached_property
    def _key(self) -> str:
        owner = self._owner
        return f"kubernetes {self.cluster.connection.server} {owner.namespace} {owner.plan!r} {owner.step!r}"

    @cached_property
    def _versions(self) -> Versions:
        name = state_name(self._owner.plan, self._owner.step)
        if self.context.policy.local_state:
            return Versions(self.cluster, LocalBundles(self.cluster, name, LocalStore(self._key).folder))
        return Versions(self.cluster, Bundles(self.cluster, name))

    @cached_property
    def _rollout(self) -> Rollout:
        return Rollout(self.monitor, self.settings, self._owner, self._versions)

    @cached_property
    def _observer(self) -> Observer:
        return Observer(self.monitor, self._versions)
