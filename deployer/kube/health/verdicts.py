"""What was seen of one object, the verdict on it, and how verdicts add up. Nothing here does I/O."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from deployer.contracts.values import Instance, InstanceState, Observation, State
from deployer.kube.health import liveness, pods
from deployer.kube.health.pods import Facts, Trouble
from deployer.kube.objects.model import Object, Ref, dig, explain, is_terminating, moment, name_of

_WORST_FIRST = (State.SUPERSEDED, State.FAILED, State.BLOCKED, State.PROGRESSING, State.HEALTHY)
_DEFAULT_STABLE_FOR = 10.0
_LISTED = 3


@dataclass(frozen=True)
class Scene:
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

    def troubled_by(self, cause: Trouble) -> "Verdict":
        return replace(self, state=cause.state, summary=cause.text, reason=cause.reason, blocked_for=cause.patience)


def refused_pods(scene: Scene, maker: Object) -> Trouble | None:
    """Quota and admission leave no pod to look at, only an event on what tried to make one."""
    events = [e for e in scene.facts.events(maker) if e.get("reason") in ("FailedCreate", "SuccessfulCreate")]
    if events and events[-1]["reason"] == "FailedCreate":
        return creation_trouble(events[-1])
    return None


def creation_trouble(complaint: Object) -> Trouble:
    text = explain(complaint)
    return Trouble(State.BLOCKED, "quota" if "exceeded quota" in text else "pods-refused", text)


def judge_pods(
    scene: Scene,
    is_current: Callable[[Object], bool],
    wanted: int,
    *,
    complete: bool,
    refusal: Trouble | None = None,
    warming: bool = False,
) -> Verdict:
    """The verdict on a workload whose controller calls the rollout `complete`, or not yet.

    `refusal` is why it cannot make pods; `warming` says that it is sitting out `minReadySeconds`.
    """
    staying = [pod for pod in scene.pods if not is_terminating(pod) and not pods.has_ended(pod)]
    evicted = [pod for pod in scene.pods if pods.phase(pod) == "Failed" and not is_terminating(pod) and is_current(pod)]
    troubles, instances, starting = [refusal] if refusal else [], [], False
    for pod in staying:
        current, problem = is_current(pod), pods.trouble(pod, scene.facts)
        instance = pods.instance(pod, scene.ref.name, current, problem, scene.facts)
        if current and (predecessors := _replaced_by(pod, evicted, wanted)):
            detail = instance.detail or f"it replaces a pod that ended: {pods.last_crash(evicted[-1])}"
            instance = replace(instance, crashes=instance.crashes + predecessors, detail=detail)
        instances.append(instance)
        if current and problem:
            troubles.append(replace(problem, text=f"pod {name_of(pod)}: {problem.text}"))
        starting |= current and not problem and instance.state is not InstanceState.HEALTHY
    ready = sum(i.current and i.state is InstanceState.HEALTHY for i in instances)
    old = sum(not instance.current for instance in instances)
    summary = f"{ready} of {wanted} new pods are ready" + f", {old} old left" * bool(old)
    stable_for = dig(scene.item, "spec", "minReadySeconds") or None
    doubts = [liveness.proving_seconds(pod, scene.facts) for pod in staying if is_current(pod) and pods.is_ready(pod)]
    if any(doubts):
        stable_for = max(stable_for or _DEFAULT_STABLE_FOR, *doubts)
    verdict = Verdict(State.PROGRESSING, summary, "", instances, (ready, old, len(instances)), stable_for=stable_for)
    if complete and ready == wanted and not old:
        return replace(verdict, state=State.HEALTHY, summary=f"{ready} of {wanted} pods are ready")
    if starting or warming or any(_is_leaving(pod, scene.facts.now) for pod in scene.pods):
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


def _borne(verdict: Verdict) -> Verdict:
    """Its pods may be unready for want of something that is still starting."""
    relapsed = verdict.state is State.BLOCKED and verdict.reason == pods.RELAPSED
    return replace(verdict, state=State.PROGRESSING, reason="") if relapsed else verdict


def combine(verdicts: Sequence[tuple[Ref, Verdict]], total: int) -> Observation:
    """The worst state, in the words of the objects that are in it."""
    if any(verdict.state is State.PROGRESSING for _, verdict in verdicts):
        verdicts = [(ref, _borne(verdict)) for ref, verdict in verdicts]
    state = min((verdict.state for _, verdict in verdicts), key=_WORST_FIRST.index, default=State.HEALTHY)
    worst = sorted(((r, v) for r, v in verdicts if v.state is state), key=lambda pair: pair[1].blocked_for or 0)
    lines = [f"{ref}: {verdict.summary}" for ref, verdict in worst if verdict.summary]
    lines[_LISTED:] = [f"and {len(lines) - _LISTED} more"] * (len(lines) > _LISTED)
    serving = [verdict for _, verdict in verdicts if any(i.state is InstanceState.HEALTHY for i in verdict.instances)]
    unsettled = [verdict for _, verdict in verdicts if verdict.state is not State.HEALTHY]
    return Observation(
        state,
        "; ".join(lines) or ("1 object is in place" if total == 1 else f"{total} objects are in place"),
        worst[0][1].reason if worst else "",
        [instance for _, verdict in verdicts for instance in verdict.instances],
        progress=hash(tuple((verdict.state is State.HEALTHY, verdict.progress) for _, verdict in verdicts)),
        timeout=max((verdict.timeout or 600.0 for verdict in unsettled), default=None),
        stable_for=max((verdict.stable_for or _DEFAULT_STABLE_FOR for verdict in serving), default=None),
        blocked_for=worst[0][1].blocked_for if worst else None,
    )
