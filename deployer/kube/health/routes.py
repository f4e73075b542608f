"""Ingresses and routes: the Services that they name, and what their gateways say. Nothing here does I/O."""

from collections.abc import Iterator
from typing import NamedTuple

from deployer.contracts.values import State
from deployer.kube.health.verdicts import Snapshot, Verdict
from deployer.kube.objects.model import Object, Ref, dig, entries, explain

GATEWAY_API = "gateway.networking.k8s.io"
INGRESS = ("networking.k8s.io", "Ingress")
GATEWAY_ROUTES = tuple((GATEWAY_API, f"{protocol}Route") for protocol in ("HTTP", "GRPC", "TLS", "TCP", "UDP"))
TYPES = (INGRESS, *GATEWAY_ROUTES, ("route.openshift.io", "Route"))
_BY_ANNOTATION = "use-annotation"  # on AWS, such a backend names an action and not a Service


class Backend(NamedTuple):
    service: Ref
    port: int | str | None  # the number or the name of one of the Service's ports


def backends(route: Object) -> list[Backend]:
    ref, spec = Ref.of(route), route.get("spec")
    if ref.type == INGRESS:
        named = _of_ingress(spec)
    elif ref.type in GATEWAY_ROUTES:
        named = _of_gateway_route(spec)
    else:  # OpenShift's names a port of the pods
        named = ({"name": dig(to, "name")} for to in (dig(spec, "to"), *entries(spec, "alternateBackends")))
    found = (
        Backend(Ref("", "Service", to.get("namespace") or ref.namespace, to["name"]), to.get("port"))
        for to in named
        if to.get("name") and to.get("port") != _BY_ANNOTATION
    )
    return list(dict.fromkeys(found))


def _of_ingress(spec: Object | None) -> Iterator[Object]:
    paths = [path for rule in entries(spec, "rules") for path in entries(rule, "http", "paths")]
    for backend in (dig(spec, "defaultBackend"), *(path.get("backend") for path in paths)):
        port = dig(backend, "service", "port", default={})
        yield {"name": dig(backend, "service", "name"), "port": port.get("number") or port.get("name")}


def _of_gateway_route(spec: Object | None) -> Iterator[Object]:
    for rule in entries(spec, "rules"):
        mirrors = [dig(found, "requestMirror", "backendRef", default={}) for found in entries(rule, "filters")]
        for to in (*entries(rule, "backendRefs"), *mirrors):
            if not to.get("group") and to.get("kind", "Service") == "Service" and to.get("weight") != 0:
                yield to


def missing(route: Ref, backend: Backend, service: Object | None) -> str | None:
    """What is wrong with one backend."""
    if service is None:
        return f"{route} sends to {backend.service}, which does not exist"
    ports = entries(service, "spec", "ports")
    if backend.port is None or dig(service, "spec", "type") == "ExternalName":
        return None
    if any(backend.port in (port.get("port"), port.get("name")) for port in ports):
        return None
    return f"{route} sends to port {backend.port} of {backend.service}, which has no such port"


def reports(route: Object) -> list[Object]:
    """The gateways' entries in its status. One for a parent or listener that it no longer names may linger."""
    found, chosen = entries(route, "status", "parents"), []
    for parent in entries(route, "spec", "parentRefs"):
        named = [report for report in found if dig(report, "parentRef", "name") == parent.get("name")]
        exact = [report for report in named if _listener(route, report["parentRef"]) == _listener(route, parent)]
        chosen += exact or named
    return chosen


def _listener(route: Object, parent: Object) -> tuple[object, ...]:
    return parent.get("namespace") or Ref.of(route).namespace, parent.get("sectionName")


def _conditions(route: Object, kind: str) -> list[tuple[Object, Object]]:
    return [(r, found) for r in reports(route) for found in entries(r, "conditions") if found.get("type") == kind]


def _is_current(route: Object, found: Object) -> bool:
    generation = dig(route, "metadata", "generation", default=0)
    return bool(found.get("observedGeneration", generation) >= generation)


def is_accepted(route: Object) -> bool:
    """By every gateway that has spoken, as it is now."""
    said = [found for _, found in _conditions(route, "Accepted")]
    return bool(said) and all(found.get("status") == "True" and _is_current(route, found) for found in said)


def objection(route: Object, kind: str) -> str | None:
    """What a gateway says against this generation under a condition, which is `Accepted` or `ResolvedRefs`."""
    for report, found in _conditions(route, kind):
        if found.get("status") == "False" and _is_current(route, found):
            return f"the gateway {dig(report, 'parentRef', 'name')} reports {kind}=False: {explain(found)}"
    return None


def gateway_route(snapshot: Snapshot) -> Verdict:
    """Its backends are left for the end of the step, since a later wave may bring them."""
    if said := objection(snapshot.item, "Accepted"):
        advice = "Compare the route's parentRefs and hostnames with the gateway's listeners"
        return Verdict(State.BLOCKED, said, "not-admitted", advice=advice)
    return Verdict(State.HEALTHY)


def certificates(ingress: Object) -> list[Ref]:
    """The Secrets that it needs for TLS, unless an annotation asks for them to be issued."""
    notes = dig(ingress, "metadata", "annotations", default={})
    if any("cert-manager.io/" in key or key.endswith("tls-acme") for key in notes):
        return []
    names = [tls["secretName"] for tls in entries(ingress, "spec", "tls") if tls.get("secretName")]
    return [Ref("", "Secret", Ref.of(ingress).namespace, name) for name in names]
