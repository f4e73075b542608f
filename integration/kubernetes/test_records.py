"""A step's record: found with no plan, compared with the cluster, and kept through a rename."""

import json

from integration.kubernetes.namespace import as_list
from integration.kubernetes.node import IMAGE
from integration.kubernetes.samples import config_map, deployment, manifest, service


def image(kube, name="web"):
    return kube.get("deployments", name)["spec"]["template"]["spec"]["containers"][0]["image"]


def test_an_operator_with_no_plan_lists_rolls_back_and_destroys(kube, project):
    for tag in (1, 2, 3):
        extra = [service()] if tag == 3 else []
        kube.deploy(deployment(tag, replicas=0), config_map(tag=str(tag)), *extra).expect(0)
    (project.path / "plan.yaml").unlink()
    project.new_machine()

    def operate(command, name, *args):
        return project.deployer(command, "--target", "kubernetes", "--name", name, *args)

    assert "shop/kubernetes" in project.deployer("list", "--target", "kubernetes", "--namespace", kube.name).text
    diff = operate("rollback", "shop/kubernetes", "--dry-run").expect(0).step["diff"]
    assert "- Service/web" in diff and "~   data.tag: 3 -> 2" in diff and image(kube) == f"{IMAGE}:3"

    operate("rollback", "shop", "--yes").expect(0)
    assert image(kube) == f"{IMAGE}:2" and kube.get("services", "web") is None
    operate("rollback", "deployment/web", "--to", "1", "--yes").expect(0)
    assert image(kube) == f"{IMAGE}:1" and kube.get("configmaps", "settings")["data"] == {"tag": "1"}

    operate("destroy", "shop", "--yes").expect(0)
    assert kube.get("deployments", "web") is None


def test_status_names_what_changed_outside_but_not_an_autoscalers_count(kube, project):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "auto"}
    spec = {"scaleTargetRef": target, "maxReplicas": 3}
    scaler = manifest("autoscaling/v2", "HorizontalPodAutoscaler", "auto", spec=spec)
    idle = [
        deployment(replicas=0, name=name, resources={"limits": {"cpu": "1000m"}}) for name in ("web", "more", "auto")
    ]
    kube.deploy(*idle, scaler, config_map(colour="blue"), service()).expect(0)

    def changes():
        return project.deployer("status", "plan.yaml").step["details"]["outside_changes"]

    kube.kubectl("scale", "deployment/auto", "--replicas=1")
    assert changes() == []
    kube.kubectl("set", "image", "deployment/web", f"main={IMAGE}:2")
    kube.kubectl("set", "env", "deployment/web", "DEBUG=1")
    kube.kubectl("scale", "deployment/more", "--replicas=1")
    kube.kubectl("patch", "configmap", "settings", "-p", '{"data": {"colour": "red"}}')
    kube.kubectl("delete", "service", "web")
    assert sorted(changes()) == [
        "ConfigMap/settings: data.colour was changed",
        "Deployment/more: spec.replicas is 1, not 0",
        "Deployment/web: spec.template.spec.containers[main].env[DEBUG] was added",
        f"Deployment/web: spec.template.spec.containers[main].image is {IMAGE}:2, not {IMAGE}:1",
        "Service/web was deleted",
    ]


def test_a_renamed_step_keeps_its_objects_and_its_past(kube, project):
    kube.deploy(deployment(1, replicas=0), step={"name": "before"}).expect(0)
    kube.deploy(deployment(1, replicas=0), step={"name": "after"}).expect(0, "unchanged")
    kube.deploy(deployment(2, replicas=0), step={"name": "after"}).expect(0, "deployed")
    project.deployer("rollback", "--target", "kubernetes", "--name", "shop/after", "--yes").expect(0)
    assert image(kube) == f"{IMAGE}:1"


def test_a_plan_of_the_same_name_from_elsewhere_prunes_nothing(kube, project):
    kube.deploy(deployment(replicas=0), config_map()).expect(0)
    project.write("other/app.json", as_list([deployment(replicas=0, name="blog"), config_map()]))
    project.plan({"kubernetes": {"manifests": ["app.json"]}}, file="other/plan.yaml")
    assert project.deployer("run", "other/plan.yaml").expect(3).result["reason"] == "other-plan"
    assert kube.names("deployments") == ["web"]


def test_a_diff_promises_only_the_prunes_that_a_run_does(kube, project):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    kept = [config_map(), manifest("v1", "PersistentVolumeClaim", "data", spec=claim)]
    rule = [{"kind": "PersistentVolumeClaim"}]
    kube.deploy(deployment(replicas=0), service(), *kept, health=rule).expect(0)
    kube.plan(deployment(replicas=0))
    promised = project.deployer("diff", "plan.yaml").expect(0).step
    assert not [line for line in promised["diff"] if line.startswith("-") and "Service" not in line]
    assert promised["details"]["would_prune"] == project.run().expect(0).step["pruned"] == ["Service/web"]


def test_images_reach_an_overlay_that_is_not_edited(kube, project):
    app = deployment(replicas=0, image="app")
    project.write("base/app.json", app)
    project.write("base/kustomization.yaml", json.dumps({"resources": ["app.json"]}))
    overlay = json.dumps({"resources": ["../base"], "images": [{"name": "app", "newName": IMAGE, "newTag": "1"}]})
    file = project.write("overlay/kustomization.yaml", overlay)

    def run(images):
        project.plan({"kubernetes": {"kustomize": "overlay", "images": images}}, vars={"tag": "0"})
        return project.run(tag="1.10")

    run({"app": "{{ tag }}"}).expect(0, "deployed")
    assert image(kube) == f"{IMAGE}:1.10" and file.read_text() == overlay
    run([{"name": IMAGE, "newTag": "{{ tag }}"}]).expect(0, "unchanged")
    assert "`images` names ap, which nothing" in run({"ap": "{{ tag }}"}).expect(2).text


def test_a_step_is_known_after_a_rename_with_no_variables_given_and_a_destroyed_one_is_no_longer_named(kube, project):
    def plan(*names, **keys):
        steps = [{"name": name, "kubernetes": {"manifests": file}} for name, file in names]
        project.plan(*steps, vars={"tag": None}, **keys)

    project.write("web.json.j2", json.dumps(config_map(tag="{{ tag }}")))
    project.write("old.json", config_map("old"))
    plan(("before", "web.json.j2"), ("old", "old.json"))
    project.run("--var", "tag=1").expect(0)
    for keys in ({"secrets": {"password": {"env": "NOT_SET"}}}, {}):
        plan(("after", "web.json.j2"), **keys)
        told = project.deployer("status", "plan.yaml").expect(0).text
        assert ("--name shop/old" in told, "--name shop/before" in told) == (True, False)
    project.deployer("destroy", "--target", "kubernetes", "--name", "shop/old", "--yes").expect(0, "destroyed")
    assert "no longer in the plan" not in project.deployer("status", "plan.yaml").expect(0).text


def test_a_deleted_object_still_names_the_step_that_deployed_it(kube, project):
    for tag in (1, 2):
        kube.deploy(deployment(tag, replicas=0), config_map()).expect(0)
    kube.kubectl("delete", "deployment/web")
    named = ("--target", "kubernetes", "--name", "deployment/web")

    assert "Deployment/web was deleted" in project.deployer("status", *named).expect(4).text
    project.deployer("rollback", *named, "--yes").expect(0, "rolled-back")
    assert image(kube) == f"{IMAGE}:1"
