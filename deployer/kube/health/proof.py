"""Proving the changes that no pod's readiness shows: Services, routes, and workloads that have no pods."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from deployer.contracts.context import Wait
from deployer.contracts.values import Observation, State
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import Cluster
from deployer.kube.health import requirements, routes, services
from deployer.kube.health.baseline import Baseline
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.health.endpoints import Endpoints
from deployer.kube.health.services import Answer, Port, PortState
from deployer.kube.objects.model import (
    SERVICE,
    Object,
    Ref,
    condition,
    dig,
    entries,
    event_time,
    explain,
    labels_of,
    moment,
    pod_template,
    uid_of,
)
from deployer.kube.objects.ownership import Owner
from deployer.kube.objects.selectors import selects
from deployer.kube.objects.traits import is_one_off

GUARD = "selects-nothing"
_SLOW_START_SECONDS = 120.0
_FIRST_STATUS_SECONDS = 5.0  # for a gateway to report on a new route


class Fault(NamedTuple):
    """It fails the step, unless it clears within `wait.blocked_for`."""

    reason: str
    text: str
    advice: str
    suspect: str = ""  # the UID of a pod
    patience: float | None = None  # where the plan sets none


@dataclass
class Proof:
    faults: list[Fault] = field(default_factory=list)
    unproven: list[str] = field(default_factory=list)
    awaited: list[str] = field(default_factory=list)  # what is worth another look in a moment

    def applied_to(self, seen: Observation, wait: Wait) -> Observation:
        """A look that found everything healthy, with what the proof adds."""
        if not self.faults and not self.awaited:
            return replace(seen, instances=())  # they have been watched for long enough
        if not self.faults:
            return replace(seen, state=State.PROGRESSING, summary=self.awaited[0])
        first = min(self.faults, key=lambda fault: fault.patience or 0)
        return replace(
            seen,
            state=State.BLOCKED,
            summary="; ".join(dict.fromkeys(fault.text for fault in self.faults if fault.reason == first.reason)),
            reason=first.reason,
            advice=first.advice,
            blocked_for=None if "blocked_for" in wait.model_fields_set else first.patience,
        )


def key_of(ref: Ref, cluster: Cluster) -> str:
    """What the steps of a plan call an object among themselves."""
    return f"{cluster.connection.server} {ref.id}"


class Prover:
    """One look. `own_pods` are those of the step's workloads."""

    def __init__(self, cluster: Cluster, endpoints: Endpoints, baseline: Baseline, own_pods: Sequence[Object]) -> None:
        self._cluster = cluster
        self._endpoints = endpoints
        self._baseline = baseline
        self._own_pods = own_pods
        self._found: dict[Ref, Object | None] = {}
        self._proof = Proof()

    def note_before(self, items: Collection[Object]) -> None:
        """Put into the baseline how well these live objects work today."""
        baseline = self._baseline
        for ref, answers in self.try_ports(items).items():
            baseline.ports[ref.id] = {port.key: (port.target, answer.state) for port, answer in answers.items()}
        for item in items:
            if problems := self._missing(item):
                baseline.broken[Ref.of(item).id] = problems
            if routes.is_accepted(item):
                baseline.accepted.add(Ref.of(item).id)

    def prove(self, items: Collection[Object], workloads: Collection[Object]) -> Proof:
        """`items` are the live objects that the run affected, and `workloads` all those of the step."""
        answers = self.try_ports(items)
        for item in items:
            if Ref.of(item).type == SERVICE:
                self._prove_service(item, answers.get(Ref.of(item)), workloads)
            else:
                self._prove_references(item)
        return self._proof

    def try_ports(self, items: Iterable[Object]) -> dict[Ref, dict[Port, Answer]]:
        selecting = [item for item in items if Ref.of(item).type == SERVICE and services.selector_of(item)]
        return self._endpoints.try_ports(selecting, self._own_pods)

    def _prove_service(self, item: Object, answers: dict[Port, Answer] | None, workloads: Collection[Object]) -> None:
        ref, baseline = Ref.of(item), self._baseline
        if answers is None:
            name = dig(item, "spec", "externalName")
            why = f"it is another name for {name}" if name else "it has no selector"
            self._proof.unproven.append(f"{ref} leads to no pods that could be tried: {why}")
            return
        if all(answer.state is PortState.NO_PODS for answer in answers.values()) and _is_idle(item, workloads):
            return
        outsider = ref.id in baseline.outsiders
        strict = not (baseline.backwards or outsider)
        failing, unproven = services.judge(item, answers, baseline.ports.get(ref.id, {}), strict=strict)
        if not outsider:
            self._proof.unproven += unproven
        for port in failing:
            self._fail(item, self._dead_port(ref, port, answers[port]))

    def _dead_port(self, service: Ref, port: Port, answer: Answer) -> Fault:
        text, pod = services.describe(service, port, answer), answer.pod
        if answer.state is PortState.NO_PODS:
            return Fault(GUARD, text, f"Compare its selector with the pods' labels. If that is meant: --allow {GUARD}")
        advice = "Compare the Service's targetPort with the port and the address on which the process listens"
        is_new = moment(condition(pod, "Ready").get("lastTransitionTime")) >= self._baseline.started
        if is_new and services.is_ready_at_once(pod, port.on(pod)) and "127.0.0.1" not in answer.detail:
            advice += ". If it is only slow to start, give it a readiness probe, or raise wait.blocked_for"
            return Fault("dead-port", text, advice, uid_of(pod), _SLOW_START_SECONDS)
        return Fault("dead-port", text, advice, uid_of(pod))

    def _prove_references(self, item: Object) -> None:
        ref, baseline = Ref.of(item), self._baseline
        answerable = ref.id in baseline.changed and not baseline.backwards
        now = self._missing(item)
        problems = now and self._missing(item, later=True)
        for problem in problems:
            if answerable or problem not in baseline.broken.get(ref.id, ()):
                self._fail(item, Fault("missing-reference", problem, "Create it first, or correct the reference"))
        if ref.type in routes.GATEWAY_ROUTES and now and not problems:
            self._proof.unproven.append(f"{ref}: no gateway can accept it until another step has brought its backend")
        elif ref.type in routes.GATEWAY_ROUTES and not problems and (answerable or ref.id in baseline.accepted):
            self._prove_accepted(item)
        elif ref.type == routes.INGRESS and answerable:
            self._proof.unproven += self._doubts_about(item)

    def _prove_accepted(self, route: Object) -> None:
        ref, baseline = Ref.of(route), self._baseline
        said = routes.objection(route, "Accepted") or routes.objection(route, "ResolvedRefs")
        if said and ref.id in baseline.changed:
            self._fail(route, Fault("not-admitted", f"{ref}: {said}", "Correct the route, or what it refers to"))
        elif said:
            self._proof.unproven.append(f"{ref}: {said}")
        elif routes.is_accepted(route) or not entries(route, "spec", "parentRefs"):
            return
        elif routes.reports(route) or ref.id in baseline.accepted:
            advice = "See that its parentRefs name a gateway, and that the gateway's controller runs"
            self._fail(route, Fault("not-admitted", f"{ref}: no gateway has accepted this version of it", advice))
        else:
            self._proof.unproven.append(f"{ref}: no gateway has reported on it")
            written = max(moment(entry.get("time")) for entry in ({}, *entries(route, "metadata", "managedFields")))
            if self._cluster.api.now() < written + _FIRST_STATUS_SECONDS:
                self._proof.awaited.append(f"{ref}: waiting for a gateway to report on it")

    def _doubts_about(self, ingress: Object) -> Iterator[str]:
        """An Ingress has no conditions: a controller that turns it down says so in an event."""
        ref = Ref.of(ingress)
        last = [e for e in ClusterView(self._cluster).events(ingress) if event_time(e) >= self._baseline.started][-1:]
        yield from (f"{ref}: its controller warns: {explain(e)}" for e in last if e.get("type") == "Warning")
        for secret in routes.certificates(ingress):
            with suppress(ApiError):
                if self._find(secret, later=True) is None:
                    yield f"{ref} takes its certificate from {secret}, which does not exist"

    def _missing(self, item: Object, *, later: bool = False) -> list[str]:
        """What it names and does not find. With `later`, once the plan's other steps are applied."""
        ref, problems = Ref.of(item), []
        for backend in routes.backends(item) if ref.type in routes.TYPES else ():
            if self._can_read(backend.service, ref):
                problems.append(routes.missing(ref, backend, self._find(backend.service, later=later)))
        for needed in requirements.of(item) if requirements.has_no_pods(item) else ():
            if self._can_read(needed.ref, ref):
                problems.append(requirements.missing(ref, needed, self._find(needed.ref, later=later)))
        return list(dict.fromkeys(filter(None, problems)))

    def _can_read(self, ref: Ref, user: Ref) -> bool:
        try:
            self._find(ref)
        except ApiError as error:
            self._proof.unproven.append(f"{user} names {ref}, which cannot be read: {error.cause}")
            return False
        return True

    def _find(self, ref: Ref, *, later: bool = False) -> Object | None:
        if later and (manifest := self._cluster.context.others_will_apply(key_of(ref, self._cluster))):
            return dict(manifest)
        if ref not in self._found:
            self._found[ref] = self._cluster.find(ref)
        return self._found[ref]

    def _fail(self, item: Object, fault: Fault) -> None:
        """Another step of the plan may be about to bring its own object into line."""
        context, owner, ref = self._cluster.context, Owner.of(item), Ref.of(item)
        of_another_step = ref.id in self._baseline.outsiders and owner and owner.plan == context.plan
        if of_another_step or (ref.type in (SERVICE, *routes.TYPES) and context.allows(GUARD)):
            self._proof.unproven.append(fault.text)
        else:
            self._proof.faults.append(fault)


def _is_idle(service: Object, workloads: Iterable[Object]) -> bool:
    """It selects a workload that is not meant to have pods now."""
    idle = (item for item in workloads if requirements.has_no_pods(item) or is_one_off(item))
    return any(selects(services.selector_of(service), labels_of(pod_template(item))) for item in idle)
