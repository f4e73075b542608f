"""Changed config reaches new pods, once, and a rollback brings the old value back."""

from integration.helm.releases import HELM_3, HELM_4, as_hook, using
from integration.kubernetes.samples import CRASH, CRASH_LOG, SERVE, config_map, deployment, env_from, manifest, workload

FUSSY = f'test "$mode" != broken || {{ {CRASH}; }}; {SERVE}'
HASTY = {"restarts": 0}


def generations(kube):
    return {item["metadata"]["name"]: item["metadata"]["generation"] for item in kube.list("deployments")}


def mode_of(kube, app="web"):
    return kube.kubectl("exec", kube.pods(app)[0]["metadata"]["name"], "--", "sh", "-c", "echo $mode").strip()


@using(HELM_3, HELM_4)
def test_config_restarts_each_reader_once_and_a_bad_value_is_rolled_back(helm, kube, project):
    summed = deployment(name="summed", envFrom=env_from())
    summed["spec"]["template"]["metadata"]["annotations"] = {"checksum": "{{ sha256sum .Values.mode }}"}
    mounted = deployment(
        name="mounted",
        pod={"volumes": [{"name": "key", "projected": {"sources": [{"secret": {"name": "key"}}]}}]},
        volumeMounts=[{"name": "key", "mountPath": "/key", "subPath": "key"}],
    )
    secret = manifest("v1", "Secret", "key", stringData={"key": "{{ .Values.key }}"})
    helm.chart(config_map(mode="{{ .Values.mode }}"), secret, deployment(1, FUSSY, envFrom=env_from()), summed, mounted)
    helm.deploy(values={"mode": "calm", "key": "first-key"}).expect(0)
    before = generations(kube)

    helm.plan(values={"mode": "eager", "key": "first-key"})
    shown = helm.diff()
    assert "Deployment/web (its pods restart, since ConfigMap/settings changed)" in shown
    assert "mounted" not in shown and "deployer/config" not in shown
    assert project.run().expect(0, "deployed").step["verified"]
    assert generations(kube) == {**before, "web": before["web"] + 1, "summed": before["summed"] + 1}
    assert mode_of(kube) == "eager"
    project.run().expect(0, "unchanged")

    pods, reader = helm.pod_ids(), helm.pod_ids("mounted")
    helm.deploy(values={"mode": "eager", "key": "second-key"}).expect(0, "deployed")
    assert helm.pod_ids() == pods and helm.pod_ids("mounted") != reader

    run = helm.deploy(values={"mode": "broken", "key": "second-key"}, wait=HASTY).expect(1, "rolled-back")
    assert CRASH_LOG in run.text and helm.pod_ids() == pods
    assert kube.get("configmaps", "settings")["data"] == {"mode": "eager"}

    helm.run("rollback", "shop", 1, "--wait")
    helm.await_serving("1")
    assert mode_of(kube) == "calm"


def test_config_that_is_a_hook_and_config_that_may_not_restart(helm, kube):
    web = deployment(1, FUSSY, envFrom=env_from())
    helm.chart(as_hook(config_map(mode="{{ .Values.mode }}"), "pre-install,pre-upgrade"), web)
    helm.deploy(values={"mode": "calm"}).expect(0)
    pods = helm.pod_ids()

    helm.deploy(values={"mode": "broken"}, wait=HASTY).expect(1, "rolled-back")
    assert kube.get("configmaps", "settings")["data"] == {"mode": "calm"} and helm.pod_ids() == pods

    run = helm.deploy(values={"mode": "eager"}, restart_on_config_change=False).expect(0, "deployed")
    assert not run.step["verified"] and "restart_on_config_change is false" in run.text and helm.pod_ids() == pods


@using(HELM_3, HELM_4)
def test_a_release_of_the_first_deployer_is_unchanged_and_can_be_rolled_back(helm, kube, project):
    random = manifest("v1", "Secret", "generated", stringData={"key": "{{ randAlphaNum 20 }}"})
    helm.chart(config_map(mode="{{ .Values.mode }}"), deployment(envFrom=env_from()), random)
    for mode in ("calm", "eager"):
        helm.plan(values={"mode": mode})
        project.released("run", "plan.yaml").expect(0, "deployed")
    pods = helm.pod_ids()

    project.run().expect(0, "unchanged")
    assert helm.pod_ids() == pods and helm.history() == [(1, "superseded"), (2, "deployed")]

    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert helm.pod_ids() != pods and mode_of(kube) == "calm"  # some pod may have read the newer value
    helm.deploy(values={"mode": "calm"}).expect(0, "unchanged")


@using(HELM_3, HELM_4)
def test_what_the_server_rewrites_neither_hides_nor_causes_a_restart(helm, kube):
    scratch = {"volumes": [{"name": "scratch", "emptyDir": {"sizeLimit": "1024Mi"}}]}  # it comes back as 1Gi
    respelled = deployment(name="respelled", replicas=0, envFrom=env_from(), pod=scratch)
    defaulted = deployment(name="defaulted", replicas=0, envFrom=env_from(), imagePullPolicy="")
    bystander = deployment(name="other", replicas=0, envFrom=[*env_from("blank"), {"secretRef": {"name": "blank"}}])
    blanks = config_map("blank", unset=None, size="1"), manifest("v1", "Secret", "blank", data={"password": None})
    helm.chart(config_map(mode="{{ .Values.mode }}"), *blanks, respelled, defaulted, bystander)
    helm.deploy(values={"mode": "calm"}).expect(0)

    helm.deploy(values={"mode": "eager"}).expect(0, "deployed")
    assert generations(kube) == {"respelled": 2, "defaulted": 2, "other": 1}

    helm.deploy(values={"mode": "eager", "unused": "1"}).expect(0, "deployed")
    assert generations(kube) == {"respelled": 2, "defaulted": 2, "other": 1}


def test_config_of_pods_that_helm_cannot_replace_is_unproven(helm):
    replica_set = workload("ReplicaSet", envFrom=env_from())
    helm.chart(config_map(mode="{{ .Values.mode }}"), replica_set)
    helm.deploy(values={"mode": "calm"}).expect(0)

    run = helm.deploy(values={"mode": "eager"}).expect(0, "deployed")

    assert not run.step["verified"] and "ReplicaSet/web is not restarted" in run.text


def test_config_that_is_a_hook_comes_back_in_the_run_after_a_plain_helm_rollback(helm, kube, project):
    helm.chart(
        as_hook(config_map(mode="{{ .Values.mode }}"), "pre-install,pre-upgrade"), deployment(envFrom=env_from())
    )
    for mode in ("calm", "eager"):
        helm.deploy(values={"mode": mode}).expect(0)
    helm.run("rollback", "shop", 1, "--wait")
    helm.await_serving("1")
    assert mode_of(kube) == "eager"

    helm.plan(values={"mode": "calm"})
    assert "ConfigMap/settings" in helm.diff()
    project.run().expect(0, "deployed")
    assert mode_of(kube) == "calm"
    project.run().expect(0, "unchanged")
