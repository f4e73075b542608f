"""What a pod's status and events say about it. Nothing here does I/O."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from deployer.contracts.values import Instance, InstanceState, State
from deployer.kube.health import liveness
from deployer.kube.health.facts import Facts
from deployer.kube.objects.model import (
    Object,
    condition,
    containers_of,
    dig,
    entries,
    explain,
    is_true,
    moment,
    name_of,
    uid_of,
)

NODE_PROVISIONING_SECONDS = 900.0
RELAPSED = "unhealthy"  # the reason for a pod that has lost its readiness
_BUSY_REGISTRY_SECONDS = 120.0
_DISK_SECONDS = 420.0  # a disk takes minutes to be made, or to leave its old node
_SLOW_START_SECONDS = 60.0
_NO_IMAGE = re.compile(r"not found|manifest unknown|denied|unauthorized|forbidden|no match for platform", re.I)
_BUSY_REGISTRY = re.compile(r"timeout|deadline exceeded|toomanyrequests|too many requests|: 5\d\d |QPS", re.I)
# What the kubelet and the runtime put before the reason for a failed pull, each naming the image again.
_PULL_PREAMBLE = re.compile(
    r'(Failed to pull|Back-off pulling|failed to pull and unpack) image "[^"]*"(: )?'
    r'|failed to resolve reference "[^"]*": '
    r"|rpc error: code = \w+ desc = |ErrImagePull: |ImagePullBackOff: "
)
_MISSING = re.compile(r'(configmap|secret) "([^"]+)" not found')
_BROKEN_PROBE = re.compile(
    r'probe errored.*strconv.Atoi: parsing "(?P<port>[^"]+)"'
    r'|OCI runtime exec failed.*(?P<program>exec: ".*(not found in .PATH|no such file or directory|permission denied))'
)
_SCALE_UP = {"TriggeredScaleUp": True, "Nominated": True, "NotTriggerScaleUp": False, "FailedScaleUp": False}
_SETUP_FAULTS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")


@dataclass(frozen=True)
class PodFault:
    state: State  # blocked or failed
    reason: str
    text: str
    patience: float | None = None
    of_node: bool = False


def statuses(pod: Object) -> list[Object]:
    return entries(pod, "status", "initContainerStatuses") + entries(pod, "status", "containerStatuses")


def phase(pod: Object) -> str:
    return str(dig(pod, "status", "phase", default="Pending"))


def has_ended(pod: Object) -> bool:
    return phase(pod) in ("Succeeded", "Failed")


def is_ready(pod: Object) -> bool:
    return is_true(pod, "Ready") and not has_ended(pod)


def has_started(pod: Object) -> bool:
    return any(dig(s, "state", "waiting") is None or dig(s, "lastState", "terminated") for s in statuses(pod))


def crashes(pod: Object) -> int:
    """Of the container that crashed most. The kubelet counts a crash only once it has restarted it."""
    servers = entries(pod, "status", "containerStatuses") if _restarts_always(pod) else []

    def count(status: Object) -> int:
        ended = dig(status, "state", "terminated")
        down = (ended.get("exitCode") != 0 or status in servers) if ended else False
        backing_off = dig(status, "state", "waiting") is not None and dig(status, "lastState", "terminated")
        return int(status.get("restartCount", 0)) + bool(down or backing_off)

    return max(map(count, statuses(pod)), default=0)


def _restarts_always(pod: Object) -> bool:
    return bool(dig(pod, "spec", "restartPolicy", default="Always") == "Always")


def last_crash(pod: Object) -> str:
    for status in sorted(statuses(pod), key=lambda status: (status.get("ready"), -status.get("restartCount", 0))):
        ended = dig(status, "state", "terminated") or dig(status, "lastState", "terminated")
        if ended and (ended.get("exitCode") or (status.get("restartCount") and _restarts_always(pod))):
            reason = {"OOMKilled": "OOMKilled, out of memory"}.get(ended.get("reason"), ended.get("reason"))
            # Other messages are the container's own output, which only the diagnosis can mask.
            why = explain(ended) if reason == "StartError" else reason
            return f"container {status['name']} exited {ended.get('exitCode')} ({why})"
    return explain(pod.get("status", {}))


def trouble(pod: Object, facts: Facts) -> PodFault | None:
    """What keeps a pod from starting, other than crashing."""
    if is_ready(pod) or has_ended(pod):
        return None
    if (scheduled := condition(pod, "PodScheduled")).get("reason") == "Unschedulable":
        return _unschedulable(pod, str(scheduled.get("message")), facts)
    for status in statuses(pod):
        waiting = dig(status, "state", "waiting", default={})
        reason = waiting.get("reason")
        if reason in ("InvalidImageName", "ErrImageNeverPull"):
            return PodFault(State.FAILED, "image", explain(waiting))
        if reason in ("ErrImagePull", "ImagePullBackOff"):
            return _no_image(status, facts.events(pod))
        if reason in ("CreateContainerConfigError", "CreateContainerError") and not _has_come(waiting, pod, facts):
            return PodFault(State.BLOCKED, "config", explain(waiting))
    if phase(pod) == "Pending" and not has_started(pod) and not is_true(pod, "PodReadyToStartContainers"):
        return _not_set_up(pod, facts)
    return _never_ready(pod, facts) if phase(pod) == "Running" and _restarts_always(pod) and not crashes(pod) else None


def _never_ready(pod: Object, facts: Facts) -> PodFault | None:
    """What tells a pod that runs and is not ready from one that is only slow to start."""
    probe = "".join(_probe_complaints(pod, facts)[-1:])
    if not probe.startswith("Liveness") and (broken := _BROKEN_PROBE.search(probe)):
        if port := broken["port"]:
            return PodFault(State.FAILED, "probe", f"its probe names the port {port}, which its container lacks")
        return PodFault(State.BLOCKED, "probe", f"its probe cannot be run: {broken['program']}")
    # A node that is lost leaves its containers marked ready.
    if probe and _was_ready(pod) and not all(s.get("ready") for s in entries(pod, "status", "containerStatuses")):
        return PodFault(State.BLOCKED, RELAPSED, f"it was ready, and is not any more: {probe}")
    return None


def _probe_complaints(pod: Object, facts: Facts) -> list[str]:
    return [str(event.get("message")).strip() for event in facts.events(pod) if event.get("reason") == "Unhealthy"]


def _unschedulable(pod: Object, message: str, facts: Facts) -> PodFault:
    if "persistentvolumeclaim" in message.lower():
        return _no_volume(pod, message, facts)
    said = [event for event in facts.events(pod) if event.get("reason") in _SCALE_UP]
    text = f"cannot be scheduled: {message}" + (f" ({explain(said[-1])})" if said else "")
    preempts = dig(pod, "status", "nominatedNodeName")  # the pods that make way have their grace period
    coming = preempts or (said and _SCALE_UP[said[-1]["reason"]])
    return PodFault(State.BLOCKED, "no-room", text, NODE_PROVISIONING_SECONDS if coming else None)


def _no_volume(pod: Object, message: str, facts: Facts) -> PodFault:
    """The scheduler says only that some claim is unbound. The claim's own events say why."""
    unbound = {name_of(c): facts.events(c) for c in facts.claims(pod) if dig(c, "status", "phase") != "Bound"}
    why = "".join(f" (claim {name}: {explain(events[-1])})" for name, events in unbound.items() if events)
    coming = unbound and all(map(is_being_provisioned, unbound.values()))
    return PodFault(State.BLOCKED, "volume", f"cannot be scheduled: {message}{why}", _DISK_SECONDS if coming else None)


