"""Ordinary changes to objects that kubectl or Helm made."""

import json

import pytest

from integration.kubernetes.namespace import as_list
from integration.kubernetes.samples import CRASH, config_map, deployment, job, manifest, service, template, workload
from testkit.waiting import eventually

HOOK = {"exec": {"command": ["true"]}}


def make(kube, tool, objects):
    text = json.dumps(as_list(objects))
    if tool in ("create", "apply"):
        kube.kubectl(tool, "-f", "-", stdin=text)
        return
    for item in objects:  # with the marks and the field manager that each Helm leaves
        item["metadata"] |= {"annotations": {"meta.helm.sh/release-name": "shop"}}
    verb = {"helm3": ["create"], "helm4": ["apply", "--server-side"]}[tool]
    kube.kubectl(*verb, "--field-manager=helm", "-f", "-", stdin=json.dumps(as_list(objects)))


def shapes(new):
    """Fields of which only one may be set, before and after."""
    from_field = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    env = [
        {"name": "A", **(from_field if new else {"value": "1"})},
        {"name": "B", **({"value": "2"} if new else from_field)},
        *([] if new else [{"name": "DROPPED", "value": "3"}]),
    ]
    container = {
        "env": env,
        "readinessProbe": {"tcpSocket" if new else "httpGet": {"port": 8080}},
        "livenessProbe": HOOK if new else {"tcpSocket": {"port": 8080}},
        "lifecycle": {"preStop": {"sleep": {"seconds": 1}} if new else HOOK},
        "pod": {"volumes": [{"name": "files", **({"configMap": {"name": "settings"}} if new else {"emptyDir": {}})}]},
    }
    strategy = {"strategy": {"type": "Recreate"}} if new else {}
    updates = {"replicas": 0, **({"updateStrategy": {"type": "OnDelete"}} if new else {})}
    budget = {"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable" if new else "minAvailable": 1}
    return [
        deployment(replicas=0, spec=strategy, **container),
        workload("StatefulSet", name="db", spec=updates),
        manifest("policy/v1", "PodDisruptionBudget", "web", spec=budget),
        {**service(), "spec": {"ports": [{"port": 81 if new else 80}]}},
        config_map(),
    ]


@pytest.mark.parametrize("tool", ["create", "apply", "helm3", "helm4"])
def test_one_field_gives_way_to_another_and_comes_back_in_a_rollback(kube, project, tool):
    def pod_spec():
        return kube.get("deployments", "web")["spec"]["template"]["spec"]

    make(kube, tool, shapes(new=False))
    before = pod_spec()

    run = kube.deploy(*shapes(new=True), args=["--allow", "other-owner"] * tool.startswith("helm")).expect(0)

    (container,) = pod_spec()["containers"]
    assert [sorted(variable) for variable in container["env"]] == [["name", "valueFrom"], ["name", "value"]]
    assert "httpGet" not in container["readinessProbe"] and "tcpSocket" not in container["livenessProbe"]
    assert kube.get("deployments", "web")["spec"]["strategy"] == {"type": "Recreate"}
    assert [port["port"] for port in kube.get("services", "web")["spec"]["ports"]] == [81]
    assert "meta.helm.sh/release-name" not in kube.get("services", "web")["metadata"]["annotations"]
    assert kube.get("deployments", "web")["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == "2"
    assert any(line.startswith("-") and "env[DROPPED]" in line for line in run.step["diff"])
    project.run().expect(0, "unchanged")

    project.deployer("rollback", "plan.yaml").expect(0)
    assert pod_spec() == before


def test_a_field_leaves_with_the_manifest_although_kubectl_had_set_it_too(kube):
    def objects(*names):
        env = [{"name": name, "value": "1"} for name in names]
        return [deployment(replicas=0, env=env), config_map(**dict.fromkeys(names, "1"))]

    make(kube, "create", objects("A", "B"))
    assert kube.deploy(*objects("A", "B")).expect(0).step["diff"] == [
        "~ Deployment/web (taken over)",
        "~ ConfigMap/settings (taken over)",
    ]
    assert kube.get("deployments", "web")["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == "1"
    kube.kubectl("set", "env", "deployment/web", "BY_HAND=1")

    kube.deploy(*objects("A")).expect(0)

    (container,) = kube.get("deployments", "web")["spec"]["template"]["spec"]["containers"]
    assert sorted(variable["name"] for variable in container["env"]) == ["A", "BY_HAND"]
    assert kube.get("configmaps", "settings")["data"] == {"A": "1"}


def test_a_manifest_with_no_count_keeps_the_one_that_it_takes_over(kube):
    make(kube, "helm4", [deployment(replicas=0)])
    kube.deploy(workload("Deployment"), args=["--allow", "other-owner"]).expect(0)
    assert kube.get("deployments", "web")["spec"]["replicas"] == 0


def test_a_stateful_set_that_is_found_half_rolled_goes_back_to_the_revision_that_serves(kube):
    kube.apply(workload("StatefulSet", spec={"replicas": 2}))
    eventually(lambda: kube.serving() == ["1", "1"], 120)
    broken = {"name": "main", "image": template(2)["spec"]["containers"][0]["image"], "workingDir": "/tmp"}
    broken["command"] = ["sh", "-c", CRASH]
    kube.kubectl(
        "patch", "statefulset", "web", "-p", json.dumps({"spec": {"template": {"spec": {"containers": [broken]}}}})
    )
    eventually(lambda: kube.serving() == ["1", "2?"], 120)
    survivor = kube.get("pods", "web-0")["metadata"]["uid"]

    kube.deploy(workload("StatefulSet", 3, CRASH, spec={"replicas": 2})).expect(1, "rolled-back")

    assert kube.serving() == ["1", "1"] and kube.get("pods", "web-0")["metadata"]["uid"] == survivor


def test_controllers_and_jobs_still_get_the_labels_of_their_pods(kube):
    controller = manifest("v1", "ReplicationController", "api", spec={"replicas": 0, "template": template(app="api")})
    kube.deploy(controller, job()).expect(0)
    assert kube.kubectl("get", "rc", "-l", "app=api", "-o", "name").split() == ["replicationcontroller/api"]
    assert kube.kubectl("get", "jobs", "-l", "app=migrate", "-o", "name").split() == ["job.batch/migrate"]
