"""A route that belongs to someone else, in another namespace."""

from integration.canaries.apps import Deploys
from integration.kubernetes.gateway import GROUP
from integration.kubernetes.samples import deployment, manifest, service
from integration.kubernetes.traffic import app
from testkit.waiting import eventually

QUICK = {"wait": {"stable_for": "0s", "blocked_for": "30s"}}


def test_a_route_of_another_namespace_needs_a_grant_open_ports_and_to_be_left_alone(kube, gateway, project):
    deploys, path = Deploys(kube, "kubernetes"), f"/apis/{GROUP}/v1/namespaces/default/httproutes/{kube.name}"

    def plan(pods, pause="0s"):
        deploys.plan(pods, service(), canary={"traffic": ["50%"], "pause": pause, "drain": "4s"}, step=QUICK)

    def grant(**only):
        source = {"group": GROUP, "kind": "HTTPRoute", "namespace": "default"}
        spec = {"from": [source], "to": [{"group": "", "kind": "Service", **only}]}
        kube.apply(manifest(f"{GROUP}/v1", "ReferenceGrant", "edge", spec=spec))

    plan(app(1))
    project.run().expect(0, "deployed")
    grant(name="web")
    route = gateway.route()
    route["metadata"] = {"name": kube.name}
    route["spec"]["rules"][0]["backendRefs"][0]["namespace"] = kube.name
    written = kube.api("POST", path.rpartition("/")[0], route)["spec"]
    kube.delete_afterwards(path)

    with gateway.traffic() as traffic:
        eventually(lambda: "Accepted" in str(kube.api("GET", path).get("status")), 240)
        plan(app(2))
        assert "ReferenceGrant" in project.run().expect(3, "refused").result["cause"]
        grant()
        plan(deployment(3, "exec sleep 600", readinessProbe=None))
        assert project.run().expect(1, "rolled-back").step["reason"] == "dead-port"

        plan(app(2), pause="1h")
        started = project.start("run", "plan.yaml")
        eventually(lambda: traffic.versions["2"], 240)
        kube.api("PATCH", path, {"spec": written})
        assert started.finish().expect(1, "rolled-back").step["reason"] == "no-route"
    assert (traffic.lost, deploys.leftovers(), kube.api("GET", path)["spec"]) == ([], [], written)
    assert "canar" not in str(kube.api("GET", path)["metadata"])
