"""The hooks in plain manifests: which are due, how far they have got, and deleting them by their policy."""

from collections.abc import Collection, Sequence

from deployer.kube.delivery.applier import Applier
from deployer.kube.delivery.bundles import WITHHELD
from deployer.kube.delivery.restarts import Objects
from deployer.kube.kinds import jobs
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects import order
from deployer.kube.objects.model import Object, Ref, dig, is_built_in
from deployer.kube.objects.order import Event, Phase
from deployer.kube.objects.ownership import Owner
from deployer.kube.objects.references import needs
from deployer.kube.objects.traits import holds_data, is_one_off

_PROGRESS = "hooks"  # in the memo: the hooks of one attempt that have started or are done
_STARTED, _DONE = "started", "done"
_END_TIMES = ("completionTime", "completedAt", "finishedAt", "terminationTime")
_ENDED_WELL = ("Succeeded", "Completed")


class Hooks:
    """Those of one bundle. Their progress is in the record, so that a resumed or promoted release repeats none."""

    def __init__(self, applier: Applier) -> None:
        self._applier = applier
        self._cluster = applier.cluster
        self._journal = applier.context.journal

    def due(self, event: Event, besides: Collection[Ref] = ()) -> list[tuple[Object, Phase]]:
        found, progress = [], self._progress
        for ref, manifest in self._applier.bundle.items():
            if ref not in besides and (hook := order.hook_of(manifest)):
                phases = [phase for phase in hook.phases(event) if progress.get(_key(ref, event, phase)) != _DONE]
                if phases and WITHHELD in manifest:
                    self._applier.context.warn(f"the hook {ref} does not run, since `state: local` stores no secrets")
                else:
                    found += [(manifest, phase) for phase in phases]
        return found

    def preview(self, event: Event, live: Objects) -> list[Change]:
        """One change for each hook that the event runs, beside those that stay in place as resources."""
        due = {Ref.of(m): (m, phase) for m, phase in reversed(self.due(event)) if not order.is_resource(m)}
        return [self.plan(manifest, live.get(ref), event, phase) for ref, (manifest, phase) in reversed(due.items())]

    def plan(self, manifest: Object, live: Object | None, event: Event, phase: Phase) -> Change:
        ref, hook = Ref.of(manifest), order.hook_of(manifest)
        assert hook
        change = self._applier.plan_one(manifest, live, hook=_moment(event, phase))
        started = _key(ref, event, phase) in self._progress
        if live and not started and not is_one_off(manifest) and _is_spent(live):
            change.action, change.remark = Action.REPLACE, "it is made again"
        change.remark = ", ".join(filter(None, [f"{hook.name} hook", change.remark]))
        return change

    def started(self, changes: Sequence[Change]) -> None:
        self._store({f"{change.hook} {change.ref.id}": _STARTED for change in changes})

    def succeeded(self, changes: Sequence[Change]) -> None:
        self._store({f"{change.hook} {change.ref.id}": _DONE for change in changes})
        for change in changes:
            if is_one_off(change.manifest):
                jobs.conclude(change.manifest, self._cluster.find(change.ref), self._applier, done=True)

    def has_started(self, ref: Ref) -> bool:
        return any(key.endswith(f" {ref.id}") for key in self._journal.memo.get(_PROGRESS, {}).get("states", ()))

    def clean_up(self, *, failed: bool) -> None:
        """Once the outcome is known: later hooks may need what earlier ones made, and a failure needs its logs."""
        bundle = self._applier.bundle
        if not (started := [m for ref, m in bundle.items() if not order.is_resource(m) and self.has_started(ref)]):
            return
        needed = set().union(*(needs(manifest) for manifest in bundle.values() if order.is_resource(manifest)))
        for ref, live in self._cluster.fetch(started).items():
            hook = order.hook_of(bundle[ref])
            assert hook
            if is_one_off(live):
                goes = hook.deleted_on_success if jobs.succeeded(live) else hook.deleted_on_failure
                goes = goes and jobs.is_finished(live)
            else:
                goes = hook.deleted_on_failure if failed and not hook.by_helm else hook.deleted_on_success
            if goes and ref not in needed and not _is_storage(live) and Owner.of(live) == self._applier.owner:
                self._applier.context.say(f"deleting the hook {ref}, as its delete policy says")
                self._cluster.delete(live)

    def forget(self) -> None:
        self._journal.remember(_PROGRESS, None)

    @property
    def _progress(self) -> dict[str, str]:
        stored = self._journal.memo.get(_PROGRESS, {})
        return dict(stored["states"]) if stored and stored["attempt"] == self._journal.attempt else {}

    def _store(self, states: dict[str, str]) -> None:
        if states:
            self._journal.remember(_PROGRESS, {"attempt": self._journal.attempt, "states": self._progress | states})


def _moment(event: Event, phase: Phase) -> str:
    return f"{phase.name.lower()}-{event}"


def _key(ref: Ref, event: Event, phase: Phase) -> str:
    return f"{_moment(event, phase)} {ref.id}"


def _is_spent(live: Object) -> bool:
    """It did its work by being made, as a Workflow does. Any other custom resource may be a database."""
    ended = any(dig(live, "status", key) for key in _END_TIMES) or dig(live, "status", "phase") in _ENDED_WELL
    return not _is_storage(live) and bool(dig(live, "metadata", "generateName") or ended)


def _is_storage(live: Object) -> bool:
    """No annotation makes us delete a claim, a namespace or a definition."""
    return is_built_in(Ref.of(live).group) and holds_data(live)
