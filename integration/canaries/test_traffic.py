"""Shares of requests through a real gateway, and blue/green by a Service's selector, under steady requests."""

from integration.canaries.apps import BUDGETS, MANUAL, NOT_BAD, Deploys, budget, on
from integration.kubernetes.gateway import PARENT, ROUTES
from integration.kubernetes.samples import service
from integration.kubernetes.traffic import app, service_traffic
from integration.rights.accounts import kubernetes_account, revoke
from testkit.waiting import eventually

DRAIN = {"drain": "4s"}


def busy_route(gateway):
    """Two rules, of which one is shared with another Service, and a parent that no gateway serves."""
    route = gateway.route()
    shared = [{"name": "web", "port": 80, "weight": 1}, {"name": "other", "port": 80, "weight": 3}]
    route["spec"]["rules"].append({"matches": [{"path": {"value": "/index.html"}}], "backendRefs": shared})
    route["spec"]["parentRefs"].append({**PARENT, "name": "absent"})
    return route


@on("kubernetes", "helm")
def test_a_tenth_of_the_requests_reach_the_canary_and_none_is_lost(kube, gateway, target):
    deploys, canary = Deploys(kube, target), {"traffic": ["0%", "10%"], **DRAIN}

    def plan(version, tag, **step):
        rolling = {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}  # by itself, this would drop requests
        objects = [app(version, tag=tag, spec=rolling), service(), budget(), busy_route(gateway)]
        deploys.plan(*objects, canary=canary, step=NOT_BAD | step)

    kube.apply(app(9, tag=1, name="other"), service("other"))
    plan(1, 1)
    kube.project.run().expect(0, "deployed")
    kubernetes_account(kube, "deploy", "traffic")
    written, stable = kube.get(ROUTES, "web")["spec"], deploys.pod_ids()

    with gateway.traffic(pause=0.01) as traffic:
        plan("bad", 2)
        assert kube.project.run().expect(1, "rolled-back").step["reason"] == "check-failed"
        assert (set(traffic.versions), deploys.pod_ids(), deploys.leftovers()) == ({"1"}, stable, [])

        plan(2, 2, **MANUAL)
        assert deploys.stages()[:2] == [
            "stage 1 of 2: 1 canary of Deployment/web, 0% of requests",
            "stage 2 of 2: 1 canary of Deployment/web, 10% of requests through HTTPRoute/web, until `deployer promote`",
        ]
        kube.project.run().expect(0, "awaiting-promotion")
        eventually(lambda: traffic.versions["2"])
        assert 20 <= traffic.sample(300)["2"] <= 40
        shared = kube.get(ROUTES, "web")["spec"]["rules"][1]["backendRefs"]
        assert [backend["weight"] for backend in shared] == [90, 300, 10]
        assert deploys.pod_ids() == stable  # which is also all that an autoscaler's selector finds
        assert kube.get(BUDGETS, "web")["status"]["expectedPods"] == 1
        assert "10% of requests" in "\n".join(
            deploys.elsewhere("status").expect(0, "awaiting-promotion").step["findings"]
        )
        assert deploys.helm is None or deploys.helm.statuses() == ["deployed"]

        if deploys.helm:
            deploys.elsewhere("promote").expect(0, "deployed")
            assert traffic.sample(30) == {"2": 30} and deploys.helm.statuses() == ["superseded", "deployed"]
        else:
            deploys.elsewhere("rollback").expect(0, "rolled-back")
            assert traffic.sample(30) == {"1": 30} and deploys.pod_ids() == stable
    assert (traffic.lost, deploys.leftovers(), kube.get(ROUTES, "web")["spec"]) == ([], [], written)


@on("kubernetes", "helm", "helm3")
def test_blue_green_switches_once_with_no_router(kube, target):
    deploys = Deploys(kube, target)

    def run(version, **step):
        return deploys.run(app(version, replicas=2), service(), canary={"traffic": ["0%"], **DRAIN}, step=step)

    run(1).expect(0, "deployed")
    with service_traffic(kube) as traffic:
        run(2, **MANUAL).expect(0, "awaiting-promotion")
        assert kube.serving("web-deployer-canary") == ["2", "2"] and set(traffic.versions) == {"1"}
        deploys.elsewhere("promote").expect(0, "deployed")
    versions = [answer.version for answer in traffic.answers]
    assert traffic.lost == [] and versions == sorted(versions) and versions[-1] == "2"
    assert (kube.serving(), deploys.leftovers()) == (["2", "2"], [])
    assert kube.get("services", "web")["spec"]["selector"] == {"app": "web"}
    kube.project.run().expect(0, "unchanged")


def test_a_share_that_cannot_be_had_leaves_the_requests_where_they_were(kube, gateway):
    deploys = Deploys(kube, "kubernetes")

    def run(version):
        step = {"wait": {"stable_for": "0s", "blocked_for": "3s"}}
        return deploys.run(app(version), service(), canary={"traffic": ["10%"], **DRAIN}, step=step)

    deploys.run(app(1), service()).expect(0, "deployed")
    refused = run(2).expect(3, "refused").result
    assert refused["reason"] == "no-route" and "none leads to Deployment/web" in refused["cause"]

    route = gateway.route()
    route["spec"]["parentRefs"] = [{**PARENT, "name": "absent"}]
    kube.apply(route)
    assert run(2).expect(3, "refused").result["reason"] == "not-admitted"

    # A gateway that accepted the route once, and whose controller has since stopped.
    accepted = {"type": "Accepted", "status": "True", "observedGeneration": 1}
    report = {"parentRef": route["spec"]["parentRefs"][0], "controllerName": "example.com/x", "conditions": [accepted]}
    kube.api("PATCH", f"{kube.path(ROUTES, 'web')}/status", {"status": {"parents": [report]}})
    written = kube.get(ROUTES, "web")["spec"]
    with service_traffic(kube) as traffic:
        undone = run(2).expect(1, "rolled-back").step
    assert undone["reason"] == "not-admitted" and "absent has not accepted" in undone["cause"]
    assert (set(traffic.versions), traffic.lost) == ({"1"}, [])
    assert (kube.get(ROUTES, "web")["spec"], deploys.leftovers()) == (written, [])


def test_a_missing_right_is_named_before_anything_changes(kube, gateway, project):
    deploys = Deploys(kube, "kubernetes")
    deploys.run(app(1), service()).expect(0, "deployed")
    kube.apply(gateway.route())
    eventually(gateway.accepted)
    kubernetes_account(kube, "deploy", "traffic")
    revoke(kube, "httproutes", "patch")
    refused = deploys.run(app(2), service(), canary={"traffic": ["10%"]}).expect(3, "refused").result
    assert refused["reason"] == "forbidden" and "cannot set the weights of HTTPRoute/web" in refused["cause"]

    kube.apply(budget())
    revoke(kube, "poddisruptionbudgets", "patch")
    refused = deploys.run(app(2), service(), canary={}).expect(3, "refused").result
    assert refused["reason"] == "counts-canaries" and "PodDisruptionBudget/web" in refused["cause"]
    assert (kube.serving(), deploys.leftovers()) == (["1"], [])
