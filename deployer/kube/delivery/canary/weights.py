"""Giving canaries a share of an HTTPRoute's requests, and taking it back. Nothing here does I/O."""

import math
from collections.abc import Collection, Sequence

from deployer.kube.delivery.canary.copies import canary_name, copy_ref
from deployer.kube.health import routes
from deployer.kube.objects.model import Object, Ref, dig, entries

ROUTE = (routes.GATEWAY_API, "HTTPRoute")
_HEAVIEST = 1_000_000  # the API's limit


def services_of(route: Object) -> set[Ref]:
    """Those that get some of its requests. A mirror answers none."""
    backends = [backend for rule in entries(route, "spec", "rules") for backend in entries(rule, "backendRefs")]
    return {ref for backend in backends if _weight(backend) and (ref := _service(backend, Ref.of(route).namespace))}


def split(rules: Sequence[Object], namespace: str, services: Collection[Ref], percent: int) -> list[Object]:
    """Each of these Services gives that much of its own requests to its canaries. Other backends keep their share."""
    return [_split(rule, namespace, services, percent) for rule in rules]


def joined(
    rules: Sequence[Object], before: Sequence[Object], namespace: str, services: Collection[Ref], percent: int
) -> list[Object]:
    """The rules as they were `before` the split. One that someone has edited since only loses its canaries."""
    made = split(before, namespace, services, percent)
    return [before[made.index(rule)] if rule in made else _joined(rule, namespace, services) for rule in rules]


def approvals(route: Object, *, current: bool) -> list[str]:
    """What each gateway says in its favour, such as `public Accepted`. If `current`, of this very generation."""
    generation = dig(route, "metadata", "generation", default=0) if current else 0
    return sorted(
        f"{'/'.join(filter(None, map(report['parentRef'].get, ('namespace', 'name', 'sectionName'))))} {found['type']}"
        for report in routes.reports(route)
        for found in entries(report, "conditions")
        if found.get("type") in ("Accepted", "ResolvedRefs") and found.get("status") == "True"
        if found.get("observedGeneration", generation) >= generation
    )


def is_served(approvals: Collection[str]) -> bool:
    return any(approval.endswith(" Accepted") for approval in approvals)


def _split(rule: Object, namespace: str, services: Collection[Ref], percent: int) -> Object:
    backends = entries(rule, "backendRefs")
    shared = [backend for backend in backends if _weight(backend) and _service(backend, namespace) in services]
    if not shared:
        return rule
    weights = list(map(_weight, backends))
    scale = min(100 / math.gcd(*weights), _HEAVIEST / max(weights))

    def part(backend: Object, share: int) -> Object:
        return {**backend, "weight": math.ceil(round(_weight(backend) * scale * share / 100, 6))}

    stable = [part(backend, 100 - percent if backend in shared else 100) for backend in backends]
    canaries = [{**part(backend, percent), "name": canary_name(backend["name"])} for backend in shared]
    return {**rule, "backendRefs": [*stable, *canaries]}


def _joined(rule: Object, namespace: str, services: Collection[Ref]) -> Object:
    originals = {copy_ref(service): service for service in services}
    backends = entries(rule, "backendRefs")
    kept = [dict(backend) for backend in backends if _service(backend, namespace) not in originals]
    if len(kept) == len(backends):
        return rule
    for backend in backends:
        if (ref := _service(backend, namespace)) and (original := originals.get(ref)):
            same = [b for b in kept if (_service(b, namespace), b.get("port")) == (original, backend.get("port"))]
            if same:
                same[0]["weight"] = min(_weight(same[0]) + _weight(backend), _HEAVIEST)
            else:
                kept.append({**backend, "name": original.name})
    return {**rule, "backendRefs": kept}


def _service(backend: Object, namespace: str) -> Ref | None:
    if backend.get("group") or backend.get("kind", "Service") != "Service":
        return None
    return Ref("", "Service", backend.get("namespace") or namespace, str(backend.get("name")))


def _weight(backend: Object) -> int:
    return int(dig(backend, "weight", default=1))