def is_being_provisioned(events_of_claim: Sequence[Object]) -> bool:
    reasons = {event.get("reason") for event in events_of_claim}
    return "Provisioning" in reasons and "ProvisioningFailed" not in reasons


def _no_image(status: Object, events: Sequence[Object]) -> PodFault:
    """The status alternates between the error and a bare back-off; the events keep the error."""
    pulls = [event for event in events if str(event.get("message")).startswith("Failed to pull image")]
    message = str(pulls[-1]["message"] if pulls else explain(status["state"]["waiting"]))
    image = status.get("image", "its image")
    why = _PULL_PREAMBLE.sub("", message).removeprefix(f"{image}: ")
    text = f"cannot pull {image}: {why}".removesuffix(": ")
    if _BUSY_REGISTRY.search(why):
        return PodFault(State.BLOCKED, "image", text, _BUSY_REGISTRY_SECONDS)
    repeated = bool(pulls) and pulls[-1].get("count", 1) > 1
    return PodFault(State.FAILED if repeated and _NO_IMAGE.search(why) else State.BLOCKED, "image", text)


def _not_set_up(pod: Object, facts: Facts) -> PodFault | None:
    events = facts.events(pod)
    if any(event.get("reason") in ("Pulling", "Pulled") for event in events):
        return None  # volumes and the network come before images
    for event in reversed(events):
        if event.get("reason") in _SETUP_FAULTS and not _has_come(event, pod, facts):
            if re.search("not found|non-existent|type check failed", str(event.get("message"))):
                return PodFault(State.BLOCKED, "config", explain(event))
            return PodFault(State.BLOCKED, "pod-setup", explain(event), patience=_DISK_SECONDS, of_node=True)
    return None


