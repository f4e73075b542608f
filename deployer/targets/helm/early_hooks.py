"""Running a chart's pre-upgrade hooks before its canaries, while there is no revision to keep their outcome."""

from collections.abc import Collection

from deployer.kube.delivery.canary import copies
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds import jobs
from deployer.kube.objects.model import Object, Ref, annotation, replaced
from deployer.kube.objects.references import CONFIG
from deployer.kube.pruning.removal import delete_all
from deployer.targets.helm.hooks import ended_well, is_at_work, let_finish
from deployer.targets.helm.release import Release
from deployer.targets.helm.revisions import Hook, Revision

EVENT = "pre-upgrade"
_PROGRESS = "early-hooks"  # in the memo: for one attempt, each Job or Pod that was started, and those that succeeded
ATTEMPT = "deployer/attempt"  # on a hook that ran here, of which no revision knows
_MARK = ("metadata", "annotations", ATTEMPT)


class EarlyHooks:
    def __init__(self, release: Release, monitor: Monitor) -> None:
        self._release = release
        self._monitor = monitor
        self._cluster = release.cluster
        self._context = release.context
        self._journal = release.context.journal

    @property
    def done(self) -> frozenset[str]:
        """The keys of those that the promotion must not run again."""
        return frozenset(self._progress["done"])

    @property
    def started(self) -> list[Ref]:
        return [Ref.parse(id) for id, _ in self._journal.memo.get(_PROGRESS, {}).get("started", {}).values()]

    def run(self, model: Revision, copied: Collection[Ref]) -> None:
        """In Helm's order. Hooks that change config which stable pods may read are `copied` instead."""
        hooks, spent = model.hooks_for(EVENT), []
        if self._progress.get("ended"):
            return
        for hook in hooks:
            for manifest in self._release.manifests_of_hooks([hook]):
                if Ref.of(manifest) in copied:
                    continue
                if not hook.is_work:
                    self._cluster.apply(manifest, force=True)
                elif hook.key not in self.done:
                    self._work(hook, copies.reading_copies(manifest, copied))
                if "hook-succeeded" in hook.policies and manifest["kind"] != "CustomResourceDefinition":
                    spent.append(manifest)
        delete_all(list(self._cluster.fetch(spent).values()), self._cluster)
        if hooks:
            self._store(ended=True)

    def config(self, model: Revision) -> dict[Ref, Object]:
        return {ref: m for ref, m in self._release.hook_objects(model, EVENT).items() if ref.type in CONFIG}

    def remove_dead(self) -> None:
        """One that never started would run whenever there is room, against whatever is live by then."""
        found = [item for item in map(self._cluster.find, self.started) if item and annotation(item, ATTEMPT)]
        delete_all([i for i in found if not jobs.succeeded(i) and not is_at_work(i, self._cluster)], self._cluster)

    def forget(self) -> None:
        self._journal.remember(_PROGRESS, None)

    def _work(self, hook: Hook, manifest: Object) -> None:
        attempt, started = self._journal.attempt, self._progress["started"]
        id, since = started.get(hook.key) or (Ref.of(manifest).id, self._cluster.api.now())
        ref = Ref.parse(id)  # a name may be random, and then it is the first that counts
        live = self._cluster.find(ref)
        if live or not (hook.key in started and ended_well(ref, since, self._cluster)):
            self._context.say(f"running the {EVENT} hook {ref}, before the canaries")
            manifest = replaced(manifest, ("metadata", "name"), ref.name)
            if annotation(live, ATTEMPT) != attempt:
                let_finish([manifest], self._cluster)
                delete_all([live] if live else [], self._cluster)
                self._store(started={**started, hook.key: [id, since]})
                self._cluster.apply(jobs.with_held_ttl(replaced(manifest, _MARK, attempt)), force=True)
            self._context.wait(lambda: self._monitor.observe([manifest]), self._monitor.signals([manifest]))
        self._store(done=sorted({*self.done, hook.key}))
        jobs.release_ttl(manifest, self._cluster.find(ref), self._cluster)

    @property
    def _progress(self) -> Object:
        stored, attempt = self._journal.memo.get(_PROGRESS, {}), self._journal.attempt
        return dict(stored) if stored.get("attempt") == attempt else {"attempt": attempt, "started": {}, "done": []}

    def _store(self, **changes: object) -> None:
        self._journal.remember(_PROGRESS, self._progress | changes)
