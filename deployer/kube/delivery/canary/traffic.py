"""Moving requests between the stable pods and the canaries, and waiting until they have moved."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial

from deployer.contracts.values import Observation, State
from deployer.errors import Failed
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import PODS, Cluster, Resource
from deployer.kube.delivery.canary import weights
from deployer.kube.delivery.canary.copies import bridge, copy_ref
from deployer.kube.delivery.canary.edits import PORTS, RULES, SELECTOR, Edits, Values
from deployer.kube.delivery.canary.stage import Plan
from deployer.kube.health import pods, routes
from deployer.kube.health.monitor import Monitor
from deployer.kube.health.services import selector_of
from deployer.kube.objects.model import SERVICE, Object, Ref, dig, entries, is_terminating, uid_of
from deployer.kube.objects.selectors import selector_text

SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
_PATIENCE_SECONDS = 60.0
_GATEWAY_SECONDS = 1.0  # a gateway reports on a route just before it obeys it


class Traffic:
    def __init__(self, monitor: Monitor, drain: float) -> None:
        self._monitor = monitor
        self._drain = drain
        self._cluster = monitor.cluster
        self._context = monitor.cluster.context
        self._edits = Edits(monitor.cluster)

    @property
    def is_diverted(self) -> bool:
        return any(ref.type in (SERVICE, weights.ROUTE) for ref in self._edits.refs)

    def share(self, plan: Plan) -> None:
        """Through the routes. The canaries are healthy."""
        services, percent = list(map(Ref.parse, plan.services)), plan.traffic or 0
        self._await_canaries(services)
        self._context.say(f"sending {percent}% of requests to the canaries")

        def rules(route: Object) -> Values:
            return {RULES: weights.split(entries(route, "spec", "rules"), Ref.of(route).namespace, services, percent)}

        for id, approvals in plan.routes.items():
            if not approvals:  # it is new
                self._context.wait(partial(self._acceptance, Ref.parse(id), ()), poll=0.5)
                approvals = weights.approvals(self._cluster.find(Ref.parse(id)) or {}, current=True)
            self._edits.make(Ref.parse(id), rules, {"services": plan.services, "percent": percent})
            self._context.wait(partial(self._acceptance, Ref.parse(id), approvals), poll=0.5)
        self._context.clock.sleep(_GATEWAY_SECONDS)

    def switch(self, plan: Plan) -> None:
        """Every request, by the Services' own selectors. The canaries are healthy."""
        services = list(map(Ref.parse, plan.services))
        made = self._await_canaries(services)
        self._context.say("switching every request to the canaries")
        for ref in services:
            self._edits.make(ref, partial(_leading_like, made[ref]))
        self._await(lambda: self._lagging(services))
        self._restore_routes()
        self._context.clock.sleep(self._drain)

    def widen(self, plan: Plan) -> None:
        """The Services do without the labels in which the canaries differ."""
        for id, keys in plan.widened.items():
            self._edits.make(Ref.parse(id), partial(_doing_without, keys))

    def merge(self, plan: Plan, relabel: Callable[[], None]) -> None:
        """After a switch, end with selectors that find the stable pods too. The canaries are selected throughout."""
        services = {Ref.parse(id): selector for id, selector in plan.selectors.items()}
        self._select({ref: bridge(ref) for ref in services})
        relabel()
        self._select(services)

    def _select(self, selectors: Mapping[Ref, Mapping[str, str]]) -> None:
        for ref, selector in selectors.items():
            self._edits.make(ref, partial(_selecting, selector))
        self._await(lambda: self._lagging(list(selectors)))

    def give_back(self, keep: Collection[str] = ()) -> None:
        """To the stable pods. The Services' fields in `keep` stay as they are."""
        if not self.is_diverted:
            return
        self._context.say("taking the requests off the canaries")
        services = [ref for ref in self._edits.refs if ref.type == SERVICE]
        for ref in services:
            self._edits.undo(ref, keep=keep)
        self._await(lambda: self._lagging(services))
        self._restore_routes()
        self._context.clock.sleep(self._drain)
        self._edits.forget([ref for ref in self._edits.refs if ref.type in (SERVICE, weights.ROUTE)])

    def _restore_routes(self) -> None:
        edited = [ref for ref in self._edits.refs if ref.type == weights.ROUTE]
        for ref in edited:
            self._edits.undo(ref)

        def unheard() -> str | None:
            found = [route for route in map(self._cluster.find, edited) if route]
            late = [r for r in found if weights.approvals(r, current=True) != weights.approvals(r, current=False)]
            return f"waiting for the gateways of {Ref.of(late[0])}" if late else None

        self._await(unheard)

    def _acceptance(self, ref: Ref, approvals: Collection[str]) -> Observation:
        route = self._cluster.find(ref)
        if route is None:
            return Observation(State.FAILED, f"{ref} has been deleted", "no-route")
        given = weights.approvals(route, current=True)
        lacking = sorted(set(approvals) - set(given))
        if not (lacking or weights.is_served(given)):
            said = routes.objection(route, "Accepted") or "no gateway has accepted it"
            return Observation(State.BLOCKED, f"{ref}: {said}", "not-admitted", advice="See the route's parentRefs")
        if not lacking:
            return Observation(State.HEALTHY, f"the gateways have accepted {ref}")
        gateway, _, kind = lacking[0].rpartition(" ")
        said = routes.objection(route, kind) or f"the gateway {gateway} has not accepted the canaries' share"
        return Observation(State.BLOCKED, f"{ref}: {said}", "not-admitted", advice="See the gateway's controller")

    def _await_canaries(self, services: Sequence[Ref]) -> dict[Ref, Object]:
        """Returns each Service's copy, once that works wherever the original does."""
        made = self._cluster.fetch(copy_ref(ref).stub("v1") for ref in services)
        if missing := [str(copy_ref(ref)) for ref in services if copy_ref(ref) not in made]:
            raise Failed("missing", f"{', '.join(missing)} has been deleted")
        found = {ref: made[copy_ref(ref)] for ref in services}

        def look() -> Observation:
            if lost := self._monitor.lost_ports(found):
                return Observation(State.BLOCKED, "; ".join(lost), "dead-port")
            return Observation(State.HEALTHY, "the canaries accept connections")

        self._context.wait(look, poll=1)
        self._await(lambda: self._lagging(list(made)))
        return found

    def _lagging(self, services: Sequence[Ref]) -> str | None:
        for ref, service in self._cluster.fetch(ref.stub("v1") for ref in services).items():
            chosen = list(self._cluster.items(PODS, ref.namespace, selector_text(selector_of(service))))
            ready = {uid_of(pod) for pod in chosen if pods.is_ready(pod) and not is_terminating(pod)}
            listed = endpoints(self._cluster, ref.namespace, f"kubernetes.io/service-name={ref.name}")
            serving = {uid for uid, is_ready in listed.items() if is_ready}
            if not serving <= set(map(uid_of, chosen)) or (ready and not serving):
                return f"waiting for the endpoints of {ref}"
        return None

    def _await(self, pending: Callable[[], str | None]) -> None:
        await_briefly(self._cluster, pending)


