"""Pods that count as ready while a liveness probe is on its way to killing them. Nothing here does I/O."""

from collections.abc import Iterator

from deployer.kube.health.facts import Facts
from deployer.kube.objects.model import Object, condition, dig, entries, event_time, moment

_YOUNG_SECONDS = 900  # a probe that an older container never passed would have killed it
_FIRST_PROBE_SECONDS = 60  # a later one would hold up every good deploy for too long
_SLACK_SECONDS = 3  # for stamps in whole seconds, and for an event to be written


def kill_under_way(pod: Object, facts: Facts) -> str | None:
    """A container stays ready for its whole grace period."""
    kills = (event for _, event in _complaints(pod, facts) if event.get("reason") == "Killing")
    return next((str(event["message"]) for event in kills), None)


def proving_seconds(pod: Object, facts: Facts) -> float:
    """How long it must have been ready for each probe to have run, and run again since it last failed."""
    ready = moment(condition(pod, "Ready").get("lastTransitionTime"))
    next_probes = [
        event_time(event) + _round(probe) for probe, event in _complaints(pod, facts) if event_time(event) >= ready
    ]
    statuses = {status["name"]: status for status in entries(pod, "status", "containerStatuses")}
    for container in entries(pod, "spec", "containers"):
        if probe := container.get("livenessProbe"):
            started = moment(dig(statuses.get(container["name"]), "state", "running", "startedAt"))
            due = max(started + probe.get("initialDelaySeconds", 0), ready if "startupProbe" in container else 0)
            if due + _round(probe) <= ready + _FIRST_PROBE_SECONDS:
                next_probes.append(due + _round(probe))
    return float(max([ready, *next_probes]) - ready)


def _round(probe: Object) -> int:
    return int(probe.get("periodSeconds", 10) + probe.get("timeoutSeconds", 1) + _SLACK_SECONDS)


def _complaints(pod: Object, facts: Facts) -> Iterator[tuple[Object, Object]]:
    """Each liveness probe with its events, since its container last started."""
    probes = {container["name"]: container.get("livenessProbe") for container in entries(pod, "spec", "containers")}
    for status in entries(pod, "status", "containerStatuses"):
        name, started = status["name"], moment(dig(status, "state", "running", "startedAt"))
        if (probe := probes.get(name)) and facts.now < started + _YOUNG_SECONDS:
            for event in facts.events(pod):
                its_own = dig(event, "involvedObject", "fieldPath") == f"spec.containers{{{name}}}"
                if its_own and event_time(event) > started and "liveness probe" in str(event.get("message")).lower():
                    yield probe, event
