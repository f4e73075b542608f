"""What `history` and `status` say on a real cluster after a rollback, a prune, and while canaries wait."""

from integration.canaries.apps import MANUAL, Deploys, on
from integration.kubernetes.samples import config_map, deployment


def releases(project):
    return {found["number"]: found for found in project.deployer("history", "plan.yaml").step["details"]["releases"]}


def test_a_rollback_does_not_rewrite_the_revisions_of_earlier_releases(helm, project):
    for word in ("one", "two"):
        helm.deploy(config_map(word=word)).expect(0)
    before = {number: found["version"] for number, found in releases(project).items()}
    project.deployer("rollback", "plan.yaml").expect(0)

    after = {number: found["version"] for number, found in releases(project).items()}

    assert {number: after[number] for number in before} == before
    assert [f"revision {number}" in after[number] for number in (1, 2, 3)] == [True] * 3


def test_a_release_whose_revision_was_pruned_is_not_offered(helm, project):
    for word in ("one", "two", "three"):
        helm.deploy(config_map(word=word), step={"prune": {"keep": 1}}).expect(0)

    assert {number: found["restorable"] for number, found in releases(project).items()} == {1: False, 2: True, 3: True}
    project.deployer("rollback", "plan.yaml", "--to", "1").expect(3)


@on("kubernetes", "helm")
def test_status_tells_waiting_canaries_from_what_is_live(kube, project, target):
    deploys = Deploys(kube, target)
    for tag, outcome in ((1, "deployed"), (2, "awaiting-promotion")):
        deploys.run(deployment(tag), canary={"drain": "0s"}, step=MANUAL).expect(0, outcome)

    lines = project.deployer("status", "plan.yaml", json=False).expect(0).stdout.splitlines()

    said = dict(line.strip().partition(": ")[::2] for line in lines)
    assert (said["image"][-9:], said["canaries"][-9:]) == ("busybox:1", "busybox:2")
    assert "busybox:2" not in said["live"] and said["next"] == "deployer promote plan.yaml"


def test_the_live_release_can_be_put_back_after_an_edit_by_hand(helm, kube, project):
    helm.deploy(deployment(1)).expect(0)
    by_name = ("rollback", "--target", "helm", "--name", "shop", "--to", "1", "--yes")
    assert "release 1 is live" in project.deployer(*by_name).expect(3).text
    image = kube.pods()[0]["spec"]["containers"][0]["image"].replace(":1", ":3")
    kube.kubectl("set", "image", "deployment/web", f"main={image}")
    kube.kubectl("set", "env", "deployment/web", "DEBUG=1")
    kube.kubectl("rollout", "status", "deployment/web")

    project.deployer(*by_name).expect(0, "rolled-back")

    (container,) = kube.get("deployments", "web")["spec"]["template"]["spec"]["containers"]
    assert (container["image"][-2:], "DEBUG" in str(container)) == (":1", False)
    assert project.deployer("status", "plan.yaml").expect(0).step["details"]["outside_changes"] == []


def test_a_rollback_names_the_edits_in_a_step_that_it_leaves_alone(helm, kube, project):
    helm.chart(config_map("chart", level="info"))
    project.plan(
        {"name": "chart", "helm": {"chart": "chart"}}, {"name": "web", "kubernetes": {"manifests": "web.json"}}
    )
    for level in ("1", "2"):
        project.write("web.json", config_map("web", level=level))
        project.run().expect(0)
    kube.kubectl("patch", "configmap", "chart", "--patch", '{"data": {"level": "debug"}}')

    back = project.deployer("rollback", "plan.yaml", "--to", "1").expect(0)

    assert "ConfigMap/chart" in back.steps["chart"]["not_undone"][0]
    assert [kube.get("configmaps", name)["data"]["level"] for name in ("chart", "web")] == ["debug", "1"]
