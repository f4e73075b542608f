"""Charts that cannot work. Each fails early with its cause, and leaves what ran before."""

import pytest

from integration.helm.releases import HELM_3, HELM_4, NO_ROOM, as_hook, using
from integration.kubernetes.node import EMPTY_REGISTRY
from integration.kubernetes.samples import (
    CRASH,
    CRASH_LOG,
    SERVE,
    config_map,
    deployment,
    job,
    manifest,
    service,
    workload,
)
from testkit.waiting import eventually

HASTY = {"restarts": 0, "blocked_for": "2s"}
SECRET_KEY = {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db-password", "key": "value"}}}
INIT = {"name": "setup", "image": "images.test/busybox:2", "command": ["sh", "-c", CRASH]}
VOLUME = {"volumes": [{"name": "settings", "configMap": {"name": "app-settings"}}]}
MOUNT = [{"name": "settings", "mountPath": "/settings"}]
GREEDY = "exec dd if=/dev/zero of=/dev/null bs=200M"
FAULTS = {
    HELM_3: [
        (deployment(2, pod={"initContainers": [INIT]}), CRASH_LOG),
        (deployment(2, image=f"{EMPTY_REGISTRY}/app:typo"), "app:typo"),
        (deployment(2, resources=NO_ROOM), "Insufficient memory"),
    ],
    HELM_4: [
        (deployment(2, env=[SECRET_KEY]), '"db-password" not found'),
        (deployment(2, pod=VOLUME, volumeMounts=MOUNT), '"app-settings" not found'),
        (deployment(2, GREEDY, resources={"limits": {"memory": "24Mi"}}), "exited 137"),
    ],
}


@pytest.mark.parametrize(("helm", "faults"), FAULTS.items(), indirect=["helm"], ids=FAULTS)
def test_pods_that_cannot_start(helm, kube, faults):
    helm.by_hand(deployment(1))
    helm.await_serving("1")
    for broken, words in faults:
        step = helm.deploy(broken, wait=HASTY, step={"allow": ["would-fail"]}).expect(1, "rolled-back").step
        assert words in step["cause"] + "".join(found["text"] for found in step["evidence"])
        assert kube.serving() == ["1"]


def test_a_pod_that_dies_after_it_was_ready_and_a_quota_with_no_room(helm, kube):
    helm.by_hand(deployment(1))
    helm.await_serving("1")
    late = deployment(2, f"sleep 3; {CRASH}", readinessProbe=None)
    helm.plan(late, wait={"restarts": 0, "stable_for": None})
    assert CRASH_LOG in helm.project.run().expect(1, "rolled-back").text and kube.serving() == ["1"]

    kube.apply(manifest("v1", "ResourceQuota", "small", spec={"hard": {"pods": "1"}}))
    eventually(lambda: kube.get("resourcequotas", "small").get("status", {}).get("used"))
    assert helm.deploy(deployment(2)).expect(3).result["reason"] == "no-room-to-surge"


def test_a_stateful_sets_rollback_gets_past_a_pod_that_breaks_meanwhile(helm, kube, project):
    """The first pod is still ready when the rollback starts, and then never again."""
    pair = {"replicas": 2}
    held_back = f"until test -e /tmp/go || test $HOSTNAME = web-0; do sleep 0.2; done; {SERVE}"

    def release_the_last_pod():
        eventually(lambda: [pod["status"]["phase"] for pod in kube.pods()] == ["Running"] * 2, 120)
        kube.kubectl("exec", "web-1", "--", "touch", "/tmp/go")

    helm.by_hand(workload("StatefulSet", 1, held_back, spec=pair))
    release_the_last_pod()
    helm.await_serving("1", "1")
    helm.deploy(workload("StatefulSet", 2, spec=pair)).expect(0)

    rollback = project.start("rollback", "plan.yaml")
    helm.await_serving("1?", "2")
    kube.kubectl("exec", "web-0", "--", "rm", "/tmp/index.html")
    helm.await_serving("1", "1?")
    release_the_last_pod()

    rollback.finish().expect(0)
    assert kube.serving() == ["1", "1"]


@using(HELM_3, HELM_4)
def test_a_rollback_runs_no_old_job_and_deletes_no_new_data(helm, kube):
    helm.deploy(config_map(version="1"), helm.recording("first", name="migrate")).expect(0)

    second = helm.recording("second", CRASH, name="migrate")
    run = helm.deploy(config_map(version="2"), second, helm.bound_claim()).expect(1, "rolled-back")

    assert CRASH_LOG in run.text and run.step["not_undone"] == ["whatever Job/migrate did"]
    assert kube.get("configmaps", "settings")["data"] == {"version": "1"}
    assert kube.names("persistentvolumeclaims") == ["data"]
    assert helm.statuses() == ["superseded", "failed", "deployed"] and "kind: Job" not in helm.run(
        "get", "manifest", "shop"
    )
    assert helm.diary() == ["first", "second"]


@using(HELM_3)
def test_a_rollback_after_helm_applied_only_a_part(helm, kube):
    """Helm alone cannot go back here, since the failed revision lacks an object that still exists."""
    helm.deploy(config_map("old"), config_map(version="1")).expect(0)
    same_port = [service("one"), service("two")]
    for item in same_port:  # each passes its dry run
        item["spec"] |= {"clusterIP": "10.241.0.199"}

    step = helm.deploy(config_map(version="2"), *same_port).expect(1, "rolled-back").step

    assert step["reason"] == "helm" and "already allocated" in step["cause"]
    assert kube.get("configmaps", "old") and kube.get("configmaps", "settings")["data"] == {"version": "1"}
    assert kube.names("services") == []


@using(HELM_3)
def test_an_upgrade_drops_what_a_failed_revision_added(helm, kube):
    helm.by_hand(config_map(version="1"))
    failing = as_hook(job("false"), "post-upgrade")
    helm.by_hand(config_map(version="2", extra="x"), config_map("added"), failing, check=False)

    helm.deploy(config_map(version="3")).expect(0, "deployed")

    assert kube.get("configmaps", "settings")["data"] == {"version": "3"} and kube.get("configmaps", "added") is None
    assert helm.statuses() == ["superseded", "failed", "deployed"] and kube.names("jobs") == []


def test_a_failed_install_keeps_its_data_and_is_tried_again_as_an_install(helm, kube):
    seed, data = as_hook(helm.recording("seed"), "pre-install", "hook-succeeded"), helm.bound_claim()
    run = helm.deploy(deployment(1, CRASH), seed, data, wait=HASTY).expect(1, "failed")
    assert CRASH_LOG in run.text and kube.names("deployments") == []
    volume = kube.get("persistentvolumeclaims", "data")["metadata"]["uid"]

    helm.deploy(deployment(1), seed, data).expect(0, "deployed")

    assert helm.diary() == ["seed", "seed"] and kube.get("persistentvolumeclaims", "data")["metadata"]["uid"] == volume


@using(HELM_3, HELM_4)
def test_hooks_that_fail_or_must_not_start(helm, kube):
    announce = as_hook(helm.recording("announce"), "post-upgrade")
    helm.by_hand(workload("StatefulSet", 1))
    helm.await_serving("1")

    vanishing = as_hook(job(f"{CRASH}"), policy="hook-failed")
    run = helm.deploy(workload("StatefulSet", 2), vanishing).expect(1, "rolled-back")
    assert CRASH_LOG in run.text and helm.statuses() == ["superseded", "failed", "deployed"]

    run = helm.deploy(workload("StatefulSet", 2, CRASH), announce, wait=HASTY).expect(1, "rolled-back")
    assert CRASH_LOG in run.text and helm.diary() == [] and kube.serving() == ["1"]
