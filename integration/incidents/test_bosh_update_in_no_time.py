"""`bosh deploy --fix --recreate` updated an instance in 00:00:00 and succeeded, but its VM had no jobs."""

import pytest

from integration.bosh import shop


@pytest.fixture
def vms(bosh):
    """The VMs after the false success. An operator has ignored the database for reasons of their own."""
    bosh.deploy(shop.manifest("1"))
    bosh["shop"]["db/0"].ignore = True
    assert shop.hollow_out(bosh).state == "done"
    row = bosh["shop"]["web/1"].full_row()
    assert (row["job_state"], row["processes"]) == ("running", [])
    return bosh["shop"].vms


def assert_cured(bosh, vms, version=1):
    assert shop.is_serving(bosh, version)
    assert {name for name, vm in bosh["shop"].vms.items() if vm != vms[name]} == {"web/1"}
    assert bosh["shop"].ignored == {"db/0"}
    assert not bosh.sent(f"PUT /deployments/shop/instance_groups/db/{bosh['shop']['db/0'].id}")


def test_bosh_false_success_is_caught(project, bosh, vms):
    shop.write_plan(project)
    unchanged = project.run().expect(4, "needs-attention")
    assert unchanged.step["reason"] == "stopped" and "its VM has no jobs" in unchanged.step["cause"]
    assert "recover" in unchanged.result["next"]
    assert project.run(version=2).expect(3, "refused").result["reason"] == "start-stopped"
    assert project.run("--allow", "start-stopped", version=2).expect(1, "rolled-back").step["reason"] == "stopped"

    shop.write_plan(project, on_failure=["recreate"])
    assert "--allow start-stopped" in project.run().expect(4).text
    assert bosh["shop"].vms == vms


@pytest.mark.parametrize("version", [1, 2])
def test_bosh_plan_cures_it_unattended(project, bosh, vms, version):
    shop.write_plan(project, on_failure=["recreate"], allow=["start-stopped"])
    ignored_meanwhile = []
    bosh.after_write = lambda sent: sent.path.endswith("/recreate") and ignored_meanwhile.append(bosh["shop"].ignored)
    assert project.run(version=version).expect(0, "deployed").step["verified"]
    assert ignored_meanwhile == [{"db/0", "web/0", "web/2", "smoke-tests/0"}]
    assert bosh.sent("POST /deployments/shop/instance_groups")[0].query == {"ignore_unresponsive_agent": "true"}
    assert_cured(bosh, vms, version)
    project.run(version=version).expect(0, "unchanged")


def test_bosh_recover_cures_it_with_no_plan(project, bosh, vms):
    assert "recover" in shop.without_plan(project, "status").expect(4).result["next"]
    assert "would recreate web/" in shop.without_plan(project, "recover", "--dry-run").expect(0).text
    assert shop.without_plan(project, "recover", "--yes").expect(3).result["reason"] == "start-stopped"
    assert not bosh.writes
    shop.without_plan(project, "recover", "--allow", "start-stopped").expect(0, "recovered")
    assert_cured(bosh, vms)
