"""The events and log tails that explain a failure."""

from collections.abc import Sequence

from deployer.contracts.values import InstanceState, State
from deployer.errors import Evidence
from deployer.kube.client.cluster import PODS
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.health.logs import log_evidence
from deployer.kube.health.monitor import Monitor
from deployer.kube.objects.model import Object, Ref, controller_of, dig, event_time, explain, moment, name_of, uid_of

_OBJECTS = 5
_PODS = 3
_EVENTS = 12
_ABOUT_A_PULL = ("Failed to pull image", "Error: ErrImagePull", "Error: ImagePullBackOff", "Back-off pulling image")


def diagnose(monitor: Monitor, suspects: Sequence[str]) -> list[Evidence]:
    """For what was wrong at the monitor's last look. One pod speaks for the others of its workload."""
    blamed: dict[Ref, Object | None] = {}
    for ref, verdict in sorted(monitor.verdicts.items(), key=lambda pair: pair[1].state is State.PROGRESSING):
        unwell = [i.id for i in verdict.instances if i.current and i.state is InstanceState.SICK]
        named = [i.id for i in verdict.instances if i.id in suspects]
        chosen = [uid for uid in (*(uid for uid in named if uid in unwell), *named, *unwell) if uid in monitor.pods]
        if ref in monitor.snapshots and (chosen or verdict.state is not State.HEALTHY):
            blamed[ref] = monitor.pods[chosen[0]] if chosen else None
    view, evidence = ClusterView(monitor.cluster), []
    for position, (ref, pod) in enumerate(list(blamed.items())[:_OBJECTS]):
        snapshot, cause = monitor.snapshots[ref], monitor.verdicts[ref].summary
        if pod is None or ref.kind != "Pod":
            makers = [c for c in snapshot.children if (_owns(c, pod) if pod else dig(c, "spec", "replicas"))]
            events = [e for item in (snapshot.item, *makers) for e in view.events(item)]
            events = [e for e in events if event_time(e) >= monitor.started and (not pod or _is_warning(e))]
            evidence += _as_evidence(events, str(ref), cause)
        if ref in monitor.saved:
            evidence += monitor.saved[ref]
        elif pod and position < _PODS:
            evidence += pod_evidence(view, pod, cause, monitor.started)
        evidence += monitor.kind_of(ref).evidence(snapshot, view)
    return evidence


def _owns(owner: Object, pod: Object) -> bool:
    return bool(dig(controller_of(pod), "uid") == uid_of(owner))


def _is_warning(event: Object) -> bool:
    return event.get("type") == "Warning"


def _as_evidence(events: Sequence[Object], title: str, cause: str) -> list[Evidence]:
    """The warnings, or else the rest, without what the cause has said already."""
    lines = {}
    for event in list(filter(_is_warning, events)) or events:
        message = str(event.get("message", "")).strip().removeprefix("Error: ")
        repeats = "cannot pull" in cause and str(event.get("message")).startswith(_ABOUT_A_PULL)
        if not repeats and not (message and message in cause):
            lines[message] = explain(event) + (f" (x{event['count']})" if event.get("count", 1) > 1 else "")
    return [Evidence(f"events of {title}", "\n".join(list(lines.values())[-_EVENTS:]))] if lines else []


def pod_evidence(view: ClusterView, pod: Object, cause: str = "", since: float = 0.0) -> list[Evidence]:
    cluster = view.cluster
    pod = cluster.get(PODS, pod["metadata"]["namespace"], name_of(pod)) or pod
    logs = log_evidence(cluster, pod)
    is_new = moment(pod["metadata"].get("creationTimestamp")) >= since  # its node's clock need not be trusted then
    events = [event for event in view.events(pod) if is_new or event_time(event) >= since]
    return _as_evidence(events, f"pod {name_of(pod)}", cause) + logs
