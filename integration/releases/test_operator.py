"""What `status` and `history` say on a real cluster after changes by hand, and `--context`."""

import json

from integration.kubernetes.samples import CRASH, config_map, deployment


def test_status_shows_what_really_runs(kube, project):
    kube.deploy(deployment(1)).expect(0)
    kube.deploy(deployment(2, CRASH), step={"wait": {"restarts": 0, "stable_for": "0s"}}).expect(1)
    lines = project.deployer("status", "plan.yaml", json=False).expect(0).stdout.splitlines()
    assert lines[0].startswith("shop release 1: healthy")
    assert (lines[3].split()[0], lines[4].split()[0], lines[4][-2:]) == ("live:", "image:", ":1")

    image = kube.pods()[0]["spec"]["containers"][0]["image"].replace(":1", ":3")
    kube.kubectl("set", "image", "deployment/web", f"main={image}")
    kube.kubectl("rollout", "status", "deployment/web")
    step = project.deployer("status", "plan.yaml").step
    assert (step["details"]["images"], step["verified"], image in step["live"]) == ([image], False, True)
    assert step["details"]["outside_changes"]

    kube.kubectl("scale", "deployment/web", "--replicas=0")
    assert project.deployer("status", "plan.yaml").expect(4).step["details"]["outside_changes"]


def test_a_renamed_step_keeps_its_history_and_a_removed_one_is_named(kube, project):
    def run(tag, *names):
        steps = []
        for name, app in names:
            project.write(f"{app}.json", deployment(tag, name=app))
            steps.append({"name": name, "kubernetes": {"manifests": f"{app}.json"}, "wait": {"stable_for": "0s"}})
        project.plan(*steps)
        project.new_machine()
        return project.run().expect(0, "deployed")

    run(1, ("api", "api"), ("web", "web"))
    assert "no longer in the plan" not in run(2, ("api", "api"), ("front", "web")).text
    project.deployer("rollback", "plan.yaml", "--to", "1").expect(0)
    assert (kube.serving("api"), kube.serving()) == (["1"], ["1"])
    fourth = run(3, ("front", "web"))
    assert (fourth.result["release"], kube.serving("api")) == (4, ["1"])
    assert "deployer destroy --target kubernetes" in fourth.text


def test_context_chooses_the_cluster_with_a_plan_and_without(kube, project):
    config = json.loads(kube.kubeconfig.read_text())
    wanted = config["current-context"]
    config["contexts"].append(
        {"name": "elsewhere", "context": {**config["contexts"][0]["context"], "namespace": "none"}}
    )
    file = project.write("two.kubeconfig", {**config, "current-context": "elsewhere"})
    project.env["KUBECONFIG"] = str(file)
    kube.deploy(deployment()).expect(3)
    project.run("--context", wanted).expect(0, "deployed")
    project.deployer("status", "--target", "kubernetes", "--name", "deployment/web", "--context", wanted).expect(0)
    kube.plan(deployment(), context="elsewhere")
    assert "--context names" in project.run("--context", wanted).expect(2).text


def test_a_destroyed_step_is_named_no_longer_although_none_of_its_kind_is_left(helm, kube, project):
    helm.chart(config_map("new"))
    project.write("old.json", config_map("old"))
    chart = {"name": "chart", "helm": {"chart": "chart"}}
    project.plan({"name": "old", "kubernetes": {"manifests": "old.json"}}, chart)
    project.run().expect(0)
    project.plan(chart)
    assert "deployer destroy --target kubernetes" in project.run().expect(0).text

    project.deployer("destroy", "--target", "kubernetes", "--name", "shop/old", "--yes").expect(0)

    assert "no longer in the plan" not in project.deployer("status", "plan.yaml").expect(0).text


def test_a_step_of_the_first_release_that_has_left_the_plan_is_named_until_it_is_destroyed(kube, project):
    def plan(*names):
        for name in names:
            project.write(f"{name}.json", config_map(name))
        project.plan(*({"name": name, "kubernetes": {"manifests": f"{name}.json"}} for name in names))

    plan("old", "kept")
    project.released("run", "plan.yaml").expect(0)
    plan("kept", "new")
    for _ in range(2):
        assert "deployer destroy --target kubernetes --name shop/old" in project.run().expect(0).text

    project.deployer("destroy", "--target", "kubernetes", "--name", "shop/old", "--yes").expect(0)

    assert "no longer in the plan" not in project.run().expect(0).text
