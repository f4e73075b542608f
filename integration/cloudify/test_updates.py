"""What an update may touch, and what it must leave alone."""

import pytest

pytestmark = pytest.mark.usefixtures("in_process")


def resources(shop, node):
    return [resource for resource in shop.manager.resources.values() if resource.node == node]


def test_a_node_that_did_not_change_is_not_reinstalled_for_drift_or_a_failed_check(cloudify_shop):
    shop = cloudify_shop()
    shop.blueprint(db=["check_drift"], vm=["check_drift"], web=["check_status", "update"])
    shop.run().expect(0)
    before = set(shop.manager.resources)
    resources(shop, "db")[0].drifted = True
    shop.manager.fail("check_drift", node="vm")
    shop.manager.fail("check_status", node="web")
    shop.run(tag="v2").expect(0, "deployed")
    shop.assert_serves("v2")
    shop.deployer("rollback", "plan.yaml").expect(0)
    shop.assert_serves("v1")
    assert set(shop.manager.resources) == before

    shop.api("POST", "deployment-updates/shop/update/initiate", json={})  # what the manager does by default
    shop.manager.await_idle()
    assert not before & set(shop.manager.resources)


def test_repeating_a_failed_update_does_not_apply_the_old_configuration(cloudify_shop):
    shop = cloudify_shop()
    shop.blueprint(web=["update"])
    shop.plan(on_failure=[])
    shop.run().expect(0)
    shop.manager.fail("update", times=1)
    shop.run(tag="v2").expect(4)
    shop.run(tag="v2").expect(0, "deployed")
    assert [[applied["tag"] for applied in web.history] for web in resources(shop, "web")] == [["v2"], ["v2"]]


@pytest.mark.parametrize(
    ("workflow", "stop", "start"),
    [
        (None, {}, {}),
        ("execute_operation", {"operation": "cloudify.interfaces.lifecycle.stop"}, {"operation": "start"}),
    ],
)
def test_a_stop_by_type_is_noticed_until_that_type_is_started(cloudify_shop, workflow, stop, start):
    shop = cloudify_shop("5.0.5")
    shop.run().expect(0)

    def status_after(name, node_type, parameters):
        shop.execute(workflow or name, type_names=[f"cloudify.nodes.{node_type}"], **parameters)
        shop.manager.await_idle()
        return shop.deployer("status", "plan.yaml")

    cause = status_after("stop", "DBMS", stop).expect(4).step["cause"]
    assert "db_" in cause and "web_" not in cause
    status_after("start", "WebServer", start).expect(4)
    status_after("start", "DBMS", start).expect(0)


def test_an_update_deletes_no_data_without_consent(cloudify_shop):
    shop = cloudify_shop()
    volume = "  disk: { type: cloudify.nodes.Volume }\n"
    shop.run().expect(0)
    shop.blueprint(more=volume)
    shop.run().expect(0)
    before = set(shop.manager.resources)
    assert "node disk" in shop.deployer("rollback", "plan.yaml").expect(3).text

    shop.blueprint("without the volume")
    assert shop.run().expect(3, "refused").result["reason"] == "delete-data"
    shop.blueprint(more=volume)
    shop.plan(inputs={"db_password": "another"})
    assert "node db, since its properties or operations change" in shop.run().expect(3).text
    assert set(shop.manager.resources) == before
    shop.run("--allow", "delete-data").expect(0, "deployed")
    assert shop.manager.running("db") == [{"password": "another"}]


def test_a_file_with_a_secret_is_not_uploaded(cloudify_shop):
    shop = cloudify_shop()
    shop.project.env["WORD"] = "first-secret"
    shop.plan(inputs={"db_password": "{{ word }}"}, keys={"secrets": {"word": {"env": "WORD"}}})
    shop.project.write("shop/notes.txt", "the password is first-secret")
    assert shop.run().expect(3).result["reason"] == "secret-in-blueprint"
    assert not shop.manager.tenant.blueprints
    shop.project.write("shop/.cfyignore", "notes.txt")
    shop.run().expect(0, "deployed")


def test_a_secret_stays_hidden_after_the_plan_drops_it(cloudify_shop):
    shop = cloudify_shop()
    shop.plan(inputs={"tag": "app-{{ word }}"}, keys={"secrets": {"word": {"env": "WORD"}}})
    shop.run(env={"WORD": "hunter2"}).expect(0)
    shop.plan()
    runs = [shop.deployer("diff", "plan.yaml"), shop.run(), shop.deployer("rollback", "plan.yaml", "--dry-run")]
    assert all("~ input tag" in run.text and "hunter2" not in run.text for run in runs)