def endpoints(cluster: Cluster, namespace: str, labels: str = "") -> Mapping[str, bool]:
    """Whether each pod in these EndpointSlices is ready, by its UID."""
    found = [endpoint for item in cluster.items(SLICES, namespace, labels) for endpoint in entries(item, "endpoints")]
    return {dig(e, "targetRef", "uid"): dig(e, "conditions", "ready", default=True) for e in found}


def await_briefly(cluster: Cluster, pending: Callable[[], str | None]) -> None:
    """Until nothing is pending. If that cannot be seen, or takes too long, `canary.drain` alone must do."""

    def look() -> Observation:
        what = pending()
        state = State.PROGRESSING if what else State.HEALTHY
        return Observation(state, what or "the requests have moved", timeout=_PATIENCE_SECONDS)

    with suppress(ApiError, Failed):
        if pending():
            cluster.context.wait(look, poll=0.5)


def _selecting(selector: Mapping[str, str], service: Object) -> Values:
    return {SELECTOR: dict(selector)}


def _doing_without(keys: Collection[str], service: Object) -> Values:
    return {SELECTOR: {key: value for key, value in selector_of(service).items() if key not in keys}}


def _leading_like(copy: Object, service: Object) -> Values:
    targets = {(port["port"], port.get("protocol")): port["targetPort"] for port in entries(copy, "spec", "ports")}
    ports = [
        {**port, "targetPort": targets.get((port["port"], port.get("protocol")), port["targetPort"])}
        for port in entries(service, "spec", "ports")
    ]
    return {SELECTOR: selector_of(copy), PORTS: ports or None}
