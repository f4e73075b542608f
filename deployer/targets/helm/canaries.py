"""A version on its way to a revision: its stages run beside the release, and Helm hears of it at the promotion."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from deployer.contracts.values import Observation, Signal, State, Version, digest
from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.bundles import Bundle, Bundles
from deployer.kube.delivery.canary import observing, planning
from deployer.kube.delivery.canary.copies import copy_ref, is_canary, reads_copies
from deployer.kube.delivery.canary.runner import RIGHTS, Runner
from deployer.kube.delivery.canary.stage import Stage, Staging
from deployer.kube.kinds import jobs
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects.model import Object, Ref, annotation, dig, pod_template, replaced
from deployer.kube.objects.order import annotations_of
from deployer.kube.objects.traits import is_one_off, tier
from deployer.kube.pruning.removal import delete_all, take_back
from deployer.targets.helm import early_jobs, server_side
from deployer.targets.helm.early_hooks import EarlyHooks
from deployer.targets.helm.early_jobs import STAGED
from deployer.targets.helm.operations import Operator
from deployer.targets.helm.preview import Preview
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Revision
from deployer.targets.helm.upgrade import replace_objects
from deployer.targets.helm.versions import HelmData, amended

_ADDED = "canary-additions"  # in the memo while there are stages: the chart's new objects that they made
_SPENT = "spent-stages"  # in the memo: their stored manifests have yet to be deleted


class HelmCanaries:
    def __init__(self, release: Release, operator: Operator, applier: Applier, bundles: Bundles) -> None:
        self.hooks = EarlyHooks(release, applier.monitor)
        self.runner = Runner(applier.monitor, applier.settings.canary)
        self._release = release
        self._operator = operator
        self._applier = applier
        self._bundles = bundles
        self._monitor = applier.monitor
        self._cluster = release.cluster
        self._journal = release.context.journal

    def plan(self, preview: Preview, unreleased: Revision | None) -> Staging:
        release = self._release
        asked = self._applier.settings.canary or release.context.policy.manual
        if not asked or (live := unreleased or release.live()) is None:
            return Staging()
        before, config = release.manifests(live), self.hooks.config(preview.model)
        changes = [_as_helm_makes_it(change, before.get(change.ref)) for change in preview.changes]
        changes += [
            Change(_without_hook_marks(config[ref]), item, Action.UPDATE)
            for ref, item in self._cluster.fetch(config.values()).items()
            if item.get("data") != config[ref].get("data")
        ]
        dropped = self._cluster.fetch(before[ref] for ref in preview.dropped if ref in before)
        applier = replace(self._applier, bundle=release.manifests(preview.model))
        return planning.plan(changes, list(dropped.values()), applier, waves=False)

    def version_for(self, model: Revision, staging: Staging, data: HelmData) -> Version:
        live, bundles = self._release.live(), self._bundles
        assert live
        stages = tuple(bundles.save(bundles.know(stage.as_bundle())) for stage in staging.stages)
        data = replace(data, beside=live.id, stages=stages, stable=staging.stable)
        label = f"release {self._release.name} ({model.chart}), with no revision yet"
        return Version(digest(["staged", model.id])[:20], label, data.stored())

    def waiting(self, live: Revision | None) -> Version | None:
        """The version whose stages are in the cluster, unless a revision that the record knows has followed."""
        newest = next(iter(self._journal.versions), None)
        if not (live and newest and _ADDED in self._journal.memo and (beside := HelmData.of(newest).beside)):
            return None
        return newest if live.id == beside or self._operator.wrote(live) else None

    def is_outdated(self, version: Version) -> bool:
        """Its stages were planned for a release that someone has changed since."""
        return bool(HelmData.of(version).stages) and self.observe(version).state is State.SUPERSEDED

    def advance(self, version: Version, model: Revision | None) -> bool:
        """Enter the version's next stage, or else close its last. Returns whether Helm's turn has come."""
        data = HelmData.of(version)
        self._journal.note(version)
        self._journal.remember(_ADDED, self._journal.memo.get(_ADDED, []))
        if data.stages:
            self.runner.enter(self._stage(data.stages[0]), partial(self._apply, model))
        elif data.closing:
            self.runner.close(self._stage(data.closing))
            self._journal.note(amended(version, closing=None))
        return not data.stages

    def observe(self, version: Version) -> Observation:
        data, live = HelmData.of(version), self._release.live()
        if live is None or not (live.id == data.beside or self._operator.wrote(live)):
            what = f"made revision {live.number}" if live else "uninstalled the release"
            return Observation(State.SUPERSEDED, f"someone else has since {what}", "superseded")
        if not data.stages:
            seen = self._monitor.observe([m for m in self._release.manifests(live).values() if not is_one_off(m)])
            return replace(seen, state=State.BLOCKED, reason="unfinished", summary="its promotion was interrupted")
        stage = self._stage(data.stages[0])
        settings, more = self._applier.settings.canary, len(data.stages) > 1
        return observing.observe(self._monitor, stage, self._judged(stage), data.stable, settings, more=more)

    def signals(self, version: Version) -> Sequence[Signal]:
        stages = map(self._stage, HelmData.of(version).stages[:1])
        manifests = [manifest for stage in stages for manifest in self._judged(stage)]
        return [self._release.signal, *self._monitor.signals(manifests)]

    def work_done(self) -> list[str]:
        return [f"whatever {ref} did" for ref in (*self.hooks.started, *self._jobs)]

    def make_way(self) -> None:
        """For a rollback or another version. Once a promotion has begun, canaries may be all that serves."""
        if _ADDED not in self._journal.memo:
            return
        self.hooks.remove_dead()
        early_jobs.remove_copies(self._jobs, self._cluster)
        staged = next((data for data in map(HelmData.of, self._journal.versions) if data.beside), None)
        live = self._release.live()
        if staged and staged.stages and not (live and self._operator.wrote(live)):
            self.runner.remove()
            self._remove_finished_work()
        else:
            self.runner.restore_workloads()

    def remove(self) -> None:
        """A whole version is verified, or the release is about to go."""
        if _ADDED in self._journal.memo:
            early_jobs.remove_copies(self._jobs, self._cluster)
            self.runner.remove()
            self._take_back()
            self.hooks.forget()
            self._journal.remember(_SPENT, True)
            self._journal.remember(_ADDED, None)  # first, or a run after a kill would look for the stages
        if _SPENT in self._journal.memo:
            self._bundles.keep_only(())
            self._journal.remember(_SPENT, None)

    @property
    def _jobs(self) -> list[Ref]:
        return [ref for ref in map(Ref.parse, self._journal.memo.get(_ADDED, ())) if ref.kind == "Job"]

    def _remove_finished_work(self) -> None:
        """A Job cannot be changed, so one that took the place of the release's own would stop Helm's next upgrade."""
        own = self._release.manifests(self._release.live())
        added = [own[ref] for ref in map(Ref.parse, self._journal.memo[_ADDED]) if ref in own]
        found = self._cluster.fetch(filter(is_one_off, added)).values()
        delete_all(
            [item for item in found if annotation(item, STAGED) and (jobs.succeeded(item) or early_jobs.is_idle(item))],
            self._cluster,
        )

    def _take_back(self) -> None:
        """What the stages made, and no revision in place has."""
        release, wanted = self._release, self._release.manifests(self._release.live())
        if added := set(map(Ref.parse, self._journal.memo.get(_ADDED, ()))) - wanted.keys():
            take_back(added, wanted, self._cluster, release.owner, passive=True, release=release.name)

    def _stage(self, id: str) -> Stage:
        return Stage.from_bundle(self._bundles.load(id))

    def _judged(self, stage: Stage) -> list[Object]:
        return [*(manifest for ref, manifest in stage.objects.items() if ref.group == "apps"), *stage.stateful_sets]

    def _apply(self, model: Revision | None, objects: Bundle) -> None:
        """In Helm's order: hooks, then the rest. `model` is None where an earlier stage has done all but the copies."""
        made = {ref: _without_hook_marks(manifest) for ref, manifest in objects.items() if is_canary(manifest)}
        pods = {ref: manifest for ref, manifest in made.items() if pod_template(manifest)}
        self._apply_copies({ref: manifest for ref, manifest in made.items() if ref not in pods})
        if model:
            self.hooks.run(model, [ref for ref in self.hooks.config(model) if copy_ref(ref) in made])
            self._apply_own([manifest for ref, manifest in objects.items() if ref not in made], model)
        self._apply_copies(pods)

    def _apply_copies(self, bundle: Bundle) -> None:
        applier = replace(self._applier, bundle=bundle)
        applier.apply(applier.plan())

    def _apply_own(self, manifests: Sequence[Object], model: Revision) -> None:
        """As Helm would, so that its upgrade finds them its own. Jobs finish before any canary starts."""
        # A Pod cannot be changed either, and nothing can stand in for it, so it waits for the promotion.
        manifests = [m for m in manifests if not (m["kind"] == "Pod" and is_one_off(m) and reads_copies(m))]
        found, attempt, final = self._cluster.fetch(manifests), self._journal.attempt, self._release.manifests(model)
        work = list(filter(is_one_off, manifests))
        new = [m for m in manifests if Ref.of(m) not in found and m not in work]
        due = [m for m in work if annotation(found.get(Ref.of(m)), STAGED) != attempt]
        ids = [Ref.of(manifest).id for manifest in (*new, *due)]
        self._journal.own(ids)
        self._journal.remember(_ADDED, sorted({*self._journal.memo[_ADDED], *ids}))
        for manifest in manifests:
            if manifest["kind"] in RIGHTS and Ref.of(manifest).id not in self._journal.memo[_ADDED]:
                self.runner.grant(manifest)
        replace_objects([found[ref] for ref in map(Ref.of, due) if ref in found], self._release)
        by_copy = [m for m in work if reads_copies(m) and Ref.of(m) in final]
        started = [early_jobs.staged(m, attempt) for m in due if m not in by_copy]
        for manifest in sorted([*new, *started], key=lambda manifest: tier(Ref.of(manifest))):
            server_side.apply_as_helm(manifest, self._release)
        running = [m for m in work if m not in by_copy]
        running += [early_jobs.start(m, self._release) for m in by_copy if m in due]
        if running:
            self._applier.await_healthy(running)
        for manifest in by_copy:
            early_jobs.take_over(final[Ref.of(manifest)], self._release, self._applier)


def _as_helm_makes_it(change: Change, before: Object | None) -> Change:
    """A dry run may keep a field that Helm's client-side patch would drop."""
    differs = before and any(before.get(key) != change.manifest.get(key) for key in ("data", "binaryData"))
    differs = differs or (before and pod_template(before) != pod_template(change.manifest))
    return replace(change, previous=before, result=change.manifest if differs else change.result)


def _without_hook_marks(manifest: Object) -> Object:
    marks, notes = annotations_of(manifest), dig(manifest, "metadata", "annotations", default={})
    return replaced(manifest, ("metadata", "annotations"), {k: v for k, v in notes.items() if k not in marks} or None)
