import itertools

import pytest

pytestmark = pytest.mark.usefixtures("in_process")
BY_NAME = ("--target", "cloudify", "--name", "shop")


def forget_record(shop):
    shop.manager.tenant.secrets.clear()
    (shop.project.path / "plan.yaml").unlink()


@pytest.mark.parametrize("version", ["7.0.4", "4.2"])
def test_recover_heals_one_instance_with_no_plan_and_no_record(cloudify_shop, version):
    shop = cloudify_shop(version)
    manager = shop.manager
    shop.run().expect(0)
    forget_record(shop)
    sick = manager.instances("shop", "web")[1]
    manager.set_state(sick["id"], "configuring")
    before, writes = dict(manager.resources), len(manager.writes)

    assert f"{sick['id']} is stuck in configuring" in shop.deployer("status", *BY_NAME).expect(4).text
    assert f"would recreate {sick['id']}" in shop.deployer("recover", *BY_NAME, "--dry-run").expect(0).text
    assert "their data is lost" in shop.deployer("recover", *BY_NAME).expect(3).text
    assert len(manager.writes) == writes
    shop.deployer("recover", *BY_NAME, "--yes").expect(0, "recovered")
    shop.assert_serves("v1")
    assert {r.instance for r in before.values() if r.id not in manager.resources} == {sick["id"], sick["host_id"]}
    assert not manager.tenant.secrets


def test_recover_asks_before_it_starts_what_was_stopped_or_takes_down_a_neighbour(cloudify_shop):
    shop = cloudify_shop()
    manager = shop.manager
    shop.blueprint(more="  queue: { relationships: [{ type: cloudify.relationships.contained_in, target: vm }] }\n")
    shop.run().expect(0)
    shop.execute("stop", node_ids=["db"])
    manager.await_idle()
    before = set(manager.resources)
    assert "--allow start-stopped" in shop.deployer("recover", *BY_NAME, "--yes").expect(3).text
    shop.deployer("recover", *BY_NAME, "--allow", "start-stopped").expect(0, "recovered")
    assert manager.running("db")
    assert set(manager.resources) == before

    manager.set_state(shop.ids("web")[0], "starting")
    assert "and with it queue_" in shop.deployer("recover", *BY_NAME).expect(3).text
    assert set(manager.resources) == before


def test_recover_asks_before_it_reinstalls_what_a_node_without_a_host_contains(cloudify_shop):
    shop = cloudify_shop()
    shop.blueprint(more="  orders: { relationships: [{ type: cloudify.relationships.contained_in, target: db }] }\n")
    shop.run().expect(0)
    before = set(shop.manager.resources)
    shop.manager.set_state(shop.ids("db")[0], "starting")
    assert "and with it orders_" in shop.deployer("recover", "plan.yaml").expect(3).text
    assert set(shop.manager.resources) == before
    shop.deployer("recover", "plan.yaml", "--yes").expect(0, "recovered")
    assert len(before - set(shop.manager.resources)) == 2


def test_the_plans_recreate_cures_a_bad_instance_and_leaves_a_bad_version_to_rollback(cloudify_shop):
    shop = cloudify_shop()
    manager = shop.manager
    shop.plan(on_failure=["recreate", "rollback"])
    shop.run().expect(0)
    last = [i for i in manager.tenant.instances.values() if i["node_id"] == "web"][-1]
    manager.fail("start", instance=last["id"], times=1)
    assert "recreating cured this" in shop.run(tag="v2").expect(0, "deployed").text
    shop.assert_serves("v2")

    manager.fail("start", when={"tag": "bad"})
    shop.run(tag="bad").expect(1, "rolled-back")
    shop.assert_serves("v2")
    assert [workflow for workflow, _ in manager.workflows("shop")].count("heal") == 1


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_recovery_killed_at_each_write_is_finished_by_the_next(cloudify_shop, moment):
    shop = cloudify_shop()
    manager = shop.manager
    shop.run().expect(0)
    manager.tenant.secrets.clear()
    arguments = ("recover", "plan.yaml", "--yes")  # the plan only shortens the wait for stability
    for point in itertools.count(1):
        manager.set_state(shop.ids("web")[1], "starting")
        heals = len(manager.workflows("shop"))
        if not manager.kill_at(point, moment, lambda: shop.project.start(*arguments)):
            break
        manager.await_idle()
        rerun = shop.deployer(*arguments).expect(0)
        assert rerun.step["verified"]
        assert "locked by" not in rerun.text
        assert set(manager.tenant.secrets) <= {"deployer-lock-shop"}  # expired, if it is there
        manager.tenant.secrets.clear()
        shop.assert_serves("v1")
        assert manager.workflows("shop")[heals:] == [("heal", "terminated")]
    assert point > 3  # taking the lock, the heal, and giving the lock back


def test_a_run_killed_during_an_update_is_finished_without_a_second_one(cloudify_shop):
    shop = cloudify_shop()
    shop.run().expect(0)
    hung = shop.manager.hang("start", node="web")
    started = shop.project.start("run", "plan.yaml", "--var", "tag=v2").await_output("(starting)")
    assert shop.run(tag="v3").expect(3).step["reason"] == "locked"
    started.process.kill()
    started.finish()
    shop.deployer("unlock", *BY_NAME, "--yes").expect(0)
    shop.project.new_machine()
    resumed = shop.project.start("run", "plan.yaml", "--var", "tag=v2").await_output("(starting)")
    hung.times = 0
    resumed.finish().expect(0, "deployed")
    shop.assert_serves("v2")
    assert shop.manager.workflows("shop") == [("install", "terminated"), ("update", "terminated")]


def test_a_stop_that_failed_halfway_is_not_healthy(cloudify_shop, in_process):
    shop = cloudify_shop("7.0.4")
    shop.run().expect(0)
    shop.manager.fail("stop", node="web")
    shop.execute("stop")
    shop.manager.await_idle()
    assert not shop.manager.running("db")
    assert "--force --allow start-stopped" in shop.run().expect(4).step["cause"]
    shop.run("--force", "--allow", "start-stopped").expect(0)
    assert shop.manager.running("db")
