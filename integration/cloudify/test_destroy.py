import pytest

from integration.cloudify.simulator.state import ApiError

pytestmark = pytest.mark.usefixtures("in_process")


def test_a_delete_that_is_accepted_but_leaves_the_deployment_is_no_success(cloudify_shop):
    shop = cloudify_shop()
    shop.run().expect(0)
    shop.manager.fail("delete_environment")
    refused = shop.destroy().expect(4)
    assert refused.step["reason"] == "not-deleted"
    assert "accepted the delete, but shop is still there" in refused.step["cause"]
    tenant = shop.manager.tenant
    assert tenant.deployments and tenant.blueprints and "deployer-record-shop" in tenant.secrets

    shop.destroy("force-delete").expect(0, "destroyed")
    assert not (tenant.deployments or shop.manager.resources)


def test_no_consent_forces_past_a_dependent_deployment(cloudify_shop):
    shop = cloudify_shop()
    shop.run().expect(0)
    shop.manager.dependents["shop"] = ["checkout"]
    refused = shop.destroy("ignore-failure", "mark-deleted", "force-delete")
    assert (refused.code != 0, refused.step["reason"]) == (True, "has-dependents")
    assert "checkout" in refused.step["cause"]
    shop.assert_serves("v1")


def test_an_instance_that_changes_while_it_is_being_marked_is_read_again(cloudify_shop):
    shop = cloudify_shop()
    shop.run().expect(0)
    (stuck,) = shop.ids("db")
    shop.manager.fail("delete", instance=stuck)
    patches = []

    def bump_once(request):
        if request.path == f"node-instances/{stuck}" and request.method == "PATCH":
            patches.append(request.json())
            if len(patches) == 1:
                shop.manager.set_state(stuck, "deleting")

    shop.manager.before = bump_once
    shop.destroy("mark-deleted").expect(0, "destroyed")
    version = patches[0]["version"]
    assert patches == [{"version": version, "state": "deleted"}, {"version": version + 1, "state": "deleted"}]


def test_with_no_events_to_go_by_whatever_was_live_may_have_leaked(cloudify_shop):
    shop = cloudify_shop()
    shop.run().expect(0)
    shop.manager.fail("delete")

    def forbid_events(request):
        if request.path == "events":
            raise ApiError(403, "forbidden_error", "not permitted to perform the action event_list")

    shop.manager.before = forbid_events
    warnings = " ".join(shop.destroy("ignore-failure").expect(0, "destroyed").step["warnings"])
    assert [resource.id in warnings for resource in shop.manager.leaks()] == [True] * 5