def _has_come(complaint: Object, pod: Object, facts: Facts) -> bool:
    """What the kubelet missed exists now, and it has yet to try again."""
    missed = _MISSING.search(str(complaint.get("message")))
    return missed is not None and facts.exists(missed[1], pod["metadata"]["namespace"], missed[2])


def instance(pod: Object, group: str, current: bool, problem: PodFault | None, facts: Facts) -> Instance:
    state, detail = _state(pod, problem, facts)
    spec = pod["spec"]
    ports = [port for container in containers_of(spec) for port in entries(container, "ports")]
    since = max(moment(condition(pod, "Ready").get("lastTransitionTime")), _last_start(pod))
    return Instance(
        id=uid_of(pod),
        label=f"pod {name_of(pod)}",
        state=state,
        group=group,
        current=current,
        crashes=crashes(pod),
        healthy_for=max(0.0, facts.now - since - 1) if state is InstanceState.HEALTHY else None,  # whole seconds
        own_fault=bool(problem and problem.of_node),
        detail=detail,
        host=dig(pod, "status", "podIP"),
        ports={str(p.get("name", p["containerPort"])): p["containerPort"] for p in ports if p.get("protocol") != "UDP"},
        node=spec.get("nodeName"),
        image=",".join(dict.fromkeys(c["image"] for c in entries(spec, "containers") if c.get("image"))),
    )


def _last_start(pod: Object) -> float:
    return max((moment(dig(status, "state", "running", "startedAt")) for status in statuses(pod)), default=0.0)


def _state(pod: Object, problem: PodFault | None, facts: Facts) -> tuple[InstanceState, str]:
    if phase(pod) == "Succeeded":
        return InstanceState.DONE, ""
    if is_ready(pod) and (kill := liveness.kill_under_way(pod, facts)):
        return InstanceState.SICK, kill
    if is_ready(pod):
        return InstanceState.HEALTHY, last_crash(pod) if crashes(pod) else ""
    if problem:
        return InstanceState.SICK, problem.text
    running = phase(pod) == "Running" and all(dig(s, "state", "waiting") is None for s in statuses(pod))
    probes = _probe_complaints(pod, facts) if running or crashes(pod) else []
    probe = "".join(probes[-1:])
    if crashes(pod) or has_ended(pod):
        killers = [said for said in probes if not said.startswith("Readiness")]
        probe = probe if running else "".join(killers[-1:])  # a container that is down fails its readiness probe too
        return InstanceState.SICK, "; ".join(filter(None, (last_crash(pod), probe)))
    if running and _is_overdue(pod, facts.now):
        return InstanceState.SICK, probe or "it is running, but not ready"
    return InstanceState.STARTING, probe


def _was_ready(pod: Object) -> bool:
    return moment(condition(pod, "Ready").get("lastTransitionTime")) > _last_start(pod) + 1


def _is_overdue(pod: Object, now: float) -> bool:
    """It has been ready before, or has had ample time to be."""
    if _was_ready(pod):
        return True
    containers = entries(pod, "spec", "containers")
    delay = max(dig(container, "readinessProbe", "initialDelaySeconds", default=0) for container in containers)
    past_startup = all(status.get("started") for status in entries(pod, "status", "containerStatuses"))
    return past_startup and now > _last_start(pod) + delay + _SLOW_START_SECONDS
