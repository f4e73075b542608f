"""Moving the cluster from one version to another: forwards, through canaries, and back."""

from collections.abc import Sequence

from deployer.contracts.values import Version
from deployer.errors import Refused
from deployer.kube.delivery import diffs, waves
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.bundles import Bundle
from deployer.kube.delivery.canary.runner import Runner, require_whole
from deployer.kube.delivery.canary.stage import Stage
from deployer.kube.delivery.hooks import Hooks
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds import jobs
from deployer.kube.kinds.base import Action, Change
from deployer.kube.kinds.catalog import kind_of
from deployer.kube.objects import order
from deployer.kube.objects.model import Object, Ref
from deployer.kube.objects.order import Event, Phase
from deployer.kube.objects.ownership import Owner
from deployer.kube.objects.traits import is_one_off
from deployer.kube.pruning import removal
from deployer.targets.kubernetes.planning import Deploy
from deployer.targets.kubernetes.restoring import Rollback, kept_definitions, obstacle_to
from deployer.targets.kubernetes.settings import KubernetesSettings
from deployer.targets.kubernetes.version_data import VersionData, amended
from deployer.targets.kubernetes.versions import Versions, label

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
        self._canaries = Runner(monitor, settings.canary)
        self._adoptions = removal.Adoptions(self._context)
        self._going_back = False

    def applier(self, bundle: Bundle, *, backwards: bool = False) -> Applier:
        settings = self._settings
        return Applier(
            self._monitor, settings, self._owner, kind_of, bundle, backwards, settings.rolling, settings.replaces
        )

    def start(self, deploy: Deploy) -> Version:
        """Everything that a rollback needs is stored before the first object changes."""
        bundles, bundle, changes = self._versions.bundles, deploy.bundle, deploy.changes
        self._begin(changes, deploy.unproven)
        with self._journal.deferring():  # until the version is announced
            diffs.secret_fields(self._context, bundle.values()).remember()
        id, noted = bundles.know(bundle), self._journal.noted
        if noted and noted.id == id:  # an earlier run got this far. Its preflight may have seen other pods
            waits = VersionData.of(noted).stages and deploy.staging.stages
            return self._advance(amended(noted, stable=deploy.staging.stable) if waits else noted)
        stages = deploy.staging.stages
        if self._settings.canary and not stages:
            self._context.say("no canaries: no running workload that can have them gets new pods")
        if self._is_before_promotion:  # of an earlier version
            self._canaries.remove()
        self._canaries.retreat()
        due = [change for change in changes if change.action is not Action.NONE]
        waiting = [change for change in due if stages and change.ref not in stages[0].objects]
        version = VersionData(
            bundle=bundles.save(id),
            stages=[bundles.save(bundles.know(stage.as_bundle())) for stage in stages],
            stable=deploy.staging.stable,
            work=_work(due),
            lasting=_lasting(due),
            waiting=[*_work(waiting), *_lasting(waiting)],
            install=deploy.event is Event.INSTALL and any(map(order.hook_of, bundle.values())),
        ).version(id, label(bundle, id))
        owned, present = self._journal.owned, [change for change in changes if change.live]
        self._adoptions.add(c.ref for c in present if c.ref.id not in owned or Owner.of(c.live or {}) != self._owner)
        if stages:
            return self._advance(version)
        self._announce(version, bundle)
        waves.apply(deploy.applier, changes, deploy.event)
        return version

    def promote(self, version: Version) -> Version:
        stages = VersionData.of(version).stages
        return self._advance(amended(version, stages=stages[1:], closing=stages[0] if len(stages) == 1 else None))

    def after_failure(self, version: Version) -> None:
        """Hooks that have not begun are stopped first: they must not start beside those for the failure."""
        applier = self.applier(self._versions.readable(version))
        hooks = Hooks(applier)
        try:
            if hooks.due(Event.FAILURE):
                self._halt()
                waves.apply(applier, [], Event.FAILURE)
        finally:
            hooks.clean_up(failed=True)

    def roll_back(self, to: Version) -> Version:
        bundles, stored = self._versions.bundles, self._versions.bundle(to)
        self._halt()
        if self._is_before_promotion:  # later, the canaries may be the only pods that serve until the old ones are back
            self._canaries.remove()
        self._canaries.restore_workloads()
        self._going_back = True
        if obstacle := obstacle_to(stored, self._cluster):
            raise Refused("lost-manifests", obstacle)
        rollback = self._rollback(to)
        id = VersionData.of(to).bundle if rollback.bundle == stored else bundles.save(bundles.know(rollback.bundle))
        version = VersionData(bundle=id).version(to.id, to.label)
        self._begin(rollback.changes, rollback.unproven, backwards=True)
        self._own(stored)
        self._versions.applying(version)
        waves.apply(rollback.applier, rollback.changes, Event.ROLLBACK)
        self._canaries.hand_over(rollback.bundle.values(), promoted=False)
        return version

    def diff_rollback(self, to: Version) -> list[str]:
        self._name_kept(to)
        return self._rollback(to).diff(self._added_since(to))

    def irreversible(self, version: Version) -> list[str]:
        data, bundle = VersionData.of(version), self._versions.readable(version)
        done = [text for text in (*data.work, *data.lasting) if text not in data.waiting]
        begun = [ref for ref, m in bundle.items() if str(ref) in done and jobs.note_on(m, self._journal)]
        if (
            (good := self._journal.last_good)
            and good.id != version.id
            and version.id in (v.id for v in self._versions.applied)
        ):
            hooks = Hooks(self.applier(bundle))  # it was never verified, so its later hooks may not have run
            begun = [ref for ref in begun if order.is_resource(bundle[ref]) or hooks.has_started(ref)]
        kept = kept_definitions(version, self._versions, self._cluster)
        return [*(f"whatever {ref} did" for ref in begun), *(text for text in data.lasting if text in done), *kept]

    def destroy(self, items: Sequence[Object]) -> None:
        """Between the hooks for that. The namespace goes last, since they run in it."""
        applier = self.applier(self._versions.readable(applied[-1]) if (applied := self._versions.applied) else {})
        home = [item for item in items if Ref.of(item) == Ref("", "Namespace", "", self._cluster.namespace)]
        self._canaries.remove()
        waves.apply(applier, [], Event.DELETE, [Phase.PRE])
        removal.delete_all([item for item in items if item not in home], self._cluster)
        waves.apply(applier, [], Event.DELETE, [Phase.POST])
        Hooks(applier).clean_up(failed=False)
        removal.destroy(home, self._cluster, self._versions.bundles)

    def withdraw(self) -> None:
        self._halt()
        self._canaries.remove()
        removal.take_back(self._added_since(None), {}, self._cluster, self._owner, passive=False)
        self._versions.set_applied([])

    def commit(self, version: Version) -> None:
        bundle = self._versions.bundle(version)
        applier = self.applier(bundle)
        for manifest in bundle.values():
            if is_one_off(manifest) and jobs.is_awaited(manifest, self._journal):
                jobs.conclude(manifest, self._cluster.find(Ref.of(manifest)), applier, done=True)
        self._canaries.remove()
        hooks = Hooks(applier)
        hooks.clean_up(failed=False)
        hooks.forget()
        if self._going_back:
            self._name_kept(version)
            removal.take_back(self._added_since(version), bundle, self._cluster, self._owner, passive=True)
        if VersionData.of(version).as_found:
            return
        self._versions.set_applied([amended(version, install=False)])
        if not self._going_back:
            self._adoptions.keep_only(bundle)
        jobs.forget_others(self._journal.owned, self._journal)
        self._versions.bundles.keep_only(self._versions.needed())

    @property
    def _is_before_promotion(self) -> bool:
        return any(VersionData.of(applied).stages for applied in self._versions.applied[-1:])

    def _advance(self, version: Version) -> Version:
        """Enter the version's next stage, or else apply all of it."""
        data, load = VersionData.of(version), self._versions.bundles.load
        event = Event.INSTALL if data.install else Event.UPGRADE

        def apply(bundle: Bundle, phases: Sequence[Phase] = (Phase.PRE, Phase.MAIN)) -> None:
            applier = self.applier(bundle)
            waves.apply(applier, applier.plan(), event, phases)

        if data.stages:
            stage = Stage.from_bundle(load(data.stages[0]))
            self._announce(version, stage.objects)
            self._canaries.enter(stage, apply)
            return version
        require_whole(bundle := self._versions.bundle(version))
        if data.closing:
            self._announce(version, {})
            self._canaries.close(Stage.from_bundle(load(data.closing)))
            version = amended(version, closing=None, waiting=[])
        self._announce(version, bundle)
        apply(bundle, list(Phase))
        self._canaries.hand_over(bundle.values(), promoted=True)
        return version

    def _rollback(self, to: Version) -> Rollback:
        return Rollback(to, self._versions, lambda bundle: self.applier(bundle, backwards=True))

    def _begin(self, changes: Sequence[Change], unproven: Sequence[str], *, backwards: bool = False) -> None:
        self._monitor.begin(changes, backwards=backwards)
        for reason in unproven:
            self._monitor.unproven(reason)

    def _own(self, bundle: Bundle) -> None:
        self._journal.own(ref.id for ref, manifest in bundle.items() if not order.is_skipped(manifest))

    def _announce(self, version: Version, bundle: Bundle) -> None:
        with self._journal.deferring():
            self._own(bundle)
            self._journal.note(version)
            self._versions.applying(version)
        self._journal.save()

    def _halt(self) -> None:
        for version in self._versions.applied[::-1]:
            applier = self.applier(self._versions.readable(version), backwards=True)
            for ref, manifest in applier.bundle.items():
                kind_of(ref).halt(manifest, applier)

    def _added_since(self, kept: Version | None) -> set[Ref]:
        return self._rejected(kept).keys() - self._adoptions.refs

    def _name_kept(self, to: Version) -> None:
        restored = self._versions.bundle(to)
        self._adoptions.name_kept(manifest for ref, manifest in self._rejected(to).items() if ref not in restored)

    def _rejected(self, kept: Version | None) -> Bundle:
        bundles = map(self._versions.readable, self._versions.applied_besides(kept))
        return {ref: manifest for bundle in bundles for ref, manifest in bundle.items()}


def _work(changes: Sequence[Change]) -> list[str]:
    return [str(change.ref) for change in changes if is_one_off(change.manifest)][:_NAMED_WORK]


def _lasting(changes: Sequence[Change]) -> list[str]:
    return [text for change in changes for text in kind_of(change.ref).irreversible(change)][:_NAMED_WORK]
