"""Sharing objects with kubectl, autoscalers and other managers; Jobs; custom resources."""

import json

from integration.kubernetes.relay import relay
from integration.kubernetes.samples import CRASH, config_map, deployment, job, manifest, service, template
from testkit.waiting import eventually


def test_a_takeover_from_kubectl_drops_what_the_manifest_drops(kube):
    kube.apply(deployment(replicas=0, env=[{"name": "OLD", "value": "1"}]), config_map(kept="1", dropped="2"))
    kube.kubectl("create", "configmap", "made", "--from-literal=theirs=1")
    other_probe = deployment(replicas=0, readinessProbe={"exec": {"command": ["true"]}})

    run = kube.deploy(other_probe, config_map(kept="1"), config_map("made", ours="2")).expect(0, "deployed")

    container = kube.get("deployments", "web")["spec"]["template"]["spec"]["containers"][0]
    assert "env" not in container and "httpGet" not in container["readinessProbe"]
    assert kube.get("configmaps", "settings")["data"] == {"kept": "1"}
    assert "-   data.dropped: ***" in run.step["diff"]  # it may have been a secret
    assert kube.get("configmaps", "made")["data"] == {"theirs": "1", "ours": "2"}


def test_a_strategy_is_switched_and_switched_back(kube, project):
    kube.deploy(deployment(replicas=0)).expect(0)
    kube.deploy(deployment(replicas=0, spec={"strategy": {"type": "Recreate"}})).expect(0, "deployed")
    assert kube.get("deployments", "web")["spec"]["strategy"] == {"type": "Recreate"}
    project.deployer("rollback", "plan.yaml").expect(0)
    assert kube.get("deployments", "web")["spec"]["strategy"]["type"] == "RollingUpdate"


def test_a_bare_pod_is_judged_by_its_new_image(kube):
    def pod(**container):
        own = template(**container)
        return {**manifest("v1", "Pod", "web", spec=own["spec"]), "metadata": {"name": "web", **own["metadata"]}}

    kube.deploy(pod()).expect(0, "deployed")
    kube.deploy(pod()).expect(0, "unchanged")
    assert kube.deploy(pod(image="Web::2")).expect(1, "rolled-back").step["reason"] == "image"
    assert kube.serving() == ["1"]


def test_what_the_plan_has_no_record_of_is_destroyed_only_with_consent(kube, project):
    kube.apply(config_map())
    kube.plan(config_map())
    assert project.deployer("destroy", "plan.yaml", "--yes").expect(3).result["reason"] == "not-owned"
    project.deployer("destroy", "plan.yaml", "--yes", "--allow", "not-owned").expect(0)
    assert kube.get("configmaps", "settings") is None


def test_an_autoscalers_count_survives_a_deploy_and_a_rollback(kube):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 3}
    kube.deploy(deployment(1)).expect(0)
    kube.apply(manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec))
    eventually(lambda: kube.serving() == ["1", "1"], 120)

    kube.deploy(deployment(1)).expect(0, "unchanged")
    kube.deploy(deployment(2, CRASH)).expect(1, "rolled-back")

    assert kube.serving() == ["1", "1"]
    events = [event["message"] for event in kube.list("events") if event["reason"] == "ScalingReplicaSet"]
    assert not [message for message in events if "from 2 to 1" in message]


def test_an_autoscaler_that_acts_between_the_look_and_the_apply_is_no_conflict(kube):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    scaler = manifest(
        "autoscaling/v2", "HorizontalPodAutoscaler", "web", spec={"scaleTargetRef": target, "maxReplicas": 3}
    )
    kube.deploy(deployment(1, replicas=0), scaler).expect(0)

    def scale_first(method, path):
        if method == "PATCH" and "/deployments/" in path and "dryRun" not in path:
            kube.api("PATCH", kube.path("deployments", "web") + "/scale?fieldManager=scaler", {"spec": {"replicas": 1}})

    with relay(kube, scale_first):
        kube.deploy(deployment(2, replicas=0), scaler).expect(0, "deployed")
    assert kube.serving() == ["2"]


def test_every_objection_is_explained_at_once_and_nothing_is_touched(kube):
    kube.deploy(deployment(replicas=0), config_map(colour="blue")).expect(0)
    kube.apply(config_map(colour="red"), flags=["--server-side", "--field-manager=painter", "--force-conflicts"])
    moved = deployment(replicas=0, name="other")
    moved["metadata"]["name"] = "web"
    misspelt = {**service(), "spec": {"prots": []}}
    elsewhere = config_map("elsewhere")
    elsewhere["metadata"]["namespace"] = "default"
    objects = [moved, config_map(colour="green"), config_map("new")]

    unknown = manifest("example.com/v1", "Gadget", "one")
    cause = (
        kube.deploy(*objects, misspelt, unknown, elsewhere, namespace=kube.name).expect(3, "refused").result["cause"]
    )

    for words in (
        "immutable spec.selector",
        "`painter` has set data.colour",
        "prots",
        "no kind Gadget",
        "namespace default",
    ):
        assert words in cause
    assert kube.get("configmaps", "new") is None

    kube.deploy(*objects, args=["--allow", "immutable-field", "--allow", "field-conflict"]).expect(0, "deployed")
    assert kube.get("deployments", "web")["spec"]["selector"] == {"matchLabels": {"app": "other"}}
    assert kube.get("configmaps", "settings")["data"] == {"colour": "green"}

    kube.project.plan({"kubernetes": {"manifests": ["app.json"]}}, name="rival")
    assert "belongs to the plan `shop`" in kube.project.run().expect(3, "refused").text


