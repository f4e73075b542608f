"""A release's life, from its first install to its destruction."""

from integration.helm.releases import HELM_3, HELM_4, as_hook, using
from integration.kubernetes.samples import CRASH, CRASH_LOG, config_map, deployment, manifest, service
from integration.rights.accounts import kubernetes_account
from testkit.harness import ROOT
from testkit.waiting import eventually

RANDOM = manifest("v1", "Secret", "generated", stringData={"key": "{{ randAlphaNum 20 }}"})


@using(HELM_3, HELM_4)
def test_upgrades_rollbacks_pruning_and_destroy(helm, kube, project):
    migrate = as_hook(helm.recording("migrate", name="migrate-{{ .Release.Revision }}"), "pre-install,pre-upgrade")
    rest, keep_one = (service(), helm.bound_claim(), RANDOM), {"prune": {"keep": 1}}
    helm.deploy(deployment(1), migrate, *rest, step=keep_one).expect(0, "deployed")
    project.run().expect(0, "unchanged")
    assert helm.diary() == ["migrate"] and helm.statuses() == ["deployed"]

    helm.plan(deployment(2), migrate, *rest, step=keep_one)
    shown = "\n".join(project.deployer("diff", "plan.yaml").expect(0, "would-change").step["diff"])
    assert "busybox:1 -> images.test/busybox:2" in shown and "+ Job/migrate-2" in shown and "data.key: ***" in shown
    assert project.run().expect(0, "deployed").step["pruned"] == ["hook Job/migrate-1"]
    assert helm.deploy(deployment(3), *rest, step=keep_one).expect(0).step["pruned"] == [
        "hook Job/migrate-2",
        "revision 1 of shop",
    ]

    assert project.deployer("rollback", "plan.yaml", "--to", 1).expect(3).result["reason"] == "pruned"
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert kube.serving() == ["2"] and helm.diary() == ["migrate"] * 2
    assert "Rollback to 2" in helm.run("history", "shop")

    assert helm.deploy(deployment(2)).expect(3).result["reason"] == "delete-data"
    project.deployer("destroy", "plan.yaml", "--yes").expect(0, "destroyed")
    assert [kube.names(kind) for kind in ("deployments", "services", "secrets", "leases")] == [[]] * 4
    assert kube.names("persistentvolumeclaims") == ["data"]


@using(HELM_3)
def test_a_release_made_by_hand_is_taken_over_and_the_revision_that_serves_is_rolled_back_to(helm, kube, project):
    helm.by_hand(deployment(1))
    helm.await_serving("1")
    helm.deploy().expect(0, "deployed")
    assert helm.statuses() == ["deployed"]

    helm.by_hand(deployment(2, CRASH))  # Helm calls this one deployed
    eventually(lambda: "2?" in kube.serving())
    run = helm.deploy(deployment(3, CRASH), config_map("new"), wait={"restarts": 0}).expect(1, "rolled-back")

    assert CRASH_LOG in run.text and kube.serving() == ["1"] and kube.get("configmaps", "new") is None
    assert helm.statuses() == ["superseded", "superseded", "failed", "deployed"]


def test_what_kubectl_deployed_becomes_the_first_revision(helm, kube):
    kube.apply(deployment(1), service())
    helm.await_serving("1")
    address = kube.get("services", "web")["spec"]["clusterIP"]

    run = helm.deploy(deployment(2, CRASH), service(), wait={"restarts": 0}).expect(1, "rolled-back")
    assert CRASH_LOG in run.text and kube.serving() == ["1"]

    kube.apply(config_map(colour="blue"))
    chart = deployment(2), service(), config_map(colour="red")
    assert helm.deploy(*chart).expect(3).result["reason"] == "other-owner"
    helm.deploy(*chart, args=["--allow", "other-owner"]).expect(0, "deployed")
    assert kube.serving() == ["2"] and kube.get("services", "web")["spec"]["clusterIP"] == address


@using(HELM_3, HELM_4)
def test_an_object_that_moves_between_a_chart_and_manifests_is_deleted_by_neither(helm, kube, project):
    def deploy(in_manifests, in_chart):
        project.write("app.json", {"apiVersion": "v1", "kind": "List", "items": [config_map("one"), *in_manifests]})
        helm.chart(config_map("other"), *in_chart)
        project.plan({"kubernetes": {"manifests": ["app.json"]}}, {"helm": {"chart": "chart"}})
        project.run("--allow", "other-owner").expect(0, "deployed")
        return kube.get("services", "web")["metadata"]["uid"]

    assert deploy([service()], []) == deploy([], [service()]) == deploy([service()], [])


def test_edits_by_hand_are_mended_and_a_sick_pod_is_recovered_with_no_plan(helm, kube, project):
    helm.deploy(deployment(1), config_map(colour="blue")).expect(0)
    kube.kubectl("patch", "configmap/settings", "--patch", '{"data": {"colour": "red"}}')

    assert "data.colour: red -> blue" in str(project.run().expect(0, "deployed").step["diff"])
    assert kube.get("configmaps", "settings")["data"] == {"colour": "blue"}

    kube.kubectl("exec", kube.pods()[0]["metadata"]["name"], "--", "rm", "/tmp/index.html")
    helm.await_serving("1?")
    named = "--target", "helm", "--name", "shop", "--namespace", kube.name
    project.deployer("status", *named).expect(4)
    project.deployer("recover", *named).expect(0, "recovered")
    assert kube.serving() == ["1"]


def test_the_example_runs_with_the_shipped_role(helm, kube, project):
    kubernetes_account(kube, "deploy")
    plan, env = ROOT / "plans/helm-web.yaml", {"API_KEY": "correct-horse"}

    run = project.deployer("run", plan, "--var", "image=images.test/busybox:1", "--var", "replicas=1", env=env)

    assert run.expect(0, "deployed").step["warnings"] == [] and kube.serving() == ["1"]
    project.deployer("destroy", plan, "--yes").expect(0)
    assert kube.names("jobs") == kube.names("deployments") == kube.names("secrets") == []
