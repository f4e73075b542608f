"""How requests will reach canaries, and why a share of them cannot be had. Nothing here writes."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from deployer.errors import Refused
from deployer.kube.client.api import ApiError
from deployer.kube.delivery.canary import autoscaling, copies, labels, weights
from deployer.kube.delivery.canary.edits import RULES, SELECTOR, Values
from deployer.kube.delivery.canary.related import BUDGETS, POLICIES, RelatedObjects
from deployer.kube.health import routes
from deployer.kube.health.services import selector_of
from deployer.kube.kinds.base import Change
from deployer.kube.objects.model import Object, Ref, dig, entries, labels_of, pod_template
from deployer.kube.objects.selectors import matches, selects

_GUARD = "counts-canaries"


@dataclass
class Placement:
    """The canaries' place among the Services, budgets and policies of their namespaces."""

    pod_labels: dict[Ref, dict[str, str]] = field(default_factory=dict)
    objects: list[Object] = field(default_factory=list)  # copies of Services and policies
    services: dict[Ref, dict[str, str]] = field(default_factory=dict)  # with their selectors in the new version
    widened: dict[Ref, list[str]] = field(default_factory=dict)
    budgets: list[Ref] = field(default_factory=list)


def place(tried: Sequence[Change], related: RelatedObjects, *, by_traffic: bool) -> Placement:
    """By traffic, canaries leave every selector. Otherwise the Services must select them."""
    found = Placement()
    for namespace in sorted({change.ref.namespace for change in tried}):
        here = [change for change in tried if change.ref.namespace == namespace]
        pods = [_pod_labels(change.manifest) for change in here]
        budgets, policies = related.coming(BUDGETS, namespace), related.coming(POLICIES, namespace)
        leading = {Ref.of(live): (live, coming) for c in here for live, coming in _services_of(c, related)}
        states = [state for pair in (*related.services(namespace), *leading.values()) for state in pair]
        selectors = [s for s in map(selector_of, states) if any(selects(s, pod) for pod in pods)]
        counted = [c for c in here if by_traffic or related.applier.is_autoscaled(c.ref)]
        leave = [dig(item, "spec", "selector") for item in (*budgets, *(change.live for change in counted))]
        leave += [{"matchLabels": selector} for selector in selectors if by_traffic]
        kept = {pair for selector in selectors for pair in selector.items() if not by_traffic}
        renames = labels.choose(pods, leave, kept, policies)
        if counting := autoscaling.counting(counted, pods, renames, related):
            services = [live for live, _ in leading.values()]
            needed = {p for p in kept if not all(autoscaling.can_do_without(s, {p}, related) for s in services)}
            more = labels.choose(pods, leave, needed, policies)
            spared = all(autoscaling.can_do_without(service, more, related) for service in services)
            if spared and not autoscaling.counting(counted, pods, more, related):
                renames = more
                lost = {Ref.of(s): [pair[0] for pair in selector_of(s).items() if pair in more] for s in services}
                found.widened |= {ref: keys for ref, keys in lost.items() if keys}
            else:
                related.applier.context.warn(autoscaling.measured_together(*counting[0]))
        renamed = [labels.renamed(pod, renames) for pod in pods]
        found.pod_labels |= {change.ref: pod for change, pod in zip(here, renamed, strict=True)}
        found.objects += [made for policy in policies for made in labels.policy_copies(policy, pods, renames)]
        found.budgets += [
            Ref.of(b) for b in budgets if any(matches(dig(b, "spec", "selector"), pod) for pod in renamed)
        ]
        for ref, (live, coming) in leading.items() if by_traffic else ():
            found.services[ref] = selector_of(coming)
            selector = labels.renamed(selector_of(coming), renames)
            found.objects.append(copies.service(live, coming, selector, _unneeded_ports(live, coming, related)))
    return found


def reachable(deployments: Sequence[Change], related: RelatedObjects, *, by_route: bool) -> list[Change]:
    """Those that a Service leads to, and with `by_route` an HTTPRoute too."""
    found = [(change, [Ref.of(live) for live, _ in _services_of(change, related)]) for change in deployments]
    return [c for c, refs in found if ((related.routes_to(refs) or related.new_routes_to(refs)) if by_route else refs)]


def no_route(names: Sequence[Ref]) -> Refused:
    advice = "With no route, use `traffic: [0%]` for blue/green, or `steps` for a share by pod count"
    listed = ", ".join(map(str, names)) or "a Deployment of this step"
    return Refused("no-route", f"`canary.traffic` needs an HTTPRoute, and none leads to {listed}. {advice}")


