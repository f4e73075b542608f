"""What may be pruned of a release, and taking a whole release away."""

from collections.abc import Collection, Sequence

from deployer.contracts.values import Leftover, Version
from deployer.errors import Failed, Transient
from deployer.kube.health.diagnosis import diagnose
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds import jobs
from deployer.kube.objects.model import Object, Ref, annotation, is_terminating
from deployer.kube.objects.traits import asks_to_stay, holds_data, is_one_off
from deployer.kube.pruning.removal import Adoptions, delete_all, destroyable, take_back
from deployer.targets.helm import early_hooks
from deployer.targets.helm.binary import Command, Helm, complaint_in, is_passing
from deployer.targets.helm.hooks import Hooks, is_at_work, let_finish
from deployer.targets.helm.operations import NO_TIMEOUT
from deployer.targets.helm.parts import joined
from deployer.targets.helm.preview import Preview
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Revision, in_place, with_id
from deployer.targets.helm.watching import Watcher

_HELMS_HISTORY = 10


class Remover:
    def __init__(self, release: Release, helm: Helm, monitor: Monitor, hooks: Hooks) -> None:
        self.prunable: dict[str, Object] = {}  # each leftover as it was last seen
        self._release = release
        self._helm = helm
        self._monitor = monitor
        self._hooks = hooks
        self._cluster = release.cluster
        self._context = release.context
        self._journal = release.context.journal

    def claim(self) -> None:
        """Revisions that were made by hand stay for as long as Helm would have kept them."""
        revisions = self._release.revisions()
        recorded = {version.id for version in self._journal.versions}
        ours = [r for r in revisions if r in revisions[:-_HELMS_HISTORY] or r.id in recorded or r.is_by_deployer]
        self._journal.own([*(Ref.of(r.secret).id for r in ours), *(ref.id for ref in self._hooks.existing(revisions))])

    def leftovers(self, earlier: Sequence[Version], coming: Preview | None) -> list[Leftover]:
        """With `coming`, as they will be once that is deployed."""
        release, revisions, self.prunable = self._release, self._release.revisions(), {}
        if (live := in_place(revisions)) is None:
            return []
        found, present = self._revisions_as_leftovers(revisions, live, earlier, coming), release.manifests(live)
        wanted = release.manifests(coming.model) if coming else present
        ids = self._journal.owned | {ref.id for ref in (coming.dropped if coming else ())}
        refs = set(map(Ref.parse, ids - self.prunable.keys())) - wanted.keys()
        resources = {ref: self._cluster.resource_of(*ref.type) for ref in refs}
        items = self._cluster.fetch(ref.stub(kind.api_version) for ref, kind in resources.items() if kind)
        hooks = {ref: item for ref, item in items.items() if annotation(item, "helm.sh/hook") and is_one_off(item)}
        orphans = {ref for ref, item in items.items() if release.owns(item) and not asks_to_stay(item)}
        if coming:  # a hook of the same name replaces it
            again = release.hook_objects(coming.model, "pre-upgrade", "post-upgrade")
            found += [self._hook_as_leftover(item, []) for ref, item in hooks.items() if ref not in again]
        else:
            found += [self._hook_as_leftover(item, revisions[revisions.index(live) :]) for item in hooks.values()]
        found += [Leftover(ref.id, str(ref), gone=True) for ref in refs - hooks.keys() - orphans]
        inspection = release.inspection({*present, *orphans} if coming else self._leaving_pods())
        inspection.adopted = () if coming else Adoptions(self._context).refs
        found += inspection.leftovers([ref.id for ref in orphans - hooks.keys()], wanted, ())
        self.prunable |= inspection.objects
        return found

    def _leaving_pods(self) -> set[Ref]:
        """Those of the version before. Helm 3 cannot roll back to an object that was kept for their sake."""
        return {
            Ref.of(pod) for snapshot in self._monitor.snapshots.values() for pod in snapshot.pods if is_terminating(pod)
        }

    def _revisions_as_leftovers(
        self, revisions: Sequence[Revision], live: Revision, earlier: Sequence[Version], coming: Preview | None
    ) -> list[Leftover]:
        """Only the oldest go, as with Helm's own limit, so that the history has no gap."""
        ids = [Ref.of(revision.secret).id for revision in revisions]
        self.prunable |= {id: revision.secret for id, revision in zip(ids, revisions, strict=True)}
        least = _HELMS_HISTORY if self._context.policy.keep is None else 2  # `helm rollback` needs the one before
        first_recent = len(revisions) + bool(coming) - least
        needed = [with_id(revisions, version) for version in earlier]
        found, kept = [], False
        for position, (id, revision) in enumerate(zip(ids, revisions, strict=True)):
            in_use = revision is live or revision.status == "deployed" or revision in needed
            kept = kept or in_use or position >= first_recent or id not in self._journal.owned
            found.append(Leftover(id, f"revision {revision.number} of {self._release.name}", needed_by_live=kept))
        return found

    def _hook_as_leftover(self, item: Object, current: Sequence[Revision]) -> Leftover:
        """The live revision's own stay for their logs."""
        early = annotation(item, early_hooks.ATTEMPT)
        ref, ran = Ref.of(item), (hook for revision in current for hook in revision.hooks if hook.phase or early)
        self.prunable[ref.id] = item
        is_live = jobs.succeeded(item) and ref in map(Ref.of, self._release.manifests_of_hooks(ran))
        busy = "it is still running" if is_at_work(item, self._cluster) else None
        return Leftover(ref.id, f"hook {ref}", active=True, needed_by_live=is_live, kept_because=busy)

    def withdraw(self, spared: Collection[Ref]) -> None:
        """`helm uninstall` would delete the data too. What stays, the next install adopts."""
        self._hooks.remove_dead()
        found = {ref: item for ref, item in self._objects().items() if ref not in spared}
        work = [item for item in found.values() if is_one_off(item) and not jobs.is_finished(item)]
        delete_all([item for item in work if not is_at_work(item, self._cluster)], self._cluster)
        take_back(found, {}, self._cluster, self._release.owner, passive=False, release=self._release.name)
        for revision in self._release.revisions():
            if revision.status == "deployed" or revision is self._release.newest():
                self._release.amend(revision, "uninstalled", "Never verified: deployer withdrew it and kept its data")

    def destroyable(self) -> list[Object]:
        release, revisions = self._release, self._release.revisions()
        to_delete = destroyable(self._cluster, release.owner, self._objects(), release=release.name)
        passive = self._release.manifests_of_hooks(h for r in revisions for h in r.hooks if h.phase and not h.is_work)
        hooks = {ref: item for ref, item in self._cluster.fetch(passive).items() if annotation(item, "helm.sh/hook")}
        for ref, item in (hooks | self._hooks.existing(revisions)).items():
            if asks_to_stay(item):
                self._context.warn(f"{ref} is kept: an annotation says to keep it")
            elif holds_data(item) and not self._context.allows("delete-data"):
                self._context.warn(f"{ref} is kept: it holds data. To destroy it too: --allow delete-data")
            else:
                to_delete.append(item)
        return to_delete

    def destroy(self, to_delete: Sequence[Object]) -> None:
        let_finish([item for item in to_delete if is_one_off(item)], self._cluster)
        home = Ref("", "Namespace", "", self._cluster.namespace)
        going = set(map(Ref.of, to_delete)) - {home}
        self._context.retry.write(lambda: self._uninstall(going))
        revisions = self._release.revisions()
        left = [item for item in to_delete if Ref.of(item) != home] + list(self._hooks.existing(revisions).values())
        delete_all(left, self._cluster)
        for revision in revisions:
            self._release.delete(revision)
        for item in to_delete:
            if Ref.of(item) == home:  # it takes the lock with it, so there is no waiting for it
                self._cluster.delete(item)

    def _uninstall(self, going: set[Ref]) -> None:
        """The history stays until all else is gone, so that a destroy which is killed can go on."""
        release, newest = self._release, self._release.newest()
        if newest is None or newest.status == "uninstalled":
            return
        if len(parts := [part for ref, part in release.parts(newest).items() if ref in going]) < len(
            release.parts(newest)
        ):
            newest = release.amend(newest, manifest=joined(parts))  # Helm deletes all that this names
        self._hooks.make_way([*newest.hooks_for("pre-delete"), *newest.hooks_for("post-delete")])
        watcher = Watcher(release, self._monitor, self._hooks)
        try:
            with self._helm.start(Command(["uninstall", release.name, "--keep-history", NO_TIMEOUT])) as helm:
                watcher.follow(helm, release.newest, newest.hooks)
        except Failed as failure:
            failure.evidence += diagnose(self._monitor, failure.suspects)
            raise
        if helm.code:
            complaint = complaint_in(helm.output)
            raise Transient(complaint) if helm.code < 0 or is_passing(complaint) else Failed("helm", complaint)

    def _objects(self) -> dict[Ref, Object]:
        """Those of any revision that still exist as the release's."""
        manifests = {ref: m for r in self._release.revisions() for ref, m in self._release.manifests(r).items()}
        for ref in set(map(Ref.parse, self._journal.owned)) - manifests.keys():
            if resource := self._cluster.resource_of(*ref.type):
                manifests[ref] = ref.stub(resource.api_version)
        return {ref: item for ref, item in self._cluster.fetch(manifests.values()).items() if self._release.owns(item)}
