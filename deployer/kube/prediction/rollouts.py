"""Which changes start pods, and how many. Nothing here does I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects.model import (
    CONTROLLER,
    DAEMON_SET,
    DEPLOYMENT,
    STATEFUL_SET,
    Object,
    Ref,
    dig,
    entries,
    pod_template,
)
from deployer.kube.objects.traits import holds_back

_ROLLING = {DEPLOYMENT, DAEMON_SET, CONTROLLER, STATEFUL_SET, ("apps.openshift.io", "DeploymentConfig")}
_WORKLOADS = {*_ROLLING, ("apps", "ReplicaSet"), ("batch", "Job"), ("", "Pod")}


class Obstacle(NamedTuple):
    """Why a workload will not get its pods."""

    workload: Ref
    subject: str  # tells the obstacles of one workload apart
    text: str
    pending: bool = False  # it may clear by itself


@dataclass(frozen=True, eq=False)
class Rollout:
    """A change to a workload that has pods, before it or after."""

    change: Change
    workload: Object  # as it is written, or as the server would store it
    count: int  # the pods that it must have at once, at the least
    has_new_pods: bool  # of a template that no pod runs yet
    canaries: int = 0

    @property
    def ref(self) -> Ref:
        return self.change.ref

    @property
    def spec(self) -> Object:
        spec: Object = pod_template(self.workload)["spec"]
        return spec

    @property
    def starts_pods(self) -> bool:
        return self.has_new_pods or self.count > _replicas(self.change.live or {})


def account_of(spec: Object) -> str:
    """Of a pod, by the field's present name or its old one."""
    return str(spec.get("serviceAccountName") or spec.get("serviceAccount") or "default")


def is_due(change: Change) -> bool:
    return change.action is not Action.NONE


def is_workload(change: Change) -> bool:
    """Not a CronJob or a custom resource: nobody knows when their pods start."""
    return change.ref.type in _WORKLOADS and bool(pod_template(change.manifest))


def rollout_of(change: Change, beside: Sequence[Change]) -> Rollout:
    after, live = change.result or change.manifest, change.live
    count = 0 if holds_back(after) or dig(after, "spec", "suspend") else _count(change, beside)
    if live is None or change.action is Action.REPLACE:
        new = True
    else:
        new = not _replicas(live) or (change.ref.type in _ROLLING and change.replaces_pods)
    return Rollout(change, change.manifest, count, bool(count and new))


def _count(change: Change, beside: Sequence[Change]) -> int:
    after, live, ref = change.result or change.manifest, change.live, change.ref
    if ref.kind == "Job":
        return int(0 not in (dig(after, "spec", "parallelism"), dig(after, "spec", "completions")))
    count = _replicas(after)
    if any(entry.get("subresource") == "scale" for entry in entries(live, "metadata", "managedFields")):
        count = min(count, _replicas(live or {}))  # whoever scaled it may keep its count
    for other in beside:
        if dig(other.manifest, "spec", "scaleTargetRef", "name") == ref.name:
            return min(count, 1, _replicas(live or {}))
    return count


def _replicas(workload: Object) -> int:
    count = dig(workload, "spec", "replicas", default=0 if workload.get("kind") == "DeploymentConfig" else 1)
    return count if isinstance(count, int) else 0
