"""On the simulated platforms: a command step's record, and what commands with no plan show."""

import pytest

from integration.bosh import shop

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.mark.parametrize("platform", ["bosh", "cloudify"], indirect=True)
def test_a_migrations_record_is_on_the_platform_and_is_no_deployment(platform, request):
    project, kind = platform.project, request.node.callspec.params["platform"]
    platform.deploy(1, migration=True).expect(0)
    project.new_machine()
    project.run().expect(0, "unchanged")
    assert platform.migrations() == [1]
    listed = project.deployer("list", "--target", kind).expect(0).step["details"]["deployed"]
    assert [row["name"] for row in listed] == ["shop"]

    def outside_changes():
        return project.deployer("status", "--target", kind, "--name", "shop").step["details"]["outside_changes"]

    assert outside_changes() == []
    platform.deploy_by_hand(2)
    (change,) = outside_changes()
    assert change.startswith("someone has")
    project.deployer("destroy", "--target", kind, "--name", "shop", "--yes").expect(0, "destroyed")
    assert not project.deployer("list", "--target", kind).expect(0).step["details"]["deployed"]


def test_a_stop_by_hand_is_an_outside_change(project, bosh):
    shop.write_plan(project)
    project.run().expect(0)
    bosh.by_hand("POST", "/deployments/shop/instance_groups/web/1/actions/stop")
    (change,) = shop.without_plan(project, "status").expect(4).step["details"]["outside_changes"]
    assert change.endswith("(web/1) was stopped")