def usable_routes(services: Sequence[Ref], related: RelatedObjects, percent: int) -> dict[str, list[str]]:
    """Those that a gateway serves, with its approvals, or else the release's new ones.

    Raises `Refused` if the share cannot be had.
    """

    def usable(candidates: Sequence[Object]) -> dict[str, list[str]]:
        chosen = [route for route in candidates if _may_share(route, services, related)]
        for route in chosen:
            rules = weights.split(entries(route, "spec", "rules"), Ref.of(route).namespace, services, percent)
            _try_out(related, route, {RULES: rules}, "`canary.traffic` cannot set the weights")
        return {Ref.of(route).id: weights.approvals(route, current=False) for route in chosen}

    found = related.routes_to(services)
    served = [route for route in found if weights.is_served(weights.approvals(route, current=False))]
    if chosen := usable(served) or usable(related.new_routes_to(services)):
        return chosen
    causes = "; ".join(_why_unserved(found or related.new_routes_to(services)))
    raise Refused("not-admitted", f"`canary.traffic` needs a route that a gateway serves. {causes}")


def require_switchable(services: Collection[Ref], related: RelatedObjects) -> None:
    for ref in services:
        found = [live for live, _ in related.services(ref.namespace)] + related.new_services(ref.namespace)
        service = next(item for item in found if Ref.of(item) == ref)
        _try_out(related, service, {SELECTOR: selector_of(service)}, "the canaries cannot switch the selector")


def require_excludable(budgets: Sequence[Ref], related: RelatedObjects) -> None:
    for ref in budgets if not related.applier.context.allows(_GUARD) else ():
        budget = next(item for item in related.coming(BUDGETS, ref.namespace) if Ref.of(item) == ref)
        try:
            _try_out(related, budget, {SELECTOR: budget["spec"]["selector"]}, "the canaries cannot be left out")
        except Refused as error:
            raise Refused(_GUARD, error.cause) from error


def _may_share(route: Object, services: Sequence[Ref], related: RelatedObjects) -> bool:
    """One that may not send to the stable pods carries no request."""
    ref = Ref.of(route)
    granted = [s for s in weights.services_of(route).intersection(services) if related.may_refer(ref, s)]
    for service in granted:
        if not related.may_refer(ref, copy := copies.copy_ref(service)):
            cause = f"no ReferenceGrant lets {ref} of the namespace {ref.namespace} send to {copy}"
            raise Refused("no-route", f"{cause}. Add that name to the grant for {service}")
    return bool(granted)


def _try_out(related: RelatedObjects, item: Object, values: Values, what: str) -> None:
    """One that the release has yet to make has had its own dry run, which takes the same right."""
    try:
        if live := related.applier.cluster.find(Ref.of(item)):  # which takes `get`
            related.edits.try_out(live, values)
    except ApiError as error:
        if not related.applier.cluster.skips_dry_run(error):
            raise Refused(error.reason, f"{what} of {Ref.of(item)}: {error.cause}") from error


def _why_unserved(found: Sequence[Object]) -> Iterator[str]:
    for route in found:
        said = routes.objection(route, "Accepted") or routes.objection(route, "ResolvedRefs")
        yield f"{Ref.of(route)}: {said or 'no gateway has accepted it'}"


def _unneeded_ports(live: Object, coming: Object, related: RelatedObjects) -> list[Object]:
    """The canaries need not answer on a port that their version gives up, unless a route still sends to it."""
    if not (dropped := copies.dropped_ports(live, coming)):
        return []
    ref = Ref.of(live)
    found: list[Object] = []
    with suppress(ApiError):  # blue/green needs no right to routes
        found = related.routes_to([ref])
    routed = {backend.port for route in found for backend in routes.backends(route) if backend.service == ref}
    return [port for port in dropped if port["port"] not in routed]


def _services_of(change: Change, related: RelatedObjects) -> list[tuple[Object, Object]]:
    """Those that lead to both versions, each as it is and as it will be. A new workload keeps its own new Service."""
    namespace, old, new = (
        change.ref.namespace,
        _pod_labels(change.live or change.manifest),
        _pod_labels(change.manifest),
    )
    found = [*related.services(namespace), *((m, m) for m in related.new_services(namespace) if change.live)]
    return [pair for pair in found if selects(selector_of(pair[0]), old) and selects(selector_of(pair[1]), new)]


def _pod_labels(workload: Object | None) -> dict[str, str]:
    return labels_of(pod_template(workload))
