"""How requests will reach canaries, and why a share of them cannot be had. Nothing here writes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from deployer.errors import Refused
from deployer.kube.client.api import ApiError
from deployer.kube.delivery.canary import copies, labels, weights
from deployer.kube.delivery.canary.edits import RULES
from deployer.kube.delivery.canary.surroundings import BUDGETS, POLICIES, Surroundings
from deployer.kube.health import routes
from deployer.kube.health.services import selector_of
from deployer.kube.kinds.base import Change
from deployer.kube.objects.model import Object, Ref, dig, entries, labels_of, pod_template, selects


@dataclass
class Placement:
    """The canaries' place among the Services, budgets and policies of their namespaces."""

    pod_labels: dict[Ref, dict[str, str]] = field(default_factory=dict)
    objects: list[Object] = field(default_factory=list)  # copies of Services and policies
    services: list[Ref] = field(default_factory=list)
    budgets: list[Ref] = field(default_factory=list)


def place(tried: Sequence[Change], around: Surroundings, *, by_traffic: bool) -> Placement:
    """By traffic, canaries leave every selector. Otherwise they must keep the labels that Services select."""
    found = Placement()
    for namespace in sorted({change.ref.namespace for change in tried}):
        here = [change for change in tried if change.ref.namespace == namespace]
        pods = [_pod_labels(change.manifest) for change in here]
        budgets, policies = around.coming(BUDGETS, namespace), around.coming(POLICIES, namespace)
        services = [selector_of(state) for pair in around.services(namespace) for state in pair]
        services = [selector for selector in services if any(selects(selector, pod) for pod in pods)]
        counted = [c for c in here if by_traffic or around.applier.is_autoscaled(c.ref)]
        leave = [dig(item, "spec", "selector") for item in (*budgets, *(change.live for change in counted))]
        leave += [{"matchLabels": selector} for selector in services if by_traffic]
        kept = {pair for selector in services for pair in selector.items() if not by_traffic}
        renames = labels.choose(pods, leave, kept, policies)
        renamed = [labels.renamed(pod, renames) for pod in pods]
        found.pod_labels |= {change.ref: pod for change, pod in zip(here, renamed, strict=True)}
        found.objects += [made for policy in policies for made in labels.policy_copies(policy, pods, renames)]
        found.budgets += [
            Ref.of(b) for b in budgets if any(labels.matches(dig(b, "spec", "selector"), pod) for pod in renamed)
        ]
        for live, coming in around.services(namespace) if by_traffic else ():
            if any(_leads_to(live, coming, change) for change in here):
                found.services.append(Ref.of(live))
                selector = labels.renamed(selector_of(coming), renames)
                found.objects.append(copies.service(live, coming, selector, _unneeded_ports(live, coming, around)))
    return found


def reachable(deployments: Sequence[Change], around: Surroundings, *, by_route: bool) -> list[Change]:
    """Those that a Service leads to, and with `by_route` an HTTPRoute too."""
    found = [(change, _services_of(change, around)) for change in deployments]
    return [change for change, services in found if (around.routes_to(services) if by_route else services)]


def no_route(names: Sequence[Ref]) -> Refused:
    advice = "With no route, use `traffic: [0%]` for blue/green, or `steps` for a share by pod count"
    listed = ", ".join(map(str, names)) or "a Deployment of this step"
    return Refused("no-route", f"`canary.traffic` needs an HTTPRoute, and none leads to {listed}. {advice}")


def usable_routes(services: Sequence[Ref], around: Surroundings, percent: int) -> dict[str, list[str]]:
    """Those that a gateway serves, with its approvals. Raises `Refused` if the share cannot be had."""
    found, usable = around.routes_to(services), {}
    for route in found:
        ref, approvals = Ref.of(route), weights.approvals(route, current=False)
        if not any(approval.endswith(" Accepted") for approval in approvals):
            continue  # it carries no request
        granted = [s for s in weights.services_of(route).intersection(services) if around.may_refer(ref, s)]
        if not granted:
            continue  # nor does one that may not send to the stable pods
        for service in granted:
            if not around.may_refer(ref, copy := copies.copy_ref(service)):
                cause = f"no ReferenceGrant lets {ref} of the namespace {ref.namespace} send to {copy}"
                raise Refused("no-route", f"{cause}. Add that name to the grant for {service}")
        rules = weights.split(entries(route, "spec", "rules"), ref.namespace, services, percent)
        _try_out(around, route, RULES, rules, "set the weights")
        usable[ref.id] = approvals
    if not usable:
        causes = "; ".join(_why_unserved(found))
        raise Refused("not-admitted", f"`canary.traffic` needs a route that a gateway serves. {causes}")
    return usable


def require_switchable(services: Sequence[Ref], around: Surroundings) -> None:
    for ref in services:
        live = next(live for live, _ in around.services(ref.namespace) if Ref.of(live) == ref)
        _try_out(around, live, "spec.selector", selector_of(live), "switch the selector")


def _try_out(around: Surroundings, live: Object, path: str, value: object, what: str) -> None:
    try:
        around.edits.try_out(around.applier.cluster.find(Ref.of(live)) or live, {path: value})  # which takes `get`
    except ApiError as error:
        raise Refused(error.reason, f"`canary.traffic` cannot {what} of {Ref.of(live)}: {error.cause}") from error


def _why_unserved(found: Sequence[Object]) -> Iterator[str]:
    for route in found:
        said = routes.objection(route, "Accepted") or routes.objection(route, "ResolvedRefs")
        yield f"{Ref.of(route)}: {said or 'no gateway has accepted it'}"


def _unneeded_ports(live: Object, coming: Object, around: Surroundings) -> list[Object]:
    """The canaries need not answer on a port that their version gives up, unless a route still sends to it."""
    if not (dropped := copies.dropped_ports(live, coming)):
        return []
    ref = Ref.of(live)
    found: list[Object] = []
    with suppress(ApiError):  # blue/green needs no right to routes
        found = around.routes_to([ref])
    routed = {backend.port for route in found for backend in routes.backends(route) if backend.service == ref}
    return [port for port in dropped if port["port"] not in routed]


def _services_of(change: Change, around: Surroundings) -> list[Ref]:
    return [Ref.of(live) for live, coming in around.services(change.ref.namespace) if _leads_to(live, coming, change)]


def _leads_to(live: Object, coming: Object, change: Change) -> bool:
    now, later = selector_of(live), selector_of(coming)
    return selects(now, _pod_labels(change.live)) and selects(later, _pod_labels(change.manifest))


def _pod_labels(workload: Object | None) -> dict[str, str]:
    return labels_of(pod_template(workload))
