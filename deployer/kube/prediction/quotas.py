"""Whether a step's rollouts must exceed a quota, in whatever order they go. Nothing here does I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from deployer.kube.delivery.canary.copies import SUFFIX
from deployer.kube.health import builtin, pods
from deployer.kube.objects import resources
from deployer.kube.objects.model import (
    CONTROLLER,
    DEPLOYMENT,
    Object,
    controller_of,
    dig,
    entries,
    is_terminating,
    name_of,
)
from deployer.kube.objects.traits import is_one_off
from deployer.kube.prediction.rollouts import Obstacle, Rollout

_SCOPES = ("Terminating", "NotTerminating", "BestEffort", "NotBestEffort")
_ZERO = Decimal(0)


class NewPod(NamedTuple):
    """A pod of a rollout as a quota will see it."""

    spec: Object
    is_certain: bool = True  # False if a webhook may change what it asks for
    charges: Mapping[str, Decimal] = {}  # those that the server has named

    def charge(self, quota: Object, line: str) -> Decimal:
        scopes = _scopes(quota)
        if not _covers(scopes, self.spec):
            return _ZERO
        if line in self.charges:
            return self.charges[line]
        is_known = self.is_certain or (line in resources.POD_COUNTS and not scopes)
        return resources.charge(self.spec, line) if is_known else _ZERO


@dataclass(frozen=True)
class _Demand:
    """What one workload holds of one line of a quota, at the least."""

    rollout: Rollout
    new: Decimal  # for each new pod
    old: Decimal  # for each pod that serves now
    serving: int

    @property
    def kept(self) -> int:
        """How many pods a rolling Deployment has up at every moment."""
        rollout, live = self.rollout, self.rollout.change.live
        if rollout.ref.type != DEPLOYMENT or not live or not rollout.change.result or not _is_steady(live):
            return 0
        counts = (rollout.count, builtin.replicas(live))
        down = max(builtin.rolling_limits(rollout.workload, count)[1] for count in counts)
        return max(min(self.serving, rollout.count) - (down if rollout.has_new_pods else 0), 0)

    @property
    def floor(self) -> Decimal:
        return self.kept * min(self.old, self.new)

    @property
    def final(self) -> Decimal:
        """Pods that are not replaced may cost less than a new one, as when they are older than a LimitRange."""
        rollout = self.rollout
        if is_one_off(rollout.workload):
            return _ZERO
        is_partitioned = dig(rollout.workload, "spec", "updateStrategy", "rollingUpdate", "partition")
        staying = min(self.serving, rollout.count) if is_partitioned or not rollout.has_new_pods else 0
        return staying * min(self.old, self.new) + (rollout.count - staying) * self.new

    def peaks(self, *, surge: bool) -> Iterator[tuple[Decimal, str]]:
        """Moments that it must pass through, each with what to do about it."""
        rollout, kept = self.rollout, self.kept
        if not (rollout.has_new_pods and self.new):
            return
        yield self.new, "Raise the quota, or lower what the pod asks for"
        if rollout.canaries and self.serving:
            advice = (
                f"Its {rollout.canaries} canary pod(s) run beside the {self.serving} that serve. Make room for them"
            )
            yield self.serving * self.old + rollout.canaries * self.new, advice
        if surge and kept:
            advice = f"It has no room to surge: it keeps {kept} pod(s) up while it starts another"
            advice += ". Make room for one more, or raise maxUnavailable"
            yield kept * max(self.old, self.new) + min(self.old, self.new), advice


def may_exceed(quota: Object, new: Mapping[Rollout, NewPod]) -> bool:
    """False if there is room for every new pod beside all that run, as there mostly is."""
    used = resources.amounts(quota, "status", "used")
    for line, hard in resources.amounts(quota, "spec", "hard").items():
        more = sum((r.count + r.canaries) * pod.charge(quota, line) for r, pod in new.items() if r.starts_pods)
        if more and (line not in used or used[line] + more > hard):
            return True
    return False


def exceeded(
    quota: Object, new: Mapping[Rollout, NewPod], running: Sequence[Object], *, surge: bool = True
) -> Obstacle | None:
    """`new` has every workload of the namespace that the step changes. `running` has the namespace's pods."""
    counted = [pod for pod in running if not pods.has_ended(pod) and _covers(_scopes(quota), pod["spec"])]
    others = [pod for pod in counted if not any(_belongs_to(pod, rollout) for rollout in new)]
    staying = _staying(others)
    found = []
    for line, hard in resources.amounts(quota, "spec", "hard").items():
        demands = [_demand(rollout, pod.charge(quota, line), line, counted) for rollout, pod in new.items()]
        held, held_for_good = (sum(resources.charge(p["spec"], line) for p in group) for group in (others, staying))
        for rollout, own, advice in _moments(demands, surge=surge):
            if own + held > hard:
                needs, limit, rest = (resources.show(line, Decimal(amount)) for amount in (own, hard, held))
                text = f"{rollout.ref} would be refused pods (exceeded quota): the quota {name_of(quota)} limits {line}"
                text += f" to {limit}, and this step's changed workloads need {needs}"
                text += f" beside the {rest} that other pods hold" if held else ""
                found.append(Obstacle(rollout.ref, name_of(quota), f"{text}. {advice}", own + held_for_good <= hard))
    return min(found, key=lambda obstacle: obstacle.pending, default=None)


