"""What is refused or waited for before the first change, and what only looks as if it should be."""

import json

import pytest

from integration.helm.releases import as_hook
from integration.kubernetes.relay import relay
from integration.kubernetes.samples import config_map, deployment, job, manifest, service, workload
from integration.rights.accounts import kubernetes_account
from testkit.waiting import eventually

HUGE = {"requests": {"memory": "900Gi"}}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
MOUNT = {"name": "data", "mountPath": "/data"}
PATIENT = {"wait": {"stable_for": "0s", "blocked_for": "5m"}}


@pytest.fixture(params=["kube", "helm"])
def target(request):
    return request.getfixturevalue(request.param)


def reads(source, name, key="url", **keys):
    return [{"name": "URL", "valueFrom": {source: {"name": name, "key": key, **keys}}}]


def set_quota(kube, **hard):
    kube.apply(manifest("v1", "ResourceQuota", "small", spec={"hard": hard}))
    eventually(lambda: kube.get("resourcequotas", "small")["status"].get("hard") == hard)


def test_what_is_sure_to_fail_is_refused_and_nothing_is_touched(target, kube, project):
    kubernetes_account(kube, "deploy", "prediction")
    reader = {"env": reads("configMapKeyRef", "settings")}
    target.deploy(deployment(**reader), config_map(url="a")).expect(0)
    limits = [{"type": "Container", "max": {"cpu": "1"}, "defaultRequest": {"cpu": "1m"}}]
    kube.apply(manifest("v1", "LimitRange", "sizes", spec={"limits": limits}))
    kube.kubectl("label", "namespace", kube.name, "pod-security.kubernetes.io/enforce=baseline")
    claims = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}]}
    target.plan(
        deployment(2, **reader),
        config_map(uri="a"),
        workload("StatefulSet", name="large", spec=claims, resources=HUGE, volumeMounts=[MOUNT]),
        deployment(name="picky", pod={"nodeSelector": {"disk": "tape"}}),
        deployment(name="greedy", resources={"limits": {"cpu": "2"}}),
        as_hook(job(name="root", securityContext={"capabilities": {"add": ["SYS_ADMIN"]}})),
    )
    eventually(lambda: "PodSecurity" in project.deployer("diff", "plan.yaml").expect(3).text)

    refusal = project.run().expect(3, "refused").result

    assert refusal["reason"] == "would-fail"
    for words in (
        "Deployment/web cannot start its pods: couldn't find key url in ConfigMap/settings",
        "StatefulSet/large fits on no node, and nothing adds nodes: Insufficient memory: a pod requests 900Gi",
        "node affinity/selector: disk=tape",
        "Deployment/greedy would be refused pods: maximum cpu usage per Container is 1, but limit is 2",
        "Job/root would be refused pods: violates PodSecurity",
    ):
        assert words in refusal["cause"]
    assert kube.names("deployments") == ["web"] and kube.get("deployments", "web")["metadata"]["generation"] == 1
    assert kube.get("configmaps", "settings")["data"] == {"url": "a"} and len(kube.list("pods")) == 1


def test_what_may_arrive_is_waited_for_before_the_first_change(target, kube, project):
    kubernetes_account(kube, "deploy")
    needy = deployment(env=reads("secretKeyRef", "db"), pod={"serviceAccountName": "robot"})
    refusal = target.deploy(needy, step={"wait": {"blocked_for": "0s"}}).expect(3, "refused").result
    assert 'Secret "db" not found' in refusal["cause"] and 'ServiceAccount "robot" not found' in refusal["cause"]

    target.plan(needy, step=PATIENT)
    running = project.start("run", "plan.yaml").await_output("not found in the namespace")
    kube.apply(manifest("v1", "ServiceAccount", "robot"), manifest("v1", "Secret", "db", stringData={"uri": "a"}))
    running.await_output("couldn't find key url")
    assert kube.names("deployments") == []
    kube.apply(manifest("v1", "Secret", "db", stringData={"url": "a"}))
    running.finish().expect(0, "deployed")


def test_what_only_looks_doomed_is_deployed(target, kube, project):
    """The test is the operator: it makes the Secret only once it sees the Service that asks for it."""
    asking = service()
    asking["metadata"]["annotations"] = {"service.beta.openshift.io/serving-cert-secret-name": "web-tls"}
    optional = {"env": reads("secretKeyRef", "web-tls"), "envFrom": [{"secretRef": {"name": "no", "optional": True}}]}
    pod = {"imagePullSecrets": [{"name": "absent"}], "serviceAccountName": "own"}
    target.plan(
        asking,
        manifest("v1", "ServiceAccount", "own"),
        deployment(pod=pod, resources={"requests": {"memory": "1Mi"}, "limits": {"memory": "900Gi"}}, **optional),
        deployment(name="idle", replicas=0, resources=HUGE),
        workload("DaemonSet", name="agent", resources=HUGE, pod={"nodeSelector": {"disk": "tape"}}),
        step=PATIENT,
    )
    running = project.start("run", "plan.yaml")
    eventually(lambda: kube.get("services", "web"), 120)
    kube.apply(manifest("v1", "Secret", "web-tls", stringData={"url": "a"}))
    running.finish().expect(0, "deployed")


def test_a_quota_refuses_a_rollout_unless_the_step_makes_room(target, kube):
    target.deploy(deployment(), deployment(name="api")).expect(0)
    set_quota(kube, pods="2")

    refusal = target.deploy(deployment(2), deployment(name="api")).expect(3, "refused").result
    assert "the quota small limits pods to 2" in refusal["cause"] and "no room to surge" in refusal["cause"]
    in_place = deployment(2, spec={"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}})
    assert "canary pod" in target.deploy(in_place, deployment(name="api"), canary={}).expect(3).result["cause"]

    target.deploy(deployment(2), deployment(name="api", replicas=0), step=PATIENT).expect(0, "deployed")


def test_no_alarm_where_nodes_may_be_added_or_cannot_be_seen(kube, project):
    """The relay shows the node as a cloud's, since the cluster is shared."""
    nodes = kube.api("GET", "/api/v1/nodes")
    nodes["items"][0]["spec"]["providerID"] = "gce://project/zone/node"
    kube.plan(deployment(resources=HUGE))
    project.deployer("diff", "plan.yaml").expect(3)

    for status, body in ((200, nodes), (403, {"message": "nodes is forbidden"})):

        def answer(headers, sent, status=status, body=body):
            return status, json.dumps(body).encode()

        with relay(kube, lambda method, path, answer=answer: answer if "/nodes" in path else None):
            assert not project.deployer("diff", "plan.yaml").expect(0, "would-change").step["warnings"]


def test_what_an_earlier_step_brings_counts_as_there(kube, project):
    project.write("secret.json", manifest("v1", "Secret", "db", stringData={"url": "a"}))
    project.write("app.json", deployment(env=reads("secretKeyRef", "db")))
    project.plan(*({"name": n, "kubernetes": {"manifests": [f"{n}.json"]}, **PATIENT} for n in ("secret", "app")))
    assert "waiting up to" not in project.run().expect(0, "deployed").text
