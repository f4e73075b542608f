"""A deployment could not be deleted: `dependent_exists_error`, live nodes.

One node instance, not the first in the list, was stuck in `deleting` with no execution active, and `force` did
nothing because that manager knew only `ignore_live_nodes`.
"""

import pytest


def after_a_failed_uninstall(shop):
    """Returns the stuck instance and its fault. The instance is on a later page of the list."""
    manager = shop.manager
    shop.run().expect(0)
    first_made = next(i for i in manager.tenant.instances.values() if i["node_id"] == "vm")
    fault = manager.fail("delete", instance=first_made["id"])
    shop.execute("uninstall")
    manager.await_idle()
    manager.largest_page = 1
    assert first_made["state"] == "deleting"
    assert manager.instances("shop")[0] is not first_made
    return first_made, fault


def test_cloudify_destroy_names_the_stuck_instance_and_retries_the_uninstall(cloudify_shop):
    shop = cloudify_shop("4.2")
    stuck, fault = after_a_failed_uninstall(shop)
    writes = len(shop.changes())

    refused = shop.destroy()
    assert (refused.code != 0, refused.step["reason"]) == (True, "live-nodes")
    assert f"{stuck['id']} (deleting) is stuck" in refused.step["cause"]
    assert "--allow mark-deleted" in refused.step["cause"]
    assert [(write.path, write.json()["parameters"]) for write in shop.changes()[writes:]] == [("executions", {})] * 2

    fault.times = 1
    cured = shop.destroy().expect(0, "destroyed")
    assert not (shop.manager.tenant.deployments or shop.manager.resources)
    assert "leak" not in cured.text


def test_cloudify_destroy_waits_while_the_uninstall_is_active(cloudify_shop):
    shop = cloudify_shop("5.0.5")
    shop.run().expect(0)
    slow = shop.manager.hang("delete", node="vm")
    shop.execute("uninstall")
    writes = len(shop.changes())
    started = shop.project.start("destroy", "plan.yaml", "--yes", "--allow", "mark-deleted").await_output("(deleting)")
    slow.times = 0
    started.finish().expect(0, "destroyed")
    assert {write.method for write in shop.changes()[writes:]} == {"DELETE"}
    assert not shop.manager.resources


@pytest.mark.parametrize(
    ("version", "guard", "leaked"),
    [
        ("4.2", "force-delete", ["db", "vm"]),
        ("7.0.4", "force-delete", ["db", "vm"]),
        ("4.2", "mark-deleted", ["db", "vm"]),
        ("7.0.4", "mark-deleted", ["vm"]),
        ("5.0.5", "ignore-failure", ["vm"]),
    ],
)
def test_cloudify_destroy_with_consent_reports_every_leak(cloudify_shop, in_process, version, guard, leaked):
    shop = cloudify_shop(version)
    stuck, _ = after_a_failed_uninstall(shop)
    stuck["runtime_properties"]["admin_password"] = "undeclared-secret"

    done = shop.destroy(guard).expect(0, "destroyed")
    assert not shop.manager.tenant.deployments
    leaks = shop.manager.leaks()
    assert sorted(resource.node for resource in leaks) == leaked
    reported = [warning for warning in done.step["warnings"] if warning.startswith("may have leaked")]
    assert len(reported) == len(leaks)
    assert all(any(resource.id in line and resource.instance in line for line in reported) for resource in leaks)
    assert "undeclared-secret" not in done.text
