"""A real Traefik on the test cluster's network, which serves the Gateway `default/test` and its HTTPRoutes.

The definitions of the kinds are the least that it needs. They fill in a route's defaults as the published ones do,
and validate nothing.
"""

import filelock

from integration.kubernetes.samples import manifest
from integration.kubernetes.traffic import Traffic
from testkit.tools import conda_bin
from testkit.waiting import eventually

VERSION = "3.7.1"
GROUP = "gateway.networking.k8s.io"
ROUTES = f"{GROUP}/v1/httproutes"  # for `kube.get` and `kube.path`
PARENT = {"namespace": "default", "name": "test"}
ADDRESS = ("127.0.0.1", 18080)

_KINDS = {
    "GatewayClass": "gatewayclasses",
    "Gateway": "gateways",
    "HTTPRoute": "httproutes",
    "GRPCRoute": "grpcroutes",
    "TLSRoute": "tlsroutes",
    "ReferenceGrant": "referencegrants",
    "BackendTLSPolicy": "backendtlspolicies",
}


def _object(**properties):
    return {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "properties": properties}


def _list(**properties):
    return {"type": "array", "items": _object(**properties)}


def _default(value):
    return {"type": "integer" if isinstance(value, int) else "string", "default": value}


def _route_schema():
    everything = {"type": "PathPrefix", "value": "/"}
    path = {**_object(type=_default("PathPrefix"), value=_default("/")), "default": everything}
    matches = _list(path=path, headers=_list(type=_default("Exact")), queryParams=_list(type=_default("Exact")))
    rules = _list(
        matches={**matches, "default": [{"path": everything}]},
        backendRefs=_list(group=_default(""), kind=_default("Service"), weight=_default(1)),
    )
    return _object(spec=_object(parentRefs=_list(group=_default(GROUP), kind=_default("Gateway")), rules=rules))


def _definition(kind, plural):
    schema = {"openAPIV3Schema": _route_schema() if kind == "HTTPRoute" else _object()}
    versions = [
        {"name": name, "served": True, "storage": name == "v1", "subresources": {"status": {}}, "schema": schema}
        for name in ("v1", "v1beta1")
    ]
    scope = "Cluster" if kind == "GatewayClass" else "Namespaced"
    spec = {"group": GROUP, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions}
    definition = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{GROUP}", spec=spec)
    definition["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for tests"}
    return definition


def install(kube):
    """Start it, unless an earlier test has. It ends with the cluster."""
    state = kube.cluster.state
    with filelock.FileLock(state / "gateway.lock"):
        if not (state / "traefik.log").exists():
            _start(kube)
    path = f"/apis/{GROUP}/v1/namespaces/default/gateways/test"
    eventually(lambda: _is_true(kube.api("GET", path).get("status", {}), "Programmed"), 240)


def _start(kube):
    program, cluster = conda_bin(f"traefik-{VERSION}", f"traefik={VERSION}") / "traefik", kube.cluster
    kube.apply(*(_definition(kind, plural) for kind, plural in _KINDS.items()))
    eventually(lambda: all(kube.api("GET", f"/apis/{GROUP}/v1/{plural}") for plural in _KINDS.values()))
    listener = {"name": "web", "port": ADDRESS[1], "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": "All"}}}
    kind = manifest(f"{GROUP}/v1", "GatewayClass", "test", spec={"controllerName": "traefik.io/gateway-controller"})
    gateway = manifest(f"{GROUP}/v1", "Gateway", "test", spec={"gatewayClassName": "test", "listeners": [listener]})
    kube.apply(kind, gateway, flags=["--namespace=default"])
    options = [
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        f"--entrypoints.web.address={ADDRESS[0]}:{ADDRESS[1]}",
        "--providers.kubernetesgateway",
        "--providers.providersthrottleduration=100ms",
    ]
    cluster.add_server("traefik", [program, *options])


def _is_true(status, kind):
    return any(found["type"] == kind and found["status"] == "True" for found in status.get("conditions", []))


class Gateway:
    """One test's view of it: a host name of the test's own, and routes for that."""

    def __init__(self, kube):
        self.kube = kube
        self.host = f"{kube.name}.test"

    def route(self, name="web", **weights):
        """An HTTPRoute to port 80 of these Services, or of the one with its own name."""
        backends = [{"name": service, "port": 80, "weight": weight} for service, weight in weights.items()]
        rules = [{"backendRefs": backends or [{"name": name, "port": 80}]}]
        spec = {"parentRefs": [dict(PARENT)], "hostnames": [self.host], "rules": rules}
        return manifest(f"{GROUP}/v1", "HTTPRoute", name, spec=spec)

    def accepted(self, name="web"):
        """Whether the gateway has accepted the route as it is now. Traefik says so just before it obeys."""
        route = self.kube.get(ROUTES, name)
        return any(
            _is_true(parent, "Accepted")
            and all(found["observedGeneration"] == route["metadata"]["generation"] for found in parent["conditions"])
            for parent in route.get("status", {}).get("parents", [])
        )

    def traffic(self, path="/", **options):
        return Traffic(self.kube, ADDRESS, path, self.host, **options)
