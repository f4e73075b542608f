"""Pods that count as ready while a liveness probe is on its way to killing them. Nothing here does I/O."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from deployer.targets.kubernetes.objects import Object, condition, dig, entries, event_time, moment

if TYPE_CHECKING:
    from deployer.targets.kubernetes.pods import Facts

_YOUNG_SECONDS = 900  # a probe that an older container never passed would have killed it
_SLACK_SECONDS = 3  # for stamps in whole seconds, and for an event to be written


def kill_under_way(pod: Object, facts: "Facts") -> str | None:
    """A container stays ready for its whole grace period."""
    kills = (event for _, event in _complaints(pod, facts) if event.get("reason") == "Killing")
    return next((str(event["message"]) for event in kills), None)


def proving_seconds(pod: Object, facts: "Facts") -> float:
    """How long it must have been ready for the probe to have run again since it last failed; 0 if it has not failed."""
    ready = moment(condition(pod, "Ready").get("lastTransitionTime"))
    next_probes = [
        event_time(event) + probe.get("periodSeconds", 10) + probe.get("timeoutSeconds", 1) + _SLACK_SECONDS
        for probe, event in _complaints(pod, facts)
        if event_time(event) >= ready
    ]
    return float(max(next_probes, default=ready) - ready)


def _complaints(pod: Object, facts: "Facts") -> Iterator[tuple[Object, Object]]:
    """Each liveness probe with its events, since its container last started."""
    probes = {container["name"]: container.get("livenessProbe") for container in entries(pod, "spec", "containers")}
    for status in entries(pod, "status", "containerStatuses"):
        name, started = status["name"], moment(dig(status, "state", "running", "startedAt"))
        if (probe := probes.get(name)) and facts.now < started + _YOUNG_SECONDS:
            for event in facts.events(pod):
                its_own = dig(event, "involvedObject", "fieldPath") == f"spec.containers{{{name}}}"
                if its_own and event_time(event) > started and "liveness probe" in str(event.get("message")).lower():
                    yield probe, event
