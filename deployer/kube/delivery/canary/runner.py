"""Moving the cluster into a stage, on to the promotion, and back. Each move can be repeated after a kill."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from deployer.contracts.values import InstanceState
from deployer.errors import Failed, Refused
from deployer.kube.client.api import ApiError
from deployer.kube.delivery.bundles import WITHHELD, Bundle
from deployer.kube.delivery.canary import removal
from deployer.kube.delivery.canary.copies import LABEL, copy_ref, is_canary
from deployer.kube.delivery.canary.edits import PORTS, SELECTOR, TEMPLATE, Edits, Values
from deployer.kube.delivery.canary.related import BUDGETS
from deployer.kube.delivery.canary.stage import Plan, Stage
from deployer.kube.delivery.canary.traffic import Traffic
from deployer.kube.health import builtin
from deployer.kube.health.monitor import Monitor
from deployer.kube.kinds.workloads import unstick
from deployer.kube.objects.model import DEPLOYMENT, STATEFUL_SET, Object, Ref, dig, entries, pod_template, replaced
from deployer.kube.objects.traits import is_one_off
from deployer.kube.settings import Canary

RIGHTS = {"Role": "rules", "ClusterRole": "rules", "RoleBinding": "subjects", "ClusterRoleBinding": "subjects"}

_COPIES = "canaries"  # in the memo: the objects that exist only for a canary
_DRAIN = "canary-drain"  # in the memo, for a rollback with no plan
_RELABELLED = "canaries-relabelled"  # in the memo: they may have the stable pods' labels
_STRATEGY, _EXPRESSIONS = "spec.updateStrategy", "spec.selector.matchExpressions"
_NO_CANARY = {"key": LABEL, "operator": "DoesNotExist"}


class Runner:
    def __init__(self, monitor: Monitor, settings: Canary | None) -> None:
        self._monitor = monitor
        self._settings = settings
        self._cluster = monitor.cluster
        self._context = monitor.cluster.context
        self._journal = self._context.journal
        self._edits = Edits(monitor.cluster)

    def enter(self, stage: Stage, apply: Callable[[Bundle], None]) -> None:
        """`apply` brings the stage's objects into the cluster. Requests move only once the canaries are healthy."""
        if stage.is_hold:
            return
        require_whole(stage.objects | stage.templates)
        made = [ref.id for ref, manifest in stage.objects.items() if is_canary(manifest)]
        self._journal.remember(_COPIES, sorted({*self._journal.memo.get(_COPIES, ()), *made}) or None)
        if self._settings and self._settings.drain != Canary().drain:
            self._journal.remember(_DRAIN, self._settings.drain)
        later = [id for id in stage.plan.budgets if not self._exclude_from(Ref.parse(id))]
        edited = self._edits.refs  # such as a new route, which has an earlier stage's weights
        apply({ref: manifest for ref, manifest in stage.objects.items() if ref not in edited})
        for id in later:
            self._exclude_from(Ref.parse(id))
        self._traffic.widen(stage.plan)
        if stage.templates:
            self._await(self._cluster.fetch(filter(is_one_off, stage.objects.values())).values())
        for ref, manifest in stage.templates.items():
            self._edit_pods(ref, partial(_partitioned, manifest, stage.plan.partitions[ref.id]))
        if stage.plan.traffic:
            self._await(stage.deployments)
            (self._traffic.switch if stage.plan.traffic == 100 else self._traffic.share)(stage.plan)

    def close(self, stage: Stage) -> None:
        """From the last stage to where the new version can be applied as any other.

        After a switch the stable pods are replaced here, since that apply may point the Services back at them.
        If it may leave them with no pod once more, the canaries take the stable pods' labels, and serve on.
        """
        for ref in stage.templates:
            self._edits.undo(ref, only=_STRATEGY)
        if stage.plan.switches and stage.plan.services and _RELABELLED not in self._journal.memo:
            self._replace_stable_pods(stage)
        if stage.plan.own_labels:
            self._journal.remember(_RELABELLED, True)
            self._traffic.merge(stage.plan, partial(self._relabel, stage.plan))
        if stage.plan.widened:
            self._traffic.give_back()

    def _relabel(self, plan: Plan) -> None:
        for id, labels in plan.own_labels.items():
            for pod in removal.pods_of(copy_ref(Ref.parse(id)), self._cluster):
                self._cluster.patch(pod, {"metadata": {"labels": labels}})

    def _replace_stable_pods(self, stage: Stage) -> None:
        stable = {Ref.parse(id): labels for id, labels in stage.plan.pod_labels.items()}
        templates = {ref: self._full_sized(ref) for ref in stable}
        self._await(stage.deployments)
        self._traffic.switch(stage.plan)
        for ref, labels in stable.items():
            values = {TEMPLATE: replaced(templates[ref], ("metadata", "labels"), labels)}
            self._edit_pods(ref, partial(_given, values))
        self._await(ref.stub("apps/v1") for ref in stable)

    def hand_over(self, manifests: Iterable[Object], *, promoted: bool) -> None:
        """A whole version has been applied. Once it is healthy it gets every request, and is checked like that."""
        for ref in self._edits.refs if promoted else ():
            if ref.group == "apps" or ref.kind in RIGHTS:
                self._edits.undo(ref, keep=[TEMPLATE, *RIGHTS.values()])
                self._edits.forget([ref])
            elif ref.kind == BUDGETS.kind:  # the apply may have set its selector anew
                self._exclude_from(ref)
        if self._traffic.is_diverted:
            try:
                self._await(manifest for manifest in manifests if Ref.of(manifest).type == DEPLOYMENT)
            except Failed:
                if promoted:
                    raise
                return  # the rollback's own verdict follows
            applied = [PORTS, SELECTOR] if _RELABELLED in self._journal.memo else [PORTS]
            self._traffic.give_back(applied if promoted else ())

    def restore_workloads(self) -> None:
        """Give those that were edited their earlier pods again."""
        for ref in [ref for ref in self._edits.refs if ref.group == "apps"]:
            self._monitor.expect_other_pods(ref)
            self._edits.undo(ref)
            if self._cluster.find(ref):
                self._await_restored(ref)
            self._edits.forget([ref])

    def retreat(self) -> None:
        """Undo all but the copies. Requests go back only to workloads that have pods to answer them."""
        self.restore_workloads()
        self._traffic.give_back()
        if _RELABELLED in self._journal.memo:  # no later stage could keep requests from them
            self._remove_copies(lambda ref: ref.type == DEPLOYMENT)
            self._journal.remember(_RELABELLED, None)

    def _remove_copies(self, chosen: Callable[[Ref], bool]) -> None:
        found = map(self._cluster.find, filter(chosen, map(Ref.parse, self._journal.memo.get(_COPIES, ()))))
        if made := [item for item in found if item and is_canary(item)]:
            self._context.say("removing the canaries")
            removal.remove(made, self._cluster, self._drain)

    def remove(self) -> None:
        """Leave nothing of the canaries."""
        self.retreat()
        self._remove_copies(lambda ref: True)
        for ref in self._edits.refs:
            self._edits.undo(ref)
        self._edits.forget(self._edits.refs)
        self._journal.remember(_COPIES, None)
        self._journal.remember(_DRAIN, None)

    def grant(self, manifest: Object) -> None:
        """Change a role or a binding for the canaries, where no rollback of a whole version would undo that."""
        key = RIGHTS[manifest["kind"]]
        if key in manifest:
            self._edits.make(Ref.of(manifest), lambda live: {key: _union(live.get(key), manifest[key])})

    @property
    def _drain(self) -> float:
        return self._settings.drain if self._settings else float(self._journal.memo.get(_DRAIN, Canary().drain))

    @property
    def _traffic(self) -> Traffic:
        return Traffic(self._monitor, self._drain)

    def _await(self, manifests: Iterable[Object]) -> None:
        if awaited := list(manifests):
            self._context.wait(lambda: self._monitor.observe(awaited), self._monitor.signals(awaited))

    def _await_restored(self, ref: Ref) -> None:
        """One that was partly sick before will not do better now."""
        try:
            if ref.type == STATEFUL_SET:
                unstick(ref, self._cluster, backwards=True)
            self._await([ref.stub("apps/v1")])
        except Failed as failure:
            seen = self._monitor.observe([ref.stub("apps/v1")])
            if self._traffic.is_diverted and not any(i.state is InstanceState.HEALTHY for i in seen.instances):
                raise
            self._context.say(f"going on, although {failure.cause}")

    def _edit_pods(self, ref: Ref, values_for: Callable[[Object], Values]) -> None:
        self._monitor.expect_other_pods(ref)
        if not self._edits.make(ref, values_for):
            raise Failed("missing", f"{ref} has been deleted")

    def _exclude_from(self, budget: Ref) -> bool:
        """Returns whether the budget exists."""

        def values(live: Object) -> Values:
            return {_EXPRESSIONS: _union(entries(live, "spec", "selector", "matchExpressions"), [_NO_CANARY])}

        try:
            if (live := self._cluster.find(budget)) is None:
                return False
            self._edits.try_out(live, values(live))
        except ApiError as error:
            self._context.warn(f"{budget} counts the canaries, since it cannot be changed: {error.cause}")
            return True
        return self._edits.make(budget, values)

    def _full_sized(self, ref: Ref) -> Object:
        """The template of its canaries, which grow if it has been scaled up since they were planned."""
        stable, canaries = self._cluster.find(ref), self._cluster.find(copy_ref(ref))
        if stable is None or canaries is None:
            raise Failed("missing", f"{copy_ref(ref) if stable else ref} has been deleted")
        if builtin.replicas(canaries) < builtin.replicas(stable):
            with suppress(ApiError):
                self._cluster.patch(canaries, {"spec": {"replicas": builtin.replicas(stable)}})
        return pod_template(canaries)


def require_whole(bundle: Bundle) -> None:
    if withheld := [str(ref) for ref, manifest in bundle.items() if WITHHELD in manifest]:
        raise Refused("lost-manifests", f"`state: local` stores no secrets, and so lacks {', '.join(withheld)}")


def _partitioned(manifest: Object, partition: int, live: Object) -> Values:
    rolling = {**dig(live, "spec", "updateStrategy", "rollingUpdate", default={}), "partition": partition}
    return {TEMPLATE: pod_template(manifest), _STRATEGY: {"type": "RollingUpdate", "rollingUpdate": rolling}}


def _given(values: Values, live: Object) -> Values:
    return values


def _union(present: Sequence[Object] | None, more: Sequence[Object] | None) -> list[Object]:
    return [*(present or ()), *(item for item in more or () if item not in (present or ()))]
