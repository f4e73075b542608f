"""The real autoscaler beside canaries. The test supplies its measurements, as objects of a custom kind."""

from integration.canaries.apps import BUDGETS, MANUAL, Deploys, budget, on
from integration.kubernetes.samples import manifest, service
from integration.kubernetes.traffic import app, service_traffic
from testkit.waiting import eventually

SCALERS, METRICS = "autoscaling/v2/horizontalpodautoscalers", "metrics.k8s.io/v1beta1"
RELEASE = {"app.kubernetes.io/instance": "shop"}


def autoscaler():
    memory = {"name": "memory", "target": {"type": "AverageValue", "averageValue": "100"}}
    scaled = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": scaled, "maxReplicas": 3, "metrics": [{"type": "Resource", "resource": memory}]}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec)


def serve_metrics(kube):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}]
    names = {"kind": "PodMetrics", "plural": "pods"}
    spec = {"group": "metrics.k8s.io", "scope": "Namespaced", "names": names, "versions": versions}
    definition = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "pods.metrics.k8s.io", spec=spec)
    definition["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for tests"}
    kube.apply(definition, flags=["--server-side"])
    eventually(lambda: kube.api("GET", kube.path(f"{METRICS}/pods")))


def measure(kube, stable, canary):
    for pod in kube.list("pods"):
        name, labels = pod["metadata"]["name"], pod["metadata"]["labels"]
        usage = [{"name": "main", "usage": {"memory": str(canary if "canary" in name else stable)}}]
        found = manifest(METRICS, "PodMetrics", name, containers=usage, window="30s")
        found["metadata"]["labels"], found["timestamp"] = labels, pod["metadata"]["creationTimestamp"]
        kube.api("POST", kube.path(f"{METRICS}/pods"), found)


def as_helm_create_writes_it(version):
    """The Service, the budget and the Deployment all select by the same labels."""
    web, front, limit = app(version), service(), budget()
    del web["spec"]["replicas"]
    web["spec"]["template"]["metadata"]["labels"] |= RELEASE
    for selector in (web["spec"]["selector"]["matchLabels"], limit["spec"]["selector"]["matchLabels"]):
        selector |= RELEASE
    front["spec"]["selector"] |= RELEASE
    return web, front, limit, autoscaler()


@on("kubernetes", "helm")
def test_an_autoscaler_scales_by_the_stable_pods_alone(kube, target):
    deploys = Deploys(kube, target)
    serve_metrics(kube)

    def run(version):
        return deploys.run(*as_helm_create_writes_it(version), canary={"drain": "4s"}, step=MANUAL)

    run(1).expect(0, "deployed")
    with service_traffic(kube) as traffic:
        run(2).expect(0, "awaiting-promotion")
        eventually(lambda: traffic.versions["2"])
        measure(kube, stable=150, canary=9000)
        eventually(lambda: kube.serving() == ["1", "1"], 120)
        eventually(lambda: kube.get(SCALERS, "web")["status"]["desiredReplicas"] == 2)
        eventually(lambda: kube.get(BUDGETS, "web")["status"]["expectedPods"] == 2)
        if deploys.helm:
            deploys.elsewhere("promote").expect(0, "deployed")
        else:
            deploys.elsewhere("rollback").expect(0, "rolled-back")
    assert (traffic.lost, set(kube.serving()), deploys.leftovers()) == ([], {"2" if deploys.helm else "1"}, [])
    assert kube.get("services", "web")["spec"]["selector"] == {"app": "web", **RELEASE}


def test_a_service_that_cannot_be_widened_keeps_its_selector(kube, project):
    deploys = Deploys(kube, "kubernetes")
    web, front, _, scaler = as_helm_create_writes_it(1)
    worker = app(1, name="worker")
    worker["spec"]["template"]["metadata"]["labels"] |= RELEASE  # a wider Service would lead to it
    deploys.run(web, front, scaler, worker).expect(0, "deployed")

    deploys.plan(as_helm_create_writes_it(2)[0], front, scaler, worker, canary={}, step=MANUAL)
    assert "HorizontalPodAutoscaler/web measures the canaries" in project.run().expect(0, "awaiting-promotion").text
    assert kube.get("services", "web")["spec"]["selector"] == {"app": "web", **RELEASE}
    assert kube.serving() == ["1", "2"]
