"""One app, deployed as manifests or as a chart, and what its canaries may leave behind."""

import pytest

from integration.helm.releases import HELM_3, HELM_4, Releases
from integration.kubernetes.samples import manifest

TARGETS = {"kubernetes": None, "helm": HELM_4, "helm3": HELM_3}
NOT_BAD = {"checks": [{"http": {"port": "http", "body": "^[0-9]", "retry_for": "0s"}}]}
MANUAL = {"promote": "manual"}
_KINDS = ("deployments", "pods", "services", "configmaps", "secrets", "networking.k8s.io/v1/networkpolicies")
BUDGETS = "policy/v1/poddisruptionbudgets"


def on(*targets):
    return pytest.mark.parametrize("target", targets)


def budget():
    return manifest(
        "policy/v1",
        "PodDisruptionBudget",
        "web",
        spec={"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}},
    )


class Deploys:
    def __init__(self, kube, target):
        self.kube, self.project = kube, kube.project
        self.helm = Releases(kube, TARGETS[target]) if TARGETS[target] else None

    def plan(self, *objects, **keys):
        (self.helm or self.kube).plan(*objects, **keys)

    def run(self, *objects, **keys):
        self.plan(*objects, **keys)
        return self.project.run()

    def elsewhere(self, command):
        self.project.new_machine()
        return self.project.deployer(command, "plan.yaml")

    def stages(self):
        """As `diff` shows them."""
        lines = self.project.deployer("diff", "plan.yaml").expect(0, "would-change").step["diff"]
        return [line.strip() for line in lines if line.startswith(("  stage", "  promotion", "  nothing"))]

    def leftovers(self):
        """Copies, and objects that still carry an edit's annotation or manager."""
        kinds = (*_KINDS, "statefulsets", BUDGETS, "gateway.networking.k8s.io/v1/httproutes")
        items = [item for kind in kinds if self.kube.api("GET", self.kube.path(kind)) for item in self.kube.list(kind)]
        return [item["metadata"]["name"] for item in items if _is_marked(item)]

    def pod_ids(self, app="web"):
        return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in self.kube.pods(app)}


def _is_marked(item):
    metadata = item["metadata"]
    jobs = [owner["name"] for owner in metadata.get("ownerReferences", ()) if owner["kind"] == "Job"]
    name = jobs[0] if jobs else metadata["name"]  # a Job's finished pods may have begun as its copy's
    managers = [entry["manager"] for entry in metadata.get("managedFields", ())]
    return any("canar" in word for word in (name, *metadata.get("annotations", ()), *managers))
