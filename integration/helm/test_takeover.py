"""Ordinary changes go through, whoever made the objects, and whatever else is sick."""

import json

from integration.helm.releases import HELM_3, HELM_4, as_hook, using
from integration.kubernetes.samples import CRASH, config_map, deployment, job, workload
from testkit.waiting import eventually

RECREATE = {"strategy": {"type": "Recreate"}}
FROM_CONFIG = [{"name": "MODE", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "mode"}}}]
TCP = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}


def spec(kube):
    return kube.get("deployments", "web")["spec"]


@using(HELM_3, HELM_4)
def test_a_change_of_strategy_and_a_field_set_by_hand_that_is_in_the_way(helm, kube, project):
    helm.deploy(deployment(1), config_map(mode="calm")).expect(0)
    kube.kubectl("set", "env", "deployment/web", "MODE=eager", "EXTRA=mine")
    changed = deployment(2, spec=RECREATE, env=FROM_CONFIG, readinessProbe=TCP), config_map(mode="calm")

    helm.deploy(*changed, as_hook(job("false"))).expect(1, "rolled-back")
    assert spec(kube)["strategy"]["type"] == "RollingUpdate"

    helm.deploy(*changed).expect(0, "deployed")
    env = spec(kube)["template"]["spec"]["containers"][0]["env"]
    assert spec(kube)["strategy"] == RECREATE["strategy"]
    assert sorted(env, key=str) == [{"name": "EXTRA", "value": "mine"}, *FROM_CONFIG]

    helm.deploy(deployment(3), config_map(mode="calm")).expect(0, "deployed")
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert spec(kube)["strategy"] == RECREATE["strategy"] and kube.serving() == ["2"]


@using(HELM_3, HELM_4)
def test_what_kubectl_create_made_is_taken_over(helm, kube):
    kube.kubectl("create", "-f", "-", stdin=json.dumps(deployment(1, env=[{"name": "MODE", "value": "eager"}])))
    helm.await_serving("1")

    changed = deployment(2, spec=RECREATE, env=FROM_CONFIG, readinessProbe=TCP)
    helm.deploy(changed, config_map(mode="calm")).expect(0, "deployed")

    assert kube.serving() == ["2"] and helm.history() == [(1, "superseded"), (2, "deployed")]


@using(HELM_3, HELM_4)
def test_an_old_fault_is_named_and_holds_up_no_hook(helm, kube):
    sick = deployment(1, CRASH, name="worker")
    hooks = as_hook(helm.recording("migrate")), as_hook(helm.recording("announce"), "post-upgrade")
    helm.by_hand(deployment(1), sick)
    helm.await_serving("1")
    eventually(
        lambda: any(s["restartCount"] for p in kube.pods("worker") for s in p["status"].get("containerStatuses", ()))
    )

    run = helm.deploy(deployment(2), sick, *hooks).expect(0, "deployed")

    assert "worker" in str(run.step["earlier_faults"]) and kube.serving() == ["2"]
    assert helm.diary() == ["migrate", "announce"] and helm.history() == [(1, "superseded"), (2, "deployed")]


@using(HELM_3)
def test_a_half_rolled_stateful_set_goes_back_to_the_revision_that_serves(helm, kube):
    helm.by_hand(workload("StatefulSet", 1, spec={"replicas": 2}))
    helm.await_serving("1", "1")
    helm.by_hand(workload("StatefulSet", 2, CRASH, spec={"replicas": 2}))
    helm.await_serving("1", "2?")

    helm.deploy(workload("StatefulSet", 3, CRASH, spec={"replicas": 2}), wait={"restarts": 0}).expect(1, "rolled-back")

    assert kube.serving() == ["1", "1"]