def _moments(demands: Sequence[_Demand], *, surge: bool) -> Iterator[tuple[Rollout, Decimal, str]]:
    if growing := [demand for demand in demands if demand.rollout.starts_pods and demand.final]:
        largest = max(growing, key=lambda demand: demand.final)
        advice = "Raise the quota, or lower the replicas or what the pods ask for"
        yield largest.rollout, sum((demand.final for demand in demands), _ZERO), advice
    floors = sum(demand.floor for demand in demands)
    for demand in demands:
        for peak, advice in demand.peaks(surge=surge):
            yield demand.rollout, peak + floors - demand.floor, advice


def _demand(rollout: Rollout, new: Decimal, line: str, counted: Sequence[Object]) -> _Demand:
    own = [pod for pod in counted if _belongs_to(pod, rollout)]
    if rollout.ref.type == DEPLOYMENT:
        own = [pod for pod in own if _workload_of(pod) == ("ReplicaSet", rollout.ref.name)]
    old = [resources.charge(pod["spec"], line) for pod in own if pods.is_ready(pod) and not is_terminating(pod)]
    return _Demand(rollout, new, min(old, default=_ZERO), len(old))


def _workload_of(pod: Object) -> tuple[str, str]:
    """The kind of its controller, and the controller's name without its hash or number."""
    owner = controller_of(pod) or {"kind": "", "name": ""}
    return owner["kind"], owner["name"].rpartition("-")[0]


def _belongs_to(pod: Object, rollout: Rollout) -> bool:
    """Generously: a pod that is taken for the rollout's is expected to make room."""
    name, (kind, stem) = rollout.ref.name, _workload_of(pod)
    may_be_replaced = rollout.ref.type == CONTROLLER and kind == CONTROLLER[1]
    owner = dig(controller_of(pod), "name", default=name_of(pod))
    return may_be_replaced or owner == name or stem in (name, name + SUFFIX)


def _staying(others: Sequence[Object]) -> list[Object]:
    """Without pods that are leaving, that run to an end, or whose workload is in the middle of a rollout."""
    versions = defaultdict(set)
    for pod in others:
        versions[_workload_of(pod)].add(dig(pod, "metadata", "labels", "pod-template-hash"))
    lasting = (pod for pod in others if not is_terminating(pod) and not is_one_off(pod))
    return [pod for pod in lasting if len(versions[_workload_of(pod)]) == 1]


def _is_steady(live: Object) -> bool:
    """In the middle of a rollout, pods of the wanted template may be running already."""
    counts = {dig(live, "status", key) for key in ("replicas", "updatedReplicas", "availableReplicas")}
    return counts == {builtin.replicas(live)}


def _scopes(quota: Object) -> list[Object]:
    names = dig(quota, "spec", "scopes")
    plain = [{"scopeName": name, "operator": "Exists"} for name in names] if isinstance(names, list) else []
    return plain + entries(quota, "spec", "scopeSelector", "matchExpressions")


def _covers(scopes: Sequence[Object], spec: Object) -> bool:
    """False also where that cannot be told."""
    return all(_is_in(scope, spec) for scope in scopes)


def _is_in(scope: Object, spec: Object) -> bool:
    name, operator, priority = scope.get("scopeName"), scope.get("operator"), spec.get("priorityClassName")
    if name == "PriorityClass" and priority:
        listed = isinstance(values := scope.get("values"), list) and priority in values
        return operator == "Exists" or operator == ("In" if listed else "NotIn")
    if name not in _SCOPES:
        return False
    if name.endswith("Terminating"):
        holds = spec.get("activeDeadlineSeconds") is not None
    else:
        holds = not any(resources.total(spec, "requests").get(resource) for resource in ("cpu", "memory"))
    return holds != str(name).startswith("Not")
