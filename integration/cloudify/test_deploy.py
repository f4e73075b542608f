import json

import pytest

from integration.cloudify.simulator.server import PASSWORD
from integration.cloudify.simulator.state import ApiError
from testkit.harness import ROOT
from testkit.waiting import eventually

pytestmark = pytest.mark.usefixtures("in_process")
CACHE = "  cache: { type: cloudify.nodes.Root }\n"


@pytest.mark.parametrize(("version", "like"), [("7.0.4", None), ("20.03.03", "5.0.5")])
def test_deploy_update_fail_roll_back_and_destroy(cloudify_shop, version, like):
    shop = cloudify_shop(version, like=like)
    manager = shop.manager
    manager.largest_page = 2
    first = shop.run().expect(0, "deployed")
    shop.assert_serves("v1")
    assert first.step["verified"]
    assert "Task succeeded 'start'" in first.text
    assert PASSWORD not in first.text

    writes = len(shop.changes())
    shop.run().expect(0, "unchanged")
    assert len(shop.changes()) == writes

    database = manager.instances("shop", "db")[0]["runtime_properties"]["resource_id"]
    shop.blueprint("second")
    shop.run(tag=2).expect(0, "deployed")
    shop.assert_serves("2")

    manager.fail("start", when={"tag": "bad"})
    shop.blueprint("third", CACHE)
    failed = shop.run(tag="bad").expect(1, "rolled-back")
    shop.assert_serves("2")
    assert failed.step["reason"] == "update-failed"
    assert "(starting)" in failed.step["cause"]
    assert "the provider refused it" in json.dumps(failed.step["evidence"])
    assert not shop.ids("cache")

    shop.project.new_machine()
    shop.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    shop.assert_serves("v1")
    assert database in manager.resources

    shop.destroy().expect(0, "destroyed")
    tenant = manager.tenant
    assert not (tenant.deployments or tenant.blueprints or tenant.secrets or manager.resources)


def test_an_old_manager_has_its_events_in_order_and_is_refused_an_update(cloudify_shop):
    shop = cloudify_shop("4.2")
    shown = [event["message"] for event in shop.run().expect(0, "deployed").events if event["event"] == "log"]
    assert [line.partition("] ")[2] or line for line in shown] == [e["message"] for e in shop.manager.tenant.events]
    writes = len(shop.changes())
    assert shop.run(tag="v2").expect(3, "refused").step["reason"] == "manager-too-old"
    assert len(shop.changes()) == writes


def test_a_failed_first_install_is_stopped_with_its_data_and_a_fixed_one_finishes(cloudify_shop):
    shop = cloudify_shop()
    shop.manager.fail("start", when={"tag": "bad"})
    assert shop.run(tag="bad").expect(1, "failed").step["reason"] == "install-failed"
    (database,) = [resource for resource in shop.manager.resources.values() if resource.node == "db"]
    assert not database.running
    shop.deployer("status", "plan.yaml").expect(4)

    shop.run(tag="v2").expect(0, "deployed")
    shop.assert_serves("v2")
    assert database.running


def test_a_repeated_update_does_the_work_that_the_failed_one_left(cloudify_shop):
    shop = cloudify_shop()
    shop.plan(on_failure=[])
    shop.run().expect(0)
    shop.manager.fail("update", times=1)
    shop.run(tag="v2").expect(4)
    # The books show the new version with every instance started, while the old one runs.
    assert shop.manager.tenant.deployments["shop"]["inputs"]["tag"] == "v2"
    shop.assert_serves("v1")
    assert shop.deployer("status", "plan.yaml").expect(4).step["reason"] == "update-failed"
    shop.run(tag="v2").expect(0, "deployed")
    shop.assert_serves("v2")


def test_an_update_that_fails_before_it_stores_anything_does_not_hide_the_failure_before_it(cloudify_shop):
    shop = cloudify_shop()
    shop.run().expect(0)

    def fail_every_later_update(request):
        if request.path.endswith("initiate") and not halfway.times:
            early.times = None

    halfway, early = shop.manager.fail("update", times=1), shop.manager.fail("prepare_update", times=0)
    shop.manager.before = fail_every_later_update
    assert "going back failed" in shop.run(tag="v2").expect(4).step["cause"]
    assert shop.deployer("status", "plan.yaml").expect(4).step["reason"] == "update-failed"
    shop.manager.before, early.times = None, 0
    shop.run(tag="v2").expect(0, "deployed")
    shop.assert_serves("v2")


def test_a_failed_update_by_someone_else_is_not_taken_for_the_version_that_it_stored(cloudify_shop):
    shop = cloudify_shop()
    shop.run().expect(0)
    shop.run(tag="v2").expect(0)
    shop.manager.fail("update", times=1)
    shop.api("POST", "deployment-updates/shop/update/initiate", json={"inputs": {"tag": "v1"}})
    shop.manager.await_idle()
    assert shop.run(tag="v1").expect(3).step["reason"] == "failed-update"
    shop.assert_serves("v2")
    run = shop.run(tag="v3").expect(0, "deployed")
    assert "was not this plan's" in run.text and not run.step["verified"]
    shop.assert_serves("v3")


