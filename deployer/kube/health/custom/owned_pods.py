"""What the pods and workloads that a custom resource owns say about it."""

from deployer.contracts.values import InstanceState, State
from deployer.kube.health import pods
from deployer.kube.health.verdicts import Snapshot, Verdict
from deployer.kube.objects.model import Object, Ref, dig, is_terminating, moment, name_of


def objection(snapshot: Snapshot) -> Verdict | None:
    """None if they are well. A pod that runs and stays unready is let be, since standbys do so on purpose."""
    starting = None
    for pod in _running(snapshot):
        problem = pods.trouble(pod, snapshot.facts)
        if problem and problem.reason != pods.RELAPSED:
            text = f"pod {name_of(pod)}: {problem.text}"
            return Verdict(State.BLOCKED, text, problem.reason, blocked_for=problem.patience)
        if is_crashing(pod):
            return Verdict(State.BLOCKED, f"pod {name_of(pod)}: {pods.last_crash(pod)}", "crashed")
        if pods.instance(pod, "", True, problem, snapshot.facts).state is InstanceState.STARTING:
            starting = f"pod {name_of(pod)} is starting"
    waiting = starting or next((f"{Ref.of(c)} is rolling out" for c in snapshot.children if _is_rolling_out(c)), None)
    return Verdict(State.PROGRESSING, waiting, progress=waiting) if waiting else None


def are_newer_than(snapshot: Snapshot, changed: float) -> bool:
    """Whether ready pods were made after that time, and so run what the object now says."""
    made = [moment(dig(pod, "metadata", "creationTimestamp")) for pod in _running(snapshot) if pods.is_ready(pod)]
    first_version = dig(snapshot.item, "metadata", "generation", default=1) == 1
    return bool(made) and (first_version or max(made) >= changed)


def is_crashing(pod: Object) -> bool:
    return pods.crashes(pod) > 0 and not pods.is_ready(pod) and not pods.has_ended(pod)


def _running(snapshot: Snapshot) -> list[Object]:
    return [pod for pod in snapshot.pods if not is_terminating(pod) and not pods.has_ended(pod)]


def _is_rolling_out(workload: Object) -> bool:
    """Its controller has pods yet to make."""
    status = workload.get("status", {})
    unseen = status.get("observedGeneration", 0) < workload["metadata"].get("generation", 0)
    counted = "updatedReplicas" if workload["kind"] == "Deployment" else "replicas"
    missing = status.get(counted, 0) < dig(workload, "spec", "replicas", default=0)
    return bool(unseen or (missing and not dig(workload, "spec", "paused")))
