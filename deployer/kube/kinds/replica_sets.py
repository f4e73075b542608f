"""ReplicaSets that no Deployment manages. They never replace a pod by themselves."""

from collections.abc import Sequence

from deployer.contracts.values import Finding
from deployer.kube.delivery.restarts import STAMP, stamp_of, with_stamp
from deployer.kube.health import builtin, pods
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.kinds.base import Action, ApplyContext, Change, Workload
from deployer.kube.objects.model import Object, annotation, dig, is_terminating, name_of, pod_template


class ReplicaSet(Workload):
    """For changed config, deployer deletes its pods one at a time."""

    def __init__(self) -> None:
        super().__init__(builtin.replica_set)

    def plan(self, change: Change, applier: ApplyContext) -> None:
        if change.action is Action.NONE and self._stale(change, applier):
            change.action, change.remark = Action.UPDATE, "it has pods with other config"

    def preflight(self, change: Change, applier: ApplyContext) -> Sequence[Finding]:
        if not (change.live and change.result and dig(change.live, "status", "replicas")):
            return ()
        old, new = (pod_template(with_stamp(item, "")) for item in (change.live, change.result))
        if old == new or stamp_of(change.live) != stamp_of(change.result):
            return ()
        return [Finding("not-rolled-out", f"{change.ref} never replaces its pods, so none would run the new version")]

    def apply(self, change: Change, applier: ApplyContext) -> None:
        applier.carry_out(change)
        stale = self._stale(change, applier)
        broken = [pod for pod in stale if not pods.is_ready(pod) or pods.crashes(pod)]
        for batch in filter(None, [broken, *([pod] for pod in stale if pod not in broken)]):
            for pod in batch:
                applier.context.say(f"replacing pod {name_of(pod)}")
                applier.cluster.delete(pod)
            applier.cluster.await_gone(batch)
            applier.await_healthy([change.manifest])

    def _stale(self, change: Change, applier: ApplyContext) -> list[Object]:
        own = self.snapshot(change.live, ClusterView(applier.cluster)).pods if change.live else ()
        return [pod for pod in own if annotation(pod, STAMP) != stamp_of(change.manifest) and not is_terminating(pod)]
