"""Replacing one sick pod, with a plan and without."""

from integration.kubernetes.node import NODE
from integration.kubernetes.samples import SERVE, deployment
from integration.rights.accounts import kubernetes_account
from testkit.waiting import eventually

FRAGILE = {"readinessProbe": {"httpGet": {"path": "/", "port": 8080}, "periodSeconds": 1, "failureThreshold": 3}}
FRAGILE["readinessProbe"]["timeoutSeconds"] = 10


def break_one(kube):
    eventually(lambda: kube.serving() == ["1", "1"], 120)
    sick, well = kube.names("pods")
    kube.kubectl("exec", sick, "--", "rm", "/tmp/index.html")
    eventually(lambda: kube.serving() == ["1", "1?"])
    return sick, well


def test_with_no_plan_status_finds_the_sick_pod_and_recover_replaces_only_it(kube, project):
    kube.apply(deployment(1, SERVE, 2, **FRAGILE))
    sick, well = break_one(kube)
    named = ["--target", "kubernetes", "--name", "deploy/web", "--namespace", kube.name]

    assert f"pod {sick}  sick" in project.deployer("status", *named).expect(4).text
    assert f"would recreate pod {sick}" in project.deployer("recover", *named, "--dry-run").text
    project.deployer("recover", *named, "--yes").expect(0, "recovered")

    assert kube.serving() == ["1", "1"] and well in kube.names("pods") and sick not in kube.names("pods")
    assert kube.names("leases") == []


def test_recreate_cures_an_unchanged_step(kube):
    web = deployment(1, SERVE, 2, **FRAGILE)
    step = {"wait": {"stable_for": "0s", "blocked_for": "2s"}}
    kube.deploy(web).expect(0)
    sick, well = break_one(kube)

    kube.deploy(web, step=step).expect(4, "needs-attention")
    kube.deploy(web, step={**step, "on_failure": ["recreate", "rollback"]}).expect(0)

    assert kube.serving() == ["1", "1"] and well in kube.names("pods") and sick not in kube.names("pods")


def test_a_cordon_sends_the_replacement_elsewhere_and_is_lifted(kube, project):
    """The pod is stuck on a node that has no kubelet, and which it prefers."""
    dead, room = f"/api/v1/nodes/{kube.name}", {"pods": "9", "cpu": "99", "memory": "99Gi"}
    kube.delete_afterwards(dead)
    taints = [{"key": kube.name, "effect": "NoSchedule"}]  # keeps other tests' pods off it
    metadata = {"name": kube.name, "labels": {"kubernetes.io/hostname": kube.name}}
    kube.api(
        "POST", "/api/v1/nodes", {"metadata": metadata, "spec": {"taints": taints}, "status": {"allocatable": room}}
    )
    tolerated = (kube.name, "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    there = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [kube.name]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": there}] * 2}
    pod = {
        "tolerations": [{"key": key, "operator": "Exists"} for key in tolerated],
        "affinity": {"nodeAffinity": preferred},
        "terminationGracePeriodSeconds": 0,
    }
    kube.apply(deployment(1, pod=pod))
    (stuck,) = eventually(lambda: [p for p in kube.pods() if p["spec"].get("nodeName") == kube.name])

    kubernetes_account(kube, "deploy", "cordon")
    named = ["--target", "kubernetes", "--name", "web", "--instance", stuck["metadata"]["name"]]
    run = project.deployer("recover", *named, "--allow", "cordon", "--yes").expect(0, "recovered")

    assert [p["spec"]["nodeName"] for p in kube.pods()] == [NODE] and f"cordon on node {kube.name}" in run.text
    assert "unschedulable" not in kube.api("GET", dead)["spec"]