def test_a_newer_community_build_and_a_changed_script_that_reaches_no_instance(cloudify_shop):
    shop = cloudify_shop("23.03.01", like="7.0.4")

    def deploy(tag, *edited):
        for name in edited:
            shop.project.write(f"shop/{name}", f"echo {tag}")
        return shop.run(tag=tag).expect(0, "deployed")

    shop.blueprint(db=["start", "delete"], web=["start"])
    deploy("v1", "db/start.sh", "db/delete.sh", "web/start.sh")
    assert deploy("v2", "web/start.sh", "db/delete.sh", "README").step["verified"]
    run = deploy("v3", "db/start.sh")
    assert "a changed script has not run on db: db/start.sh" in run.text and not run.step["verified"]
    shop.manager.denied = {"blueprint_download"}
    assert not deploy("v4", "README").step["verified"]


def test_neither_broken_events_nor_maintenance_decides_a_deploy(cloudify_shop):
    shop = cloudify_shop()
    manager, refusals = shop.manager, iter([True, True])
    slow = manager.hang("start", node="web")

    def meddle(request):
        waiting = "starting" in [instance["state"] for instance in manager.instances("shop", "web")]
        manager.maintenance = waiting and next(refusals, False)
        if request.path == "events" and manager.work:
            slow.times = 0 if waiting and not manager.maintenance else slow.times
            raise ApiError(500, "internal_server_error", "statement timeout")

    manager.before = meddle
    assert "Task succeeded 'start'" in shop.run().expect(0, "deployed").text
    assert next(refusals, None) is None


def test_an_operation_that_outlives_a_force_cancel_is_named(cloudify_shop):
    shop = cloudify_shop("4.2")  # it has no kill
    shop.plan(wait={"timeout": "2s", "blocked_for": "1s"})
    hung = shop.manager.hang("create", node="db")
    assert "may still be running" in shop.run().expect(1, "failed").text
    hung.times = 0
    shop.manager.await_idle()
    assert "db" in [resource.node for resource in shop.manager.resources.values()]


@pytest.mark.parametrize("version", ["7.0.4", "5.0.5"])
def test_what_the_manager_rejects_is_explained_and_can_be_mended(cloudify_shop, version):
    shop = cloudify_shop(version)
    shop.blueprint(more="  lost: { relationships: [{ type: x, target: nowhere }] }\n")
    assert "undefined target nowhere" in shop.run().expect(2).text
    shop.blueprint()
    shop.manager.fail("create_environment", times=1)
    assert shop.run().expect(1, "failed").step["reason"] == "creation-failed"
    shop.run().expect(0, "deployed")
    shop.plan(inputs={"workers": "many"})
    assert "inputs.workers" in shop.run().expect(1, "rolled-back").step["cause"]
    shop.assert_serves("v1")


def test_secret_inputs_stay_hidden_and_come_back_with_a_rollback(cloudify_shop):
    shop = cloudify_shop()
    keys = {"secrets": {"word": {"env": "WORD"}}}
    shop.plan(inputs={"db_password": "{{ word }}", "workers": 8}, keys=keys)
    runs = [shop.run(env={"WORD": "first-secret"}).expect(0)]
    shop.plan(inputs={"db_password": "{{ word }}"}, keys=keys, allow=["delete-data"])
    runs.append(shop.run(env={"WORD": "second-secret"}).expect(0))
    assert [web["workers"] for web in shop.manager.running("web")] == [2, 2]  # the default again
    runs.append(shop.deployer("rollback", "plan.yaml", "--allow", "retired-secret").expect(0))
    assert shop.manager.running("db") == [{"password": "first-secret"}]
    assert [web["workers"] for web in shop.manager.running("web")] == [8, 8]
    record = shop.manager.tenant.secrets["deployer-record-shop"]["value"]
    assert not [
        text for text in (record, *(run.text for run in runs)) if "first-secret" in text or "second-secret" in text
    ]


def test_prune_takes_only_its_own_blueprints_that_nothing_needs(cloudify_shop):
    shop = cloudify_shop()
    shop.plan(prune={"keep": 1})
    blueprints, uploaded = shop.manager.tenant.blueprints, []
    for number in range(4):
        shop.blueprint(f"number {number}")
        run = shop.run().expect(0)
        uploaded.append(shop.manager.tenant.deployments["shop"]["blueprint_id"])
        if number == 0:
            blueprints["shop-by-hand"] = {**blueprints[uploaded[0]], "id": "shop-by-hand"}
            shop.api("PUT", "deployments/borrower", json={"blueprint_id": uploaded[0], "inputs": {"tag": "x"}})
    assert set(blueprints) == {"shop-by-hand", uploaded[0], *uploaded[2:]}
    assert "the deployment borrower uses it" in run.text
    assert sum(key.startswith("deployer-inputs") for key in shop.manager.tenant.secrets) == 2


