"""Jobs, and Pods that run to completion: when they run again, and what the record keeps of them.

The record has a note on the last attempt at each, because the cluster may forget a finished one.
"""

from collections.abc import Iterable
from dataclasses import replace

from deployer.contracts.context import Journal
from deployer.contracts.values import Observation, State, digest
from deployer.kube.client.cluster import Cluster
from deployer.kube.delivery.restarts import stamp_of
from deployer.kube.health import builtin, pods
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.kinds.base import Action, ApplyContext, Change, Workload
from deployer.kube.objects.model import Object, Ref, annotation, dig, entries, is_true, replaced, uid_of
from deployer.kube.objects.ownership import HELM_RELEASE
from deployer.kube.objects.traits import is_one_off

WORK = "deployer/work"  # the digest of the spec
_NOTE = "work "
_REMEMBERED = 50  # specs of one Job that are known to have run
_TTL = ("spec", "ttlSecondsAfterFinished")
_HELD_TTL = 86400  # until its result is in the record; a shorter one could take the result away unseen


def stamped(manifest: Object) -> Object:
    if not is_one_off(manifest):
        return manifest
    return replaced(manifest, ("metadata", "annotations", WORK), digest(manifest.get("spec")))


def note_on(manifest: Object, journal: Journal) -> Object:
    """Empty unless the last attempt was at this same work."""
    note = journal.memo.get(_NOTE + Ref.of(manifest).id, {})
    return dict(note) if note.get("work") == annotation(manifest, WORK) else {}


def _finished_work(ref: Ref, journal: Journal) -> list[str]:
    note = journal.memo.get(_NOTE + ref.id, {})
    others = [work for work in note.get("earlier", ()) if work != note["work"]]
    return [*others, note["work"]] if note.get("state") == "done" else others


def _ran_earlier(manifest: Object, journal: Journal) -> bool:
    return annotation(manifest, WORK) in _finished_work(Ref.of(manifest), journal)


def _attempt(change: Change, journal: Journal) -> str:
    """A hook may run at two moments of one release."""
    return f"{journal.attempt} {change.hook}" if change.hook else journal.attempt


def is_awaited(manifest: Object, journal: Journal) -> bool:
    return note_on(manifest, journal).get("state") == "running"


def succeeded(live: Object) -> bool:
    return is_true(live, "Complete") or dig(live, "status", "phase") == "Succeeded"


def is_finished(live: Object) -> bool:
    return succeeded(live) or is_true(live, "Failed") or dig(live, "status", "phase") == "Failed"


def conclude(manifest: Object, live: Object | None, applier: ApplyContext, *, done: bool) -> None:
    journal = applier.context.journal
    journal.remember(_NOTE + Ref.of(manifest).id, {**note_on(manifest, journal), "state": "done" if done else "failed"})
    release_ttl(manifest, live, applier.cluster)


def with_held_ttl(manifest: Object) -> Object:
    ttl = dig(manifest, *_TTL)
    return replaced(manifest, _TTL, max(ttl, _HELD_TTL)) if isinstance(ttl, int) else manifest


def release_ttl(manifest: Object, live: Object | None, cluster: Cluster) -> None:
    if live and is_finished(live) and dig(manifest, *_TTL) is not None:
        cluster.patch(live, replaced({}, _TTL, dig(manifest, *_TTL)))


def forget_others(kept: Iterable[str], journal: Journal) -> None:
    for key in {key for key in journal.memo if key.startswith(_NOTE)} - {_NOTE + id for id in kept}:
        journal.remember(key, None)


