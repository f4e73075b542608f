"""Rolling a ReplicationController pod by pod, in place or from controllers of other names.

Every move is worked out from a fresh look, so a roll that was killed, or that kubectl began, is simply carried on.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from deployer import parallel
from deployer.contracts.values import Observation, State
from deployer.errors import Failed
from deployer.kube.health import pods
from deployer.kube.health.builtin import replicas
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.health.verdicts import Snapshot, Verdict, combine, creation_trouble, judge_pods
from deployer.kube.kinds.base import ApplyContext
from deployer.kube.kinds.controllers import related, template_hash
from deployer.kube.kinds.controllers.related import CONTROLLERS, FULL_SIZE
from deployer.kube.kinds.controllers.replacement import Replacement, active
from deployer.kube.kinds.controllers.roll_steps import Counts, Move, Old, Step, next_move
from deployer.kube.objects.model import (
    Object,
    Ref,
    annotation,
    condition,
    dig,
    moment,
    name_of,
    pod_template,
    replaced,
    uid_of,
)
from deployer.kube.objects.ownership import MANAGER, OWNER, OWNER_LABEL
from deployer.kube.objects.traits import asks_to_stay

_COST = "controller.kubernetes.io/pod-deletion-cost"
_FIRST_TO_GO = "-2000000000"


def no_room_advice(wanted: int) -> str:
    return (
        f"It has no room to surge: it must start pod number {wanted + 1} before it may stop an old one."
        " Make room for one more, or set `rolling: { max_unavailable: 1 }` in the step"
    )


class Roll:
    def __init__(self, replacement: Replacement, applier: ApplyContext) -> None:
        self._plan = replacement
        self._applier = applier
        self._cluster = applier.cluster
        self._ref = Ref.of(replacement.manifest)
        self._stamp = template_hash.fingerprint(replacement.template)
        self._proven = applier.backwards  # the first new pods have stayed healthy for `stable_for`
        self._trimmed = False
        self._ended_before: set[str] | None = None
        self._controllers: dict[str, Object] = {}
        self._pods: list[Object] = []
        self._move: Move | None = None

    def run(self) -> None:
        plan = self._plan
        if not (plan.live or plan.earlier or plan.orphans):
            self._send(None, plan.wanted, related.selector_of(plan.manifest))
            return
        self._begin()
        while (move := self._await_move()).step is not Step.FINISH:
            self._make(move)
        self._finish()

    def _begin(self) -> None:
        """The earlier controllers become this step's first, so that a rollback or a destroy finds them all."""
        plan, marks = self._plan, self._applier.owner.mark(self._plan.manifest)["metadata"]
        self._applier.context.journal.own(Ref.of(controller).id for controller in plan.earlier)
        present = [*plan.earlier, *filter(None, [plan.live])]
        for controller in plan.earlier:
            notes = {OWNER: marks["annotations"][OWNER], FULL_SIZE: str(related.full_size(controller, present))}
            labels = {OWNER_LABEL: marks["labels"][OWNER_LABEL]}
            self._cluster.patch(controller, {"metadata": {"annotations": notes, "labels": labels}})
        live = plan.live
        if live:
            origins = [(pod, template_hash.origin(pod, live)) for pod in plan.pods]
            parallel.each(lambda pair: self._annotate(pair[0], template_hash.STAMP, pair[1]), origins)
            live = self._replace_template(live)
        self._send(live, replicas(live) if live else len(plan.orphans), plan.holding, rolling=True)

    def _replace_template(self, live: Object) -> Object:
        """Whole, as `kubectl rolling-update` would. An apply alone keeps the fields that kubectl once set."""
        if pod_template(live) == (template := template_hash.stamped(self._plan.template, self._stamp)):
            return live
        changes = [
            {"op": "test", "path": "/metadata/uid", "value": uid_of(live)},
            {"op": "replace", "path": "/spec/template", "value": template},
            {"op": "replace", "path": "/spec/selector", "value": self._plan.holding},
        ]
        path, headers = self._cluster.path_of(live), {"Content-Type": "application/json-patch+json"}
        return self._applier.context.retry.write(
            lambda: self._cluster.api.call("PATCH", path, changes, {"fieldManager": MANAGER}, headers)
        )

    def _send(self, live: Object | None, size: int, selector: Object, rolling: bool = False) -> Object:
        manifest = self._plan.manifest
        template = template_hash.stamped(pod_template(manifest), self._stamp)
        body = {**manifest, "spec": {**manifest["spec"], "replicas": size, "selector": selector, "template": template}}
        body = replaced(body, ("metadata", "annotations", FULL_SIZE), str(self._plan.wanted) if rolling else None)
        return self._applier.send(manifest, live, body=body)

    def _await_move(self) -> Move:
        try:
            self._applier.context.wait(self._look, poll=1)
        except Failed:
            self._applier.observe([self._plan.manifest])  # the diagnosis is of what the monitor last saw
            raise
        assert self._move
        return self._move

    def _look(self) -> Observation:
        view, self._move = ClusterView(self._cluster), None
        self._controllers = {name_of(item): item for item in self._cluster.items(CONTROLLERS, self._ref.namespace)}
        live = self._controllers.get(self._ref.name)
        if live is None or template_hash.fingerprint(pod_template(live)) != self._stamp:
            return combine([(self._ref, Verdict(State.SUPERSEDED, "someone else has changed it", "superseded"))], 1)
        own = view.snapshot(live)
        still = (self._controllers.get(name_of(controller)) for controller in self._plan.earlier)
        earlier = [view.snapshot(controller) for controller in still if controller]
        self._pods = active(own.pods)
        verdict = self._judge(own, earlier)
        if verdict.state is not State.FAILED and all(map(_is_settled, [own, *earlier])):
            counts = self._counts(own, earlier)
            self._move = next_move(counts, self._applier.rolling, self._applier.backwards)
        if self._move is None:
            return combine([(self._ref, verdict)], 1)
        proving = self._move.stops_serving and not self._proven
        instances = [replace(i, healthy_for=None if proving else math.inf) for i in verdict.instances]
        return combine([(self._ref, replace(verdict, state=State.HEALTHY, instances=instances))], 1)

    def _judge(self, own: Snapshot, earlier: Sequence[Snapshot]) -> Verdict:
        if self._ended_before is None:  # evictions before we came are nobody's crashes
            self._ended_before = {uid_of(pod) for pod in own.pods if pods.has_ended(pod)}
        new = {uid_of(pod) for pod in own.pods if not self._is_stale(pod)}
        everyone = [
            pod for snapshot in (own, *earlier) for pod in snapshot.pods if uid_of(pod) not in self._ended_before
        ]
        failure = condition(own.item, "ReplicaFailure")
        verdict = judge_pods(
            replace(own, pods=everyone),
            lambda pod: uid_of(pod) in new,
            self._plan.wanted,
            complete=False,
            refusal=creation_trouble(failure) if failure else None,
            warming=own.count("availableReplicas") < own.count("readyReplicas"),
        )
        if verdict.reason in ("quota", "no-room") and not self._applier.rolling.max_unavailable:
            return replace(verdict, summary=f"{verdict.summary}\n{no_room_advice(self._plan.wanted)}")
        return verdict

    def _counts(self, own: Snapshot, earlier: Sequence[Snapshot]) -> Counts:
        warm_up = dig(own.item, "spec", "minReadySeconds", default=0)
        stale = list(filter(self._is_stale, self._pods))
        ready = [pod for pod in self._pods if pods.is_ready(pod) and not self._is_stale(pod)]
        since = [moment(condition(pod, "Ready").get("lastTransitionTime")) for pod in ready]
        return Counts(
            self._plan.wanted,
            replicas(own.item),
            sum(not warm_up or start + warm_up <= own.facts.now for start in since),
            Old(self._ref.name, len(stale), sum(map(pods.is_ready, stale))),
            [Old(s.ref.name, replicas(s.item), sum(map(pods.is_ready, active(s.pods)))) for s in earlier],
        )

    def _is_stale(self, pod: Object) -> bool:
        return annotation(pod, template_hash.STAMP) != self._stamp

    def _make(self, move: Move) -> None:
        self._proven |= move.stops_serving and any(pods.is_ready(p) and not self._is_stale(p) for p in self._pods)
        # A second trim means that the controller chose other pods than the old ones.
        if move.step is Step.DELETE or (move.step is Step.TRIM and self._trimmed):
            pod = min(filter(self._is_stale, self._pods), key=pods.is_ready)
            self._applier.context.say(f"replacing pod {name_of(pod)}")
            self._cluster.delete(pod)
            return
        if move.step is Step.TRIM:
            self._trimmed = True
            parallel.each(self._price, self._pods)
        self._resize(self._controllers[move.name], move.size)

    def _price(self, pod: Object) -> None:
        """Left to itself, a controller that shrinks deletes its newest pods."""
        if self._is_stale(pod) or annotation(pod, _COST) == _FIRST_TO_GO:
            self._annotate(pod, _COST, _FIRST_TO_GO if self._is_stale(pod) else None)

    def _annotate(self, pod: Object, key: str, value: str | None) -> None:
        if annotation(pod, key) != value:
            self._cluster.patch(pod, {"metadata": {"annotations": {key: value}}})

    def _resize(self, controller: Object, size: int) -> Object | None:
        if replicas(controller) == size:
            return controller
        self._applier.context.say(f"scaling {Ref.of(controller)} from {replicas(controller)} to {size}")
        return self._cluster.patch(controller, {"spec": {"replicas": size}})

    def _finish(self) -> None:
        """Its own mark of a roll goes last."""
        live = self._resize(self._controllers[self._ref.name], self._plan.wanted)
        for controller in self._plan.earlier:
            if asks_to_stay(controller):
                self._annotate(controller, FULL_SIZE, None)
            else:
                self._applier.context.say(f"deleting {Ref.of(controller)}, which has no pods left")
                self._cluster.delete(controller)
        if live and any(annotation(live, key) for key in related.KUBECTL_NOTES):
            live = self._cluster.patch(live, {"metadata": {"annotations": dict.fromkeys(related.KUBECTL_NOTES)}})
        self._send(live, self._plan.wanted, related.selector_of(self._plan.manifest))


def _is_settled(snapshot: Snapshot) -> bool:
    """It has made and deleted the pods that its count calls for, or says why it cannot."""
    missing = replicas(snapshot.item) - len(active(snapshot.pods))
    return snapshot.caught_up and (missing == 0 or (missing > 0 and bool(condition(snapshot.item, "ReplicaFailure"))))