def test_a_hung_update_is_cancelled_by_degrees_and_rolled_back(cloudify_shop):
    shop = cloudify_shop()
    shop.run().expect(0)
    shop.plan(wait={"timeout": "3s", "blocked_for": "1s"})
    shop.manager.hang("start", when={"tag": "slow"})
    shop.manager.deaf_to = {"cancelling"}
    assert shop.run(tag="slow").expect(1, "rolled-back").step["reason"] == "timeout"
    actions = [write.json()["action"] for write in shop.changes() if write.path.startswith("executions/")]
    assert actions == ["cancel", "kill"]
    shop.assert_serves("v1")


def test_someone_elses_execution_or_change_is_left_alone(cloudify_shop):
    shop = cloudify_shop()
    shop.plan(wait={"blocked_for": "1s"})
    shop.run().expect(0)
    hung = shop.manager.hang("stop")
    shop.execute("stop", node_ids=["db"])
    writes = len(shop.changes())
    busy = shop.run(tag="v2").expect(3, "refused")
    assert (busy.step["reason"], busy.result["retryable"]) == ("busy", True)
    hung.times = 0
    shop.manager.await_idle()
    assert shop.run(tag="v2").expect(3).step["reason"] == "start-stopped"
    assert len(shop.changes()) == writes

    shop.run("--allow", "start-stopped", tag="v2").expect(0, "deployed")
    assert shop.manager.running("db")
    shop.api("POST", "deployment-updates/shop/update/initiate", json={"inputs": {"tag": "hotfix"}})
    assert shop.deployer("rollback", "plan.yaml").expect(3).step["reason"] == "newer-change"
    shop.assert_serves("hotfix")


def test_no_write_is_doubled_when_every_first_answer_is_lost(cloudify_shop):
    shop = cloudify_shop()
    shop.manager.after = lambda request: request.method != "GET"
    shop.run().expect(0, "deployed")
    shop.run(tag="v2").expect(0, "deployed")
    shop.assert_serves("v2")
    assert shop.manager.workflows("shop") == [("install", "terminated"), ("update", "terminated")]
    shop.destroy().expect(0, "destroyed")
    assert [write.path for write in shop.changes() if write.method == "DELETE"].count("deployments/shop") == 1


def test_an_expired_token_is_no_verdict_and_the_next_run_carries_on(cloudify_shop):
    shop = cloudify_shop()
    manager = shop.manager
    token = manager.issue_token()
    hung = manager.hang("start", node="web")
    started = shop.project.start("run", "plan.yaml", env={"CLOUDIFY_TOKEN": token, "CLOUDIFY_PASSWORD": ""})
    started.await_output("(starting)")
    eventually(lambda: "starting" in [i["state"] for i in manager.instances("shop", "web")])
    manager.expire_tokens()
    lost = started.finish().expect(4)
    assert lost.step["reason"] == "lost-sight"
    assert token not in lost.text
    hung.times = 0
    assert "going on with the password" in shop.run(env={"CLOUDIFY_TOKEN": token}).expect(0, "deployed").text
    assert manager.workflows("shop") == [("install", "terminated")]


def test_tenants_certificates_and_missing_rights(cloudify_shop):
    shop = cloudify_shop()
    manager = shop.manager
    assert "invalid tenant name" in shop.run(env={"CLOUDIFY_TENANT": "nobody"}).expect(3).text
    untrusting = {**manager.settings(), "ca_cert": None, "blueprint": "shop"}
    shop.project.plan({"cloudify": untrusting})
    assert shop.run(env={"CFY_WORKDIR": str(shop.project.path)}).expect(3).step["reason"] == "tls"
    manager.denied = {"secret_create", "secret_get"}
    shop.plan()
    assert "state: local" in shop.run().expect(3).text
    shop.plan(keys={"state": "local"})
    other = {"CLOUDIFY_TENANT": "other"}
    shop.run(env=other).expect(0)
    shop.run(env=other, tag="v2").expect(0)
    shop.deployer("rollback", "plan.yaml", env=other).expect(0)
    assert [web["tag"] for web in manager.running("web")] == ["v1", "v1"]
    assert not (manager.tenant.deployments or manager.tenants["other"].secrets)


def test_the_example_plan(cloudify_manager, project):
    manager = cloudify_manager()
    project.env |= manager.environment()
    plan = ROOT / "plans" / "cloudify-web.yaml"
    assert "+ create" in project.deployer("diff", plan).expect(0).text
    assert not manager.writes
    project.deployer("run", plan, "--var", "version=1.10").expect(0, "deployed")
    assert [web["version"] for web in manager.running("web")] == ["1.10"]
