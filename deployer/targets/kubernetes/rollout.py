"""Moving the cluster from one version to another: forwards, through canaries, and back."""

from collections.abc import Sequence

from deployer.contracts.values import Version
from deployer.errors import Refused
from deployer.kube.delivery import canary
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.bundles import WITHHELD, Bundle
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds import jobs
from deployer.kube.kinds.base import Action, Change
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects.model import Ref, annotation
from deployer.kube.objects.ownership import APPLIED, Owner
from deployer.kube.objects.traits import is_one_off
from deployer.kube.pruning import removal
from deployer.kube.settings import Canary
from deployer.targets.kubernetes.settings import KubernetesSettings
from deployer.targets.kubernetes.version_data import VersionData, amended
from deployer.targets.kubernetes.versions import Versions, label

_CANARIES = "canaries"  # in the memo: the objects that exist only for a canary
_ADOPTED = "adopted"  # in the memo: what existed before a version that is not verified yet took it over
_NAMED_WORK = 20


class Rollout:
    def __init__(self, monitor: Monitor, settings: KubernetesSettings, owner: Owner, versions: Versions) -> None:
        self._monitor = monitor
        self._settings = settings
        self._owner = owner
        self._versions = versions
        self._cluster = monitor.cluster
        self._context = monitor.cluster.context
        self._journal = self._context.journal
        self._going_back = False

    def applier(self, bundle: Bundle, *, backwards: bool = False) -> Applier:
        settings = self._settings
        return Applier(
            self._monitor, settings, self._owner, kind_of, bundle, backwards, settings.rolling, settings.replaces
        )

    def start(self, applier: Applier, changes: Sequence[Change]) -> Version:
        """Everything that a rollback needs is stored before the first object changes."""
        bundles, bundle, noted = self._versions.bundles, dict(applier.bundle), self._journal.noted
        id = bundles.know(bundle)
        if noted and noted.id == id:  # a run that was killed got this far
            return self._advance(self._with_baseline(noted, changes))
        stages = canary.stages(changes, self._settings.canary) if self._settings.canary else []
        if self._settings.canary and not stages:
            self._context.say("no canaries: no running Deployment gets new pods")
        due = [change for change in changes if change.action is not Action.NONE]
        work = [str(change.ref) for change in due if is_one_off(change.manifest)]
        lasting = [text for change in due for text in kind_of(change.ref).irreversible(change)]
        version = VersionData(
            bundle=bundles.save(id),
            stages=[bundles.save(bundles.know(stage)) for stage in stages],
            work=work[:_NAMED_WORK],
            lasting=lasting[:_NAMED_WORK],
        ).version(id, label(bundle, id))
        owned = self._journal.owned
        ours = {c.ref for c in changes if c.live is None or (c.ref.id in owned and Owner.of(c.live) == self._owner)}
        self._add_to_memo(_ADOPTED, [ref for ref in bundle if ref not in ours])
        if stages:
            return self._advance(self._with_baseline(version, changes))
        self._announce(version, bundle)
        applier.apply(changes)
        return version

    def promote(self, version: Version) -> Version:
        return self._advance(amended(version, stages=VersionData.of(version).stages[1:]))

    def roll_back(self, to: Version) -> Version:
        bundle = self._versions.bundle(to)
        version = VersionData(bundle=VersionData.of(to).bundle).version(to.id, to.label)
        before_promotion = any(VersionData.of(applied).stages for applied in self._versions.applied[-1:])
        self._halt()
        if before_promotion:  # later, the canaries may be the only pods that serve until the old ones are back
            self._remove_canaries()
        self._going_back = True
        if obstacle := self.obstacle_to(to):
            raise Refused("lost-manifests", obstacle)
        applier = self.applier(bundle, backwards=True)
        changes = [change for change in applier.plan() if WITHHELD not in change.manifest]
        self._monitor.begin(changes, backwards=True)
        self._journal.own(ref.id for ref in bundle)
        self._versions.applying(version)
        applier.apply(changes)
        return version

    def obstacle_to(self, version: Version) -> str | None:
        """Why it cannot be put back. An object whose manifest was withheld must still be as it was."""
        withheld = {ref: m for ref, m in self._versions.bundle(version).items() if WITHHELD in m}
        live = self._cluster.fetch(withheld.values())
        if changed := [str(ref) for ref, m in withheld.items() if annotation(live.get(ref), APPLIED) != m[WITHHELD]]:
            cause = f"`state: local` stores no secrets, so {', '.join(changed)} cannot be put back"
            return f"{cause}. Deploy the earlier version's files instead"
        return None

    def withdraw(self) -> None:
        self._halt()
        self._remove_canaries()
        removal.take_back(self._added_since(None), {}, self._cluster, self._owner, passive=False)
        self._versions.set_applied([])

    def commit(self, version: Version) -> None:
        bundle = self._versions.bundle(version)
        applier = self.applier(bundle)
        for manifest in bundle.values():
            if is_one_off(manifest) and jobs.is_awaited(manifest, self._journal):
                jobs.conclude(manifest, self._cluster.find(Ref.of(manifest)), applier, done=True)
        self._remove_canaries()
        if self._going_back:
            removal.take_back(self._added_since(version), bundle, self._cluster, self._owner, passive=True)
        if VersionData.of(version).as_found:
            return
        self._versions.set_applied([version])
        self._journal.remember(_ADOPTED, None)
        jobs.forget_others(self._journal.owned, self._journal)
        self._versions.bundles.keep_only(self._versions.needed())

    def _with_baseline(self, version: Version, changes: Sequence[Change]) -> Version:
        if not (stages := VersionData.of(version).stages):
            return version
        stable = canary.baseline(changes, self._versions.bundles.load(stages[0]))
        return amended(version, stable=stable)

    def _advance(self, version: Version) -> Version:
        """Apply the version's next canary step, or else all of it."""
        stages = VersionData.of(version).stages
        bundle = self._versions.bundles.load(stages[0]) if stages else self._versions.bundle(version)
        if withheld := [str(ref) for ref, manifest in bundle.items() if WITHHELD in manifest]:
            raise Refused("lost-manifests", f"`state: local` stores no secrets, and so lacks {', '.join(withheld)}")
        self._add_to_memo(_CANARIES, [ref for ref, manifest in bundle.items() if canary.is_canary(manifest)])
        self._announce(version, bundle)
        applier = self.applier(bundle)
        applier.apply(applier.plan())
        return version

    def _announce(self, version: Version, bundle: Bundle) -> None:
        self._journal.own(ref.id for ref in bundle)
        self._journal.note(version)
        self._versions.applying(version)

    def _add_to_memo(self, key: str, refs: Sequence[Ref]) -> None:
        self._journal.remember(key, sorted({*self._journal.memo.get(key, ()), *(ref.id for ref in refs)}) or None)

    def _halt(self) -> None:
        for version in self._versions.applied[::-1]:
            applier = self.applier(self._versions.readable(version), backwards=True)
            for ref, manifest in applier.bundle.items():
                kind_of(ref).halt(manifest, applier)

    def _added_since(self, kept: Version | None) -> set[Ref]:
        rejected = [
            v for v in self._versions.applied if not kept or VersionData.of(v).bundle != VersionData.of(kept).bundle
        ]
        adopted = set(map(Ref.parse, self._journal.memo.get(_ADOPTED, ())))
        return {ref for version in rejected for ref in self._versions.readable(version)} - adopted

    def _remove_canaries(self) -> None:
        found = [self._cluster.find(Ref.parse(id)) for id in self._journal.memo.get(_CANARIES, ())]
        if twins := [item for item in found if item and canary.is_canary(item) and Owner.of(item) == self._owner]:
            self._context.say("removing the canaries")
            canary.remove(twins, self._cluster, (self._settings.canary or Canary()).drain)
        self._journal.remember(_CANARIES, None)