def test_a_service_is_not_pointed_away_from_all_its_pods(kube):
    def web(tier="front", port="http"):
        made = deployment(ports=[{"name": port, "containerPort": 8080}])
        made["spec"]["template"]["metadata"]["labels"]["tier"] = tier
        return made

    def front(tier="front", port="http"):
        return {**service(), "spec": {"selector": {"tier": tier}, "ports": [{"port": 80, "targetPort": port}]}}

    kube.deploy(web(), front()).expect(0)
    for objects, words in [
        ((web(), front(tier="fornt")), "would match none"),
        ((web(tier="fornt"), front()), "lack the labels tier=front"),
        ((web(port="www"), front()), "sends to the port http"),
        ((web(), front(port="www")), "would send to the port www"),
    ]:
        refusal = kube.deploy(*objects).expect(3).result
        assert refusal["reason"] == "selects-nothing" and words in refusal["cause"]
    kube.deploy(web("edge", "www"), front("edge", "www"), args=["--dry-run"]).expect(0)


def test_a_job_runs_once_for_each_input_even_after_the_cluster_forgot_it(kube):
    def runs():
        return len({e["involvedObject"]["uid"] for e in kube.list("events") if e["involvedObject"]["kind"] == "Job"})

    fleeting = job("echo one", spec={"ttlSecondsAfterFinished": 0})
    kube.deploy(fleeting).expect(0, "deployed")
    eventually(lambda: kube.get("jobs", "migrate") is None)
    kube.deploy(fleeting).expect(0, "unchanged")
    kube.deploy(fleeting, config_map()).expect(0, "deployed")
    assert runs() == 1

    kube.deploy(job("echo two")).expect(0, "deployed")
    # Started, and running for a while, is not done.
    run = kube.deploy(job("sleep 4; exit 1")).expect(1)
    assert run.step["reason"] == "job-failed" and run.step["not_undone"] == ["whatever Job/migrate did"]
    assert runs() == 3  # the rollback did not run the old one again

    kube.deploy(job("sleep 4; exit 1")).expect(1)
    assert runs() == 4


def test_a_killed_run_waits_for_its_job_and_does_not_start_it_twice(kube, project):
    kube.plan(job("until test -e /tmp/go; do sleep 0.2; done"), step={"when": "always"})
    killed = project.start("run", "plan.yaml").await_output("Job/migrate: running")
    killed.process.kill()
    killed.process.wait()
    pods = kube.names("pods")
    project.new_machine()

    resumed = project.start("run", "plan.yaml").await_output("Job/migrate: running")
    kube.kubectl("exec", *pods, "--", "sh", "-c", "(sleep 1; touch /tmp/go) >/dev/null 2>&1 &")

    resumed.finish().expect(0, "deployed")
    assert kube.names("pods") == pods


def test_custom_resources_come_with_their_definition_and_are_judged_by_status(kube, project):
    group = f"{kube.name}.example.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": "Pond", "plural": "ponds"}, "versions": [version]}
    definition = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"ponds.{group}", spec=spec)
    kube.delete_afterwards(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/ponds.{group}")
    path = kube.path(f"{group}/v1/ponds", "main")

    def report(**status):
        kube.api("PATCH", f"{path}/status", {"status": status})

    def start(depth, **settings):
        kube.plan(manifest(f"{group}/v1", "Pond", "main", spec={"depth": depth}), definition, **settings)
        return project.start("run", "plan.yaml")

    rule = {"kind": "Pond", "ready": {"field": "status.phase", "equals": "Full"}}
    running = start(1, health=[rule]).await_output("status.phase is not set")
    report(phase="Full", observedGeneration=1, conditions=[{"type": "Ready", "status": "True"}])
    running.finish().expect(0, "deployed")

    # Ready=True is still there, but is about the generation before.
    running = start(2).await_output("has not seen this version yet")
    report(observedGeneration=2, conditions=[{"type": "Stalled", "status": "True", "message": "too deep"}])
    eventually(lambda: kube.api("GET", path)["spec"] == {"depth": 1})
    report(observedGeneration=3, conditions=[{"type": "Ready", "status": "True"}])
    assert "too deep" in running.finish().expect(1, "rolled-back").step["cause"]


def test_a_misspelt_field_of_a_custom_resource_is_never_dropped(kube):
    group = f"{kube.name}.example.com"
    fields = {"spec": {"type": "object", "properties": {"depth": {"type": "integer"}}}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": fields}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": "Pond", "plural": "ponds"}, "versions": [version]}
    definition = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"ponds.{group}", spec=spec)
    kube.delete_afterwards(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/ponds.{group}")
    in_spec = manifest(f"{group}/v1", "Pond", "main", spec={"dpeth": 1})
    in_metadata = manifest(f"{group}/v1", "Pond", "other", spec={"depth": 1})
    in_metadata["metadata"]["lables"] = {"kept": "yes"}

    # Beside its new definition it cannot be dry-run, so the apply itself has to refuse it.
    assert "dpeth" in kube.deploy(definition, in_spec).expect(1).step["cause"]
    cause = kube.deploy(definition, in_spec, in_metadata).expect(3, "refused").result["cause"]

    assert "dpeth" in cause and "lables" in cause
    assert kube.list(f"{group}/v1/ponds") == []


def test_kustomize(kube, project):
    generator = {"name": "settings", "literals": ["colour=blue"]}
    project.write("overlay/kustomization.yaml", json.dumps({"namePrefix": "eu-", "configMapGenerator": [generator]}))
    project.plan({"kubernetes": {"kustomize": "overlay"}})
    project.run().expect(0, "deployed")
    assert [name for name in kube.names("configmaps") if name.startswith("eu-settings-")]
