"""An object that moves from one step of a plan to another."""

import pytest

from integration.kubernetes.namespace import as_list
from integration.kubernetes.samples import config_map, deployment


def write(project, order, holder, version):
    for step in order:
        objects = [config_map(step, version=version)]
        if step == holder:
            objects += [deployment(version, name="cache", replicas=0), config_map("cache", version=version)]
        project.write(f"{step}.json", as_list(objects))
    wait = {"stable_for": "0s"}
    project.plan(*({"name": step, "kubernetes": {"manifests": f"{step}.json"}, "wait": wait} for step in order))


@pytest.mark.parametrize("order", [("api", "worker"), ("worker", "api")])
def test_it_is_neither_pruned_nor_called_changed_outside(kube, project, order):
    write(project, order, "api", "1")
    project.run().expect(0, "deployed")
    uid = kube.get("deployments", "cache")["metadata"]["uid"]

    write(project, order, "worker", "2")
    assert "prune" not in project.deployer("diff", "plan.yaml", json=False).text
    project.run().expect(0, "deployed")
    project.deployer("rollback", "plan.yaml").expect(0)

    assert kube.get("configmaps", "cache")["data"] == {"version": "1"}
    status = project.deployer("status", "plan.yaml", json=False).expect(0).text
    assert "outside" not in status and "someone else" not in status
    write(project, order, "api", "1")
    project.run().expect(0)
    project.run().expect(0, "unchanged")
    assert kube.get("deployments", "cache")["metadata"]["uid"] == uid


def test_the_step_that_it_left_does_not_miss_it_later(kube, project):
    write(project, ("worker", "api"), "api", "1")
    project.run().expect(0, "deployed")
    write(project, ("worker", "api"), "worker", "1")
    project.run("--step", "worker").expect(0, "deployed")
    assert "Deployment/cache has moved to another step" in project.run().expect(0, "deployed").text

    write(project, ("worker", "api"), None, "1")
    project.run("--step", "worker").expect(0, "deployed")

    assert "outside" not in project.deployer("status", "plan.yaml", json=False).expect(0).text
