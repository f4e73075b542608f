"""The gateway and the counting of requests, which the tests of traffic shifting rely on."""

from integration.kubernetes.gateway import ROUTES
from integration.kubernetes.samples import service
from integration.kubernetes.traffic import app, service_traffic
from testkit.waiting import eventually


def test_the_gateway_splits_by_weight_and_losses_are_counted(kube, gateway):
    kube.apply(app(1), service(), app(2, name="new"), service("new"), gateway.route(web=90, new=10))
    eventually(lambda: kube.serving() + kube.serving("new") == ["1", "2"] and gateway.accepted(), 120)
    (backend, _) = kube.get(ROUTES, "web")["spec"]["rules"][0]["backendRefs"]
    assert backend == {"group": "", "kind": "Service", "name": "web", "port": 80, "weight": 90}

    with gateway.traffic(pause=0.005) as traffic:
        eventually(lambda: set(traffic.versions) == {"1", "2"})
        seen = traffic.sample(300)
        assert set(seen) == {"1", "2"} and 15 <= seen["2"] <= 45

        kube.api("DELETE", kube.path(ROUTES, "web"))
        eventually(lambda: traffic.lost and traffic.lost[-1].trouble.startswith("404"))


def test_the_app_loses_no_request_when_its_pods_are_replaced(kube, gateway):
    kube.apply(app(1), service(), gateway.route())
    with gateway.traffic() as routed, service_traffic(kube) as direct:
        kube.apply(app(2))
        eventually(lambda: kube.serving() == ["2"] and len(kube.api("GET", kube.path("pods"))["items"]) == 1, 120)
        assert routed.sample(10) == direct.sample(10) == {"2": 10}
    assert routed.lost == direct.lost == []
    assert set(routed.versions) == set(direct.versions) == {"1", "2"}
