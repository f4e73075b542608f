"""What an operator with no plan and no checkout can do, on every built-in target that has a store."""

import pytest

from integration.platforms.fixtures import NAMES


@pytest.mark.parametrize("platform", [name for name in NAMES if name != "command"], indirect=True)
def test_what_is_listed_can_be_rolled_back_by_its_name(platform, request):
    project, kind = platform.project, request.node.callspec.params["platform"]
    for version in (1, 2):
        platform.deploy(version).expect(0, "deployed")
    (mine,) = project.deployer("history", "plan.yaml").step["details"]["releases"][0]["steps"]
    for file in [file for file in project.path.iterdir() if file.suffix in (".yaml", ".json", ".j2", ".hcl")]:
        file.unlink()
    platform.new_machine()

    namespace = ["--namespace", mine["namespace"]] if mine["namespace"] else []
    listed = project.deployer("list", "--target", kind, *namespace).expect(0).step["details"]["deployed"]
    assert [(row["plan"], row["release"]) for row in listed if row["name"] == mine["name"]] == [("shop", 2)]
    named = ["--target", kind, "--name", mine["name"], *namespace]
    assert project.deployer("rollback", *named, "--dry-run").expect(0, "would-change").step["diff"]
    assert project.deployer("rollback", *named).expect(3).result["reason"] == "needs-consent"
    platform.assert_settled(2)
    project.deployer("rollback", *named, "--yes").expect(0, "rolled-back")
    platform.assert_settled(1)
    status = project.deployer("status", *named).expect(0)
    assert (status.result["release"], status.step["details"]["outside_changes"]) == (1, [])
