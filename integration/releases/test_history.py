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
