"""Nothing is deleted before the new release is healthy, and Helm's own commands stay true."""

import json

from integration.helm.releases import HELM_3, HELM_4, as_hook, using
from integration.kubernetes.samples import CRASH, config_map, deployment, env_from, job, service
from testkit.waiting import eventually


def version(kube):
    return kube.get("configmaps", "settings")["data"]["version"]


@using(HELM_3, HELM_4)
def test_a_dropped_object_goes_only_once_the_release_is_healthy(helm, kube, project):
    helm.by_hand(deployment(1, envFrom=env_from("old")), service(), config_map("old", a="b"), flags=["--wait"])
    first, uid = helm.manifest(1), kube.get("services", "web")["metadata"]["uid"]

    helm.deploy(deployment(2, CRASH), config_map("new"), wait={"restarts": 0}).expect(1, "rolled-back")
    assert kube.get("services", "web")["metadata"]["uid"] == uid and kube.get("configmaps", "new") is None
    assert helm.history() == [(1, "superseded"), (2, "failed"), (3, "deployed")]
    assert helm.manifest(1) == helm.manifest(3) == first
    assert "Service" not in helm.manifest(2) and "deployer" not in helm.manifest(2)

    helm.plan(deployment(2))
    shown = helm.diff()
    assert "would prune Service/web" in shown and "would prune ConfigMap/old" in shown
    assert project.run().expect(0, "deployed").step["pruned"] == ["Service/web", "ConfigMap/old"]
    assert helm.manifest(3) == first

    helm.run("rollback", "shop")
    assert kube.get("services", "web") and kube.get("configmaps", "old")


@using(HELM_3, HELM_4)
def test_a_failed_hook_stays_in_the_history_and_helm_can_go_back(helm, kube, project):
    helm.deploy(config_map(version="1")).expect(0)
    helm.deploy(config_map(version="2"), as_hook(job("false"))).expect(1, "rolled-back")
    assert [row["status"] for row in json.loads(helm.run("list", "--output=json"))] == ["deployed"]

    helm.deploy(config_map(version="3")).expect(0, "deployed")
    assert helm.history() == [(1, "superseded"), (2, "failed"), (3, "superseded"), (4, "deployed")]
    helm.run("rollback", "shop")
    assert version(kube) == "1"


@using(HELM_3)
def test_a_kill_leaves_the_earlier_revision_whole(helm, kube, project):
    helm.deploy(config_map(version="1"), config_map("dropped")).expect(0)
    first = helm.manifest(1)
    helm.plan(config_map(version="2"), as_hook(helm.recording("migrate", "until [ -e go ]; do sleep 0.2; done")))
    started = project.start("run", "plan.yaml")
    eventually(lambda: helm.diary() and helm.manifest(1) == first)
    helm.kill(started)
    (helm.shared / "go").touch()

    assert "ConfigMap/dropped" in project.run().expect(0, "deployed").step["pruned"]
    assert helm.manifest(1) == first and helm.history() == [(1, "superseded"), (2, "failed"), (3, "deployed")]


def test_the_diff_shows_what_changes_inside_hooks_and_jobs(helm):
    def chart(word):
        hook = as_hook(job(f"echo {word}", "migrate-{{ .Release.Revision }}"), "pre-install,pre-upgrade")
        return hook, job(f"echo {word}-seed", "seed"), as_hook(job(f"echo {word}-bye", "bye"), "pre-delete")

    helm.deploy(*chart("old")).expect(0)
    helm.plan(*chart("new"))

    shown = helm.diff()
    assert "+ Job/migrate-2 (a hook that runs)" in shown and "~ Job/bye (a hook for pre-delete)" in shown
    assert all(f'"echo new{suffix}"' in shown for suffix in ("", "-seed", "-bye"))
    assert "would prune hook Job/migrate-1" in shown
