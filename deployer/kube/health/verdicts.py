"""What was seen of one object, the verdict on it, and how verdicts add up. Nothing here does I/O."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from deployer.contracts.values import Instance, InstanceState, Observation, State
from deployer.kube.health import liveness, pods
from deployer.kube.health.facts import Facts
from deployer.kube.health.pods import PodFault
from deployer.kube.objects.model import Object, Ref, dig, explain, is_terminating, moment, name_of

_WORST_FIRST = (State.SUPERSEDED, State.FAILED, State.BLOCKED, State.PROGRESSING, State.HEALTHY)
_DEFAULT_STABLE_FOR = 10.0
_IN_PLACE = {0: "nothing is left to run", 1: "1 object is in place"}
_LISTED = 3
_ROUNDING_SECONDS = 2.0  # the server gives times in whole seconds
_LATELY_SECONDS = 600.0  # the kubelet, too, forgets a crash after this long
_MAY_AWAIT_A_WORKLOAD = ("no-status", "condition")  # a custom resource's operator may still be starting
_ADVICE = {
    "image": "Check the image's name and tag, and the pod's imagePullSecrets",
    "config": "Create what is missing, or correct the reference. If it is on its way, raise wait.blocked_for",
    "no-room": "Compare what the pod asks for with the nodes. If nodes are added on demand, raise wait.blocked_for",
    "quota": "Raise the quota, or lower what the pods request",
    "pods-refused": "Change the pod template so that the server admits it, or create what it names",
    "volume": "Check the claim's storage class and its provisioner. If that is only slow, raise wait.blocked_for",
    "pod-setup": "The trouble is on the pod's node: look at its volumes and its network",
    "probe": "Put the probe's program into the image, or change the probe",
    "load-balancer": "See that the cluster provides load balancers, or give the Service another type",
    "suspended": "Resume the Job, or remove its `suspend`",
    "missing": "Find out who deleted it. The next run makes it again",
    pods.RELAPSED: "Look at the pod's log, and at what its readiness probe depends on",
}


@dataclass(frozen=True)
class Snapshot:
    item: Object
    facts: Facts
    pods: Sequence[Object] = ()  # those that it owns, itself or through its children
    children: Sequence[Object] = ()  # such as a Deployment's ReplicaSets

    @property
    def ref(self) -> Ref:
        return Ref.of(self.item)

    def count(self, name: str) -> int:
        return int(dig(self.item, "status", name, default=0))

    @property
    def caught_up(self) -> bool:
        """Until then the status describes an earlier spec."""
        return self.count("observedGeneration") >= int(self.item["metadata"].get("generation", 1))


@dataclass(frozen=True)
class Verdict:
    state: State
    summary: str = ""  # without the object's name; empty for what is not worth a word
    reason: str = ""
    instances: Sequence[Instance] = field(default=(), repr=False)
    progress: Hashable = None
    timeout: float | None = None
    stable_for: float | None = None
    blocked_for: float | None = None
    advice: str = ""  # for a blocked state: what would clear it
    unproven: str = ""  # for a healthy state: why nothing shows that it works. It counts if the run changed the object
    old_fault: str = ""  # for a healthy state: what is really wrong with it, which is not this run's doing

    def troubled_by(self, cause: PodFault) -> "Verdict":
        return replace(self, state=cause.state, summary=cause.text, reason=cause.reason, blocked_for=cause.patience)


LAGGING = Verdict(State.PROGRESSING, "its controller has not seen this version yet")


def refused_pods(snapshot: Snapshot, maker: Object) -> PodFault | None:
    """Quota and admission leave no pod to look at, only an event on what tried to make one."""
    events = [e for e in snapshot.facts.events(maker) if e.get("reason") in ("FailedCreate", "SuccessfulCreate")]
    if events and events[-1]["reason"] == "FailedCreate":
        return creation_trouble(events[-1])
    return None


def creation_trouble(complaint: Object) -> PodFault:
    text = explain(complaint)
    return PodFault(State.BLOCKED, "quota" if "exceeded quota" in text else "pods-refused", text)


def judge_pods(
    snapshot: Snapshot,
    is_current: Callable[[Object], bool],
    wanted: int,
    *,
    complete: bool,
    refusal: PodFault | None = None,
    warming: bool = False,
) -> Verdict:
    """The verdict on a workload whose controller calls the rollout `complete`, or not yet.

    `refusal` is why it cannot make pods; `warming` says that it is sitting out `minReadySeconds`.
    """
    staying = [pod for pod in snapshot.pods if not is_terminating(pod) and not pods.has_ended(pod)]
    evicted = [
        pod for pod in snapshot.pods if pods.phase(pod) == "Failed" and not is_terminating(pod) and is_current(pod)
    ]
    troubles, instances, starting = [refusal] if refusal else [], [], False
    for pod in staying:
        current, problem = is_current(pod), pods.trouble(pod, snapshot.facts)
        instance = pods.instance(pod, snapshot.ref.name, current, problem, snapshot.facts)
        if current and (predecessors := _replaced_by(pod, evicted, wanted)):
            detail = instance.detail or f"it replaces a pod that ended: {pods.last_crash(evicted[-1])}"
            instance = replace(instance, crashes=instance.crashes + predecessors, detail=detail)
        instances.append(instance)
        if current and problem:
            troubles.append(replace(problem, text=f"pod {name_of(pod)}: {problem.text}"))
        starting |= current and not problem and instance.state is not InstanceState.HEALTHY
    ready = sum(i.current and i.state is InstanceState.HEALTHY for i in instances)
    old = sum(not instance.current for instance in instances)
    summary = f"{ready} of {wanted} new pods are ready" + (f", {old} old left" if old else "")
    doubts = [
        liveness.proving_seconds(pod, snapshot.facts) for pod in staying if is_current(pod) and pods.is_ready(pod)
    ]
    asked = max([dig(snapshot.item, "spec", "minReadySeconds", default=0), *doubts])
    stable_for = max(asked, _DEFAULT_STABLE_FOR) if asked else None
    verdict = Verdict(State.PROGRESSING, summary, "", instances, (ready, old, len(instances)), stable_for=stable_for)
    if complete and ready == wanted and not old:
        return replace(verdict, state=State.HEALTHY, summary=f"{ready} of {wanted} pods are ready")
    if starting or warming or any(_is_leaving(pod, snapshot.facts.now) for pod in snapshot.pods):
        # The rollout may free room, or bring back the peer that a pod needs to be ready.
        troubles = [t for t in troubles if t.reason not in ("no-room", "quota", pods.RELAPSED)]
    if not troubles:
        detail = next((f"; {i.label}: {i.detail}" for i in instances if i.current and i.detail), "")
        return replace(verdict, summary=summary + detail)
    worst = min(troubles, key=lambda trouble: (trouble.state is not State.FAILED, trouble.patience or 0))
    return verdict.troubled_by(worst)


def _replaced_by(pod: Object, evicted: Sequence[Object], wanted: int) -> int:
    """Its share of the pods that ended before it was made."""
    made = pod["metadata"].get("creationTimestamp", "")
    return sum(other["metadata"].get("creationTimestamp", "") <= made for other in evicted) // max(wanted, 1)


def _is_leaving(pod: Object, now: float) -> bool:
    return is_terminating(pod) and now < moment(pod["metadata"]["deletionTimestamp"]) + 30


def _as_progressing(verdict: Verdict, reasons: Sequence[str]) -> Verdict:
    """It may be blocked for want of something that is still starting."""
    waits = verdict.state is State.BLOCKED and verdict.reason in reasons
    return replace(verdict, state=State.PROGRESSING, reason="") if waits else verdict


def crashed_lately(instance: Instance, times: int = 1) -> bool:
    return instance.crashes >= times and (instance.healthy_for or 0) < _LATELY_SECONDS


def served_throughout(instances: Sequence[Instance], seconds: float) -> list[Instance]:
    """For a rollback: a pod that has been ready since before the release, `seconds` ago, has nothing more to show."""

    def has_served(instance: Instance) -> bool:
        healthy_for = instance.healthy_for
        return healthy_for is not None and not instance.crashes and healthy_for + _ROUNDING_SECONDS >= seconds

    return [replace(instance, healthy_for=math.inf) if has_served(instance) else instance for instance in instances]


def excused(verdict: Verdict) -> Verdict:
    """For an object that was unhealthy before the run, and that the run left alone. Checks still get its good pods."""
    looping = [i for i in verdict.instances if crashed_lately(i, times=2)]
    good = [replace(i, crashes=0) for i in verdict.instances if i.state is InstanceState.HEALTHY and i not in looping]
    if verdict.state is not State.HEALTHY:
        return Verdict(State.HEALTHY, instances=good, old_fault=verdict.summary or verdict.state)
    fault = f"{looping[0].label} keeps crashing: {looping[0].detail}" if looping else ""
    return replace(verdict, instances=good, old_fault=fault)


def combine(verdicts: Sequence[tuple[Ref, Verdict]], total: int) -> Observation:
    """The worst state, in the words of the objects that are in it."""
    if any(verdict.state is State.PROGRESSING for _, verdict in verdicts):
        pods_start = any(verdict.state is State.PROGRESSING and verdict.instances for _, verdict in verdicts)
        passing = (pods.RELAPSED, *_MAY_AWAIT_A_WORKLOAD) if pods_start else (pods.RELAPSED,)
        verdicts = [(ref, _as_progressing(verdict, passing)) for ref, verdict in verdicts]
    state = min((verdict.state for _, verdict in verdicts), key=_WORST_FIRST.index, default=State.HEALTHY)
    worst = sorted(((r, v) for r, v in verdicts if v.state is state), key=lambda pair: pair[1].blocked_for or 0)
    lines = _lines(worst)
    if len(lines) > _LISTED:
        lines[_LISTED:] = [f"and {len(lines) - _LISTED} more"]
    serving = [verdict for _, verdict in verdicts if any(i.state is InstanceState.HEALTHY for i in verdict.instances)]
    unsettled = [verdict for _, verdict in verdicts if verdict.state is not State.HEALTHY]
    return Observation(
        state,
        "; ".join(lines) or _IN_PLACE.get(total, f"{total} objects are in place"),
        worst[0][1].reason if worst else "",
        [instance for _, verdict in verdicts for instance in verdict.instances],
        progress=hash(tuple((verdict.state is State.HEALTHY, verdict.progress) for _, verdict in verdicts)),
        timeout=max((verdict.timeout or 600.0 for verdict in unsettled), default=None),
        stable_for=max((verdict.stable_for or _DEFAULT_STABLE_FOR for verdict in serving), default=None),
        blocked_for=worst[0][1].blocked_for if worst else None,
        advice=(worst[0][1].advice or _ADVICE.get(worst[0][1].reason, "")) if worst else "",
        old_faults=[f"{ref} was unhealthy before this run: {v.old_fault}" for ref, v in verdicts if v.old_fault],
    )


def _lines(verdicts: Sequence[tuple[Ref, Verdict]]) -> list[str]:
    """Workloads whose pods have the same trouble share a line."""
    alike: dict[Hashable, list[tuple[Ref, Verdict]]] = {}
    for ref, verdict in verdicts:
        if verdict.summary:
            of_a_pod = verdict.reason and verdict.summary.startswith("pod ")
            alike.setdefault(verdict.summary.partition(": ")[2] if of_a_pod else ref, []).append((ref, verdict))
    lines = []
    for (ref, verdict), *others in alike.values():
        also = f" (likewise {', '.join(str(other) for other, _ in others)})" if others else ""
        lines.append(f"{ref}{also}: {verdict.summary}")
    return lines
