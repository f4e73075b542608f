"""Whether a Service works, from what its pods answered now and before the run. Nothing here does I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from deployer.kube.objects.model import Object, Ref, containers_of, dig, entries


class PortState(StrEnum):
    OPEN = "open"
    LOOPBACK = "loopback"  # open to a port-forward, and the pod's own address could not be tried
    PARTLY = "partly"  # the pods of one workload accept, and those of another refuse
    CLOSED = "closed"
    NO_PODS = "no-pods"
    UNKNOWN = "unknown"


WORKING = (PortState.OPEN, PortState.LOOPBACK)


@dataclass(frozen=True)
class Answer:
    """What came of trying a port."""

    state: PortState
    detail: str = ""  # unless it is open
    pod: Object = field(default_factory=dict, repr=False)  # the one that refused
    optional: bool = False  # the pod declares the port, and serves another through some Service


class Port(NamedTuple):
    """One entry of a Service's `ports`."""

    number: int
    protocol: str
    target: str  # a number or a name

    @property
    def key(self) -> str:
        return str(self.number) if self.protocol == "TCP" else f"{self.number}/{self.protocol}"

    def on(self, pod: Object) -> int | None:
        """None if the pod has no port of that name, which keeps it out of the endpoints."""
        if self.target.isdecimal():
            return int(self.target)
        named = (p for p in _declared(pod) if (p.get("name"), p.get("protocol", "TCP")) == (self.target, self.protocol))
        return next((int(port["containerPort"]) for port in named), None)


def ports_of(service: Object) -> list[Port]:
    return [
        Port(port["port"], port.get("protocol", "TCP"), str(port.get("targetPort") or port["port"]))
        for port in entries(service, "spec", "ports")
    ]


def selector_of(service: Object | None) -> dict[str, str]:
    """Empty for one that selects no pods."""
    return {} if dig(service, "spec", "type") == "ExternalName" else dig(service, "spec", "selector", default={})


def declares(pod: Object, number: int | None) -> bool:
    return any(port.get("containerPort") == number for port in _declared(pod))


def _declared(pod: Object) -> list[Object]:
    return [port for container in containers_of(pod["spec"]) for port in entries(container, "ports")]


def is_probed(pod: Object, number: int) -> bool:
    """The kubelet connects to that port at the pod's address, so a ready pod has accepted a connection there."""
    for container in containers_of(pod["spec"]):
        names = {port.get("name"): port.get("containerPort") for port in entries(container, "ports")}
        for kind in ("httpGet", "tcpSocket", "grpc"):
            action = dig(container, "readinessProbe", kind)
            if action and not action.get("host") and names.get(action["port"], action["port"]) == number:
                return True
    return False


def is_ready_at_once(pod: Object, number: int | None) -> bool:
    """No probe holds back the container that should listen there, so it may be ready long before it does."""
    containers = entries(pod, "spec", "containers")
    listeners = [c for c in containers if any(port.get("containerPort") == number for port in entries(c, "ports"))]
    return any("readinessProbe" not in c and "startupProbe" not in c for c in listeners or containers)


def of_workloads(answers: Sequence[Answer]) -> Answer:
    """The answer of a port, from that of each workload behind it."""
    closed = [answer for answer in answers if answer.state is PortState.CLOSED]
    if closed and len(closed) < len(answers):
        return Answer(PortState.PARTLY, closed[0].detail, closed[0].pod)
    return next((answer for answer in answers if answer.state is not PortState.OPEN), answers[0])


def judge(
    service: Object, now: Mapping[Port, Answer], before: Mapping[str, tuple[str, PortState]], *, strict: bool
) -> tuple[list[Port], list[str]]:
    """The ports that fail the run, and why others are unproven.

    A port that worked must still work. With `strict`, so must one that got another target, and some port of a
    Service that is new. Any other may be one that a chart lists for a feature that is off.
    """
    failing, unproven = [], []
    all_closed = all(answer.state is PortState.CLOSED and not answer.optional for answer in now.values())
    headless = dig(service, "spec", "clusterIP") == "None"  # it may exist for its DNS names alone
    for port, answer in now.items():
        target, was = before.get(port.key, (port.target, None))
        moved, closed = target != port.target, answer.state is PortState.CLOSED
        if answer.state is PortState.OPEN or (closed and was is PortState.CLOSED and not moved):
            continue
        lost = answer.state in (PortState.CLOSED, PortState.NO_PODS) and was is PortState.PARTLY
        lost |= answer.state in (PortState.CLOSED, PortState.NO_PODS, PortState.PARTLY) and was in WORKING
        if lost or (strict and closed and (moved or (all_closed and not headless))):
            failing.append(port)
        else:
            unproven.append(describe(Ref.of(service), port, answer))
    return failing, list(dict.fromkeys(unproven))


def describe(service: Ref, port: Port, answer: Answer) -> str:
    if answer.state is PortState.NO_PODS:
        return f"{service} has no ready endpoints: {answer.detail}"
    return f"port {port.key} of {service} (target port {port.target}): {answer.detail}"