class OneOff(Workload):
    def plan(self, change: Change, applier: ApplyContext) -> None:
        if not is_one_off(change.manifest):
            return
        context, live = applier.context, change.live
        note = note_on(change.manifest, context.journal)
        begun = bool(note) and note["attempt"] == _attempt(change, context.journal)
        if change.hook and live and is_finished(live) and not succeeded(live):
            begun = False  # as when a destroy is tried again
        again = bool(change.hook or context.policy.when == "always" or context.policy.force) and not begun
        done = note["state"] == "done" if note else _ran_earlier(change.manifest, context.journal)
        if (applier.backwards and not change.hook) or (done and not again):
            change.action = Action.NONE
        elif live is None:
            change.action, change.remark = Action.CREATE, "it runs"
        elif begun and uid_of(live) != note["replaces"]:
            change.action, change.remark = Action.UPDATE, "it has been started"
        elif not self._is_same_work(change, applier):
            change.action, change.remark = Action.REPLACE, "its spec changed, so it runs again"
        elif is_finished(live) and (again or not succeeded(live)):
            change.action, change.remark = Action.REPLACE, "it runs again"
        else:
            change.action, change.remark = Action.UPDATE, "it has run already" if is_finished(live) else "it is running"

    def _is_same_work(self, change: Change, applier: ApplyContext) -> bool:
        assert change.live
        if theirs := annotation(change.live, WORK):
            return theirs == annotation(change.manifest, WORK)
        trial = replace(change, action=Action.UPDATE, findings=[])
        applier.dry_run(trial)
        return trial.action is Action.UPDATE and trial.result is not None and not trial.replaces_pods

    def validate(self, change: Change, applier: ApplyContext) -> None:
        if change.action is not Action.UPDATE or not is_one_off(change.manifest):
            applier.dry_run(change)

    def apply(self, change: Change, applier: ApplyContext) -> None:
        if not is_one_off(change.manifest):
            return applier.carry_out(change)
        journal, manifest = applier.context.journal, change.manifest
        change = Change(manifest, applier.cluster.find(change.ref), Action.CREATE, hook=change.hook)
        self.plan(change, applier)
        if change.action is Action.NONE:
            return None
        replaces = uid_of(change.live) if change.action is Action.REPLACE else ""
        if change.live and replaces:
            self._let_finish(change.live, applier)
        note: Object = {"work": annotation(manifest, WORK), "attempt": _attempt(change, journal), "replaces": replaces}
        if not change.hook and (earlier := _finished_work(change.ref, journal)):
            note["earlier"] = earlier[-_REMEMBERED:]
        journal.remember(_NOTE + change.ref.id, {**note, "state": "running"})
        if change.live and change.action is Action.UPDATE:
            marks = applier.owner.mark(manifest)["metadata"]
            # With Helm's marks and ours, neither could tell who may delete it.
            annotations = {HELM_RELEASE: None, **marks["annotations"]}
            applier.cluster.patch(change.live, {"metadata": {"labels": marks["labels"], "annotations": annotations}})
            return None
        return applier.carry_out(replace(change, manifest=with_held_ttl(manifest)))

    def halt(self, manifest: Object, applier: ApplyContext) -> None:
        """What runs is left to finish. What has not begun goes, or it would start against the old version."""
        if not is_one_off(manifest) or not is_awaited(manifest, applier.context.journal):
            return
        live = applier.cluster.find(Ref.of(manifest))
        if live and annotation(live, WORK) != annotation(manifest, WORK):
            live = None
        if live and not is_finished(live) and not self._is_at_work(live, applier):
            applier.cluster.delete(live)
        conclude(manifest, live, applier, done=live is not None and succeeded(live))

    def _is_at_work(self, live: Object, applier: ApplyContext) -> bool:
        """Some container of it runs now, or is about to."""
        snapshot = self.snapshot(live, ClusterView(applier.cluster))
        alive = [pod for pod in snapshot.pods if not pods.has_ended(pod)]
        if any(dig(status, "state", "running") for pod in alive for status in pods.statuses(pod)):
            return True
        return any(not pods.crashes(pod) and not pods.trouble(pod, snapshot.facts) for pod in alive)

    def _let_finish(self, old: Object, applier: ApplyContext) -> None:
        def look() -> Observation:
            live = applier.cluster.find(Ref.of(old))
            if live and not is_finished(live) and self._is_at_work(live, applier):
                return Observation(State.PROGRESSING, f"waiting for the earlier {Ref.of(old)} to finish")
            return Observation(State.HEALTHY, f"replacing {Ref.of(old)}")

        if not is_finished(old):
            applier.context.wait(look)


class Job(OneOff):
    def __init__(self) -> None:
        super().__init__(builtin.job)


class Pod(OneOff):
    def __init__(self) -> None:
        super().__init__(builtin.pod)

    def apply(self, change: Change, applier: ApplyContext) -> None:
        """Changed in place, a pod would go on reporting the health of its old image, or run on with its old config."""
        wanted, running = (
            [container.get("image") for container in entries(pod, "spec", "containers")]
            for pod in (change.manifest, change.live)
        )
        outdated = wanted != running[: len(wanted)] or stamp_of(change.manifest) != stamp_of(change.live)
        if change.live and change.action is Action.UPDATE and outdated:
            change = replace(change, action=Action.REPLACE)
        super().apply(change, applier)
