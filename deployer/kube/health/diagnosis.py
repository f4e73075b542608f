"""The events and log tails that explain a failure."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from deployer.contracts.values import InstanceState, State
from deployer.errors import Evidence, Refused, Transient, Unreachable
from deployer.kube.client.cluster import PODS, Cluster
from deployer.kube.health import pods
from deployer.kube.health.log_redaction import hide_secrets_of
from deployer.kube.health.snapshot import Survey
from deployer.kube.objects.model import Object, Ref, controller_of, dig, explain, name_of, uid_of
from deployer.retry import Retry

if TYPE_CHECKING:
    from deployer.kube.health.monitor import Monitor

_OBJECTS = 5
_PODS = 3
_EVENTS = 12
_LOG = {"tailLines": 30, "limitBytes": 64_000}
_LOG_SECONDS = 2.5


def diagnose(monitor: "Monitor", suspects: Sequence[str]) -> list[Evidence]:
    """For what was wrong at the monitor's last look. One pod speaks for the others of its workload."""
    blamed: dict[Ref, Object | None] = {}
    for ref, verdict in sorted(monitor.verdicts.items(), key=lambda pair: pair[1].state is State.PROGRESSING):
        unwell = [i.id for i in verdict.instances if i.current and i.state is InstanceState.SICK]
        named = [i.id for i in verdict.instances if i.id in suspects]
        chosen = [uid for uid in (*(uid for uid in named if uid in unwell), *named, *unwell) if uid in monitor.pods]
        if ref in monitor.scenes and (chosen or verdict.state is not State.HEALTHY):
            blamed[ref] = monitor.pods[chosen[0]] if chosen else None
    survey, evidence = Survey(monitor.cluster), []
    for position, (ref, pod) in enumerate(list(blamed.items())[:_OBJECTS]):
        scene = monitor.scenes[ref]
        makers = [c for c in scene.children if (_owns(c, pod) if pod else dig(c, "spec", "replicas"))]
        evidence += events_of(survey, [scene.item, *makers] * (pod is None or ref.kind != "Pod"), str(ref))
        if ref in monitor.saved:
            evidence += monitor.saved[ref]
        elif pod and position < _PODS:
            evidence += pod_evidence(survey, pod)
        evidence += monitor.kind_of(ref).evidence(scene, survey)
    return evidence


def _owns(owner: Object, pod: Object) -> bool:
    return bool(dig(controller_of(pod), "uid") == uid_of(owner))


def events_of(survey: Survey, items: Sequence[Object], title: str) -> list[Evidence]:
    events = [event for item in items for event in survey.events(item)]
    warnings = [event for event in events if event.get("type") == "Warning"]
    lines = [
        explain(event) + (f" (x{event['count']})" if event.get("count", 1) > 1 else "")
        for event in (warnings or events)[-_EVENTS:]
    ]
    return [Evidence(f"events of {title}", "\n".join(lines))] if lines else []


def pod_evidence(survey: Survey, pod: Object) -> list[Evidence]:
    cluster = survey.cluster
    pod = cluster.get(PODS, pod["metadata"]["namespace"], name_of(pod)) or pod
    logs = log_evidence(cluster, pod)
    return events_of(survey, [pod], f"pod {name_of(pod)}") + logs


def log_evidence(cluster: Cluster, pod: Object) -> list[Evidence]:
    hide_secrets_of(cluster, pod)
    evidence, statuses = [], pods.statuses(pod)
    running = [status for status in statuses if dig(status, "state", "running")]
    unready = [s for s in statuses if not s.get("ready") and (s in running or _has_crashed(s))]
    for status in unready + [s for s in statuses if _has_crashed(s) and s not in unready] or running:
        if text := _log(cluster, pod, status) or dig(status, "lastState", "terminated", "message"):
            evidence.append(Evidence(f"log of container {status['name']} in pod {name_of(pod)}", text))
    return evidence


def _has_crashed(status: Object) -> bool:
    return bool(dig(status, "state", "terminated", "exitCode") or dig(status, "lastState", "terminated"))


def _log(cluster: Cluster, pod: Object, status: Object) -> str:
    """The kubelet removes a crashed run once the next has ended, and for a moment still looks for the log there."""
    retry = Retry(cluster.context.clock)
    retry.patience = _LOG_SECONDS
    try:
        return retry.read(partial(_log_now, cluster, pod, status))
    except Unreachable:
        return ""


def _log_now(cluster: Cluster, pod: Object, status: Object) -> str:
    """Of the run that crashed, or else of the other."""
    path = PODS.path(pod["metadata"]["namespace"], name_of(pod)) + "/log"
    crashed_before = dig(status, "lastState", "terminated") and not dig(status, "state", "terminated")
    brief, complaint = Retry(cluster.context.clock), ""  # a node that is down must not hold up the rollback
    gone = False
    for previous in ("true", "") if crashed_before else ("", "true"):
        query = {**_LOG, "container": status["name"], "previous": previous}
        try:
            answer = brief.read(partial(cluster.api.open, "GET", path, query=query))
        except Refused as error:
            complaint = complaint or f"(it cannot be read: {error.cause})" * (error.reason != "rejected")
            continue
        text = answer.data.decode(errors="replace").rstrip()
        if text.startswith("unable to retrieve container logs"):
            gone = True
        elif text:
            return text
    if gone and not complaint and _has_crashed(status):
        raise Transient("the kubelet has just replaced the log")
    return complaint
