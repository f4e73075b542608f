"""What is sure to fail is refused, and what may arrive is waited for, before the first change."""

import pytest

from deployer.contracts.values import Finding
from tests.engine.driver import step

TOO_LARGE = Finding("would-fail", "it fits on no node")
NO_SECRET = Finding("would-fail", "the Secret db does not exist", pending=True)


@pytest.fixture(autouse=True)
def two_steps(driver, world):
    driver.plan(step("api"), step("web"))
    driver.run("v1")
    world.log.clear()


def test_a_sure_failure_of_the_last_step_keeps_the_first_from_starting(driver, world):
    world.service("web").lacks = lambda others: [TOO_LARGE]
    world.service("api").lacks = lambda others: [NO_SECRET]
    began = world.now
    result = driver.run("v2")
    assert (result.exit_code, result.reason, result.retryable) == (3, "would-fail", False)
    assert result.cause == "it fits on no node\nTo go ahead all the same: --allow would-fail"
    assert (set(world.log), world.now) == ({"lock"}, began)


def test_what_never_arrives_is_refused_after_blocked_for(driver, world):
    driver.plan(step("api"), step("web", wait={"blocked_for": "12s"}))
    world.service("web").lacks = lambda others: [NO_SECRET]
    began = world.now
    result = driver.run("v2")
    assert (result.exit_code, result.reason, result.retryable) == (3, "would-fail", True)
    assert "the Secret db does not exist (waited 12s)" in result.cause
    assert (set(world.log), round(world.now - began)) == ({"lock"}, 12)
    assert sum("waiting up to 12s" in event.get("message", "") for event in driver.events) == 1


def test_what_arrives_in_time_is_waited_for_before_any_change(driver, world):
    arrival, applied = world.now + 20, []
    world.service("web").lacks = lambda others: [NO_SECRET] if world.now < arrival else []
    result = driver.run("v2", faults={"on_write": lambda what: what.startswith("apply") and applied.append(world.now)})
    assert (result.exit_code, world.serving()) == (0, ["v2", "v2"])
    assert arrival <= applied[0] < arrival + 3


def test_a_change_by_hand_during_the_wait_is_not_overwritten(driver, world):
    arrival = world.now + 5

    def lacks(others):
        if world.now < arrival:
            return [NO_SECRET]
        world.deploy_by_hand("hand-fix", "api")
        return []

    world.service("web").lacks = lacks
    result = driver.run("v2")
    assert (result.exit_code, result.reason, world.service("api").tag) == (3, "newer-change", "hand-fix")


def test_an_earlier_step_counts_until_it_has_run_and_a_later_one_never(driver, world):
    asked = []
    world.service("api").lacks = lambda others: asked.append(("api", others)) or []
    world.service("web").lacks = lambda others: asked.append(("web", others)) or ([] if others else [TOO_LARGE])
    result = driver.run("v2")
    assert sorted(asked[:2]) == [("api", []), ("web", ["api"])]
    assert all(later == ("web", []) for later in asked[2:]) and asked[2:]
    assert (result.exit_code, world.serving("api"), "apply web" in world.log) == (1, ["v1", "v1"], False)


def test_a_node_that_an_earlier_step_has_ordered_is_waited_for(driver, world):
    asked = []

    def lacks(others):
        if others:
            return []
        asked.append(world.now)
        return [TOO_LARGE] if world.now < asked[0] + 15 else []

    world.service("web").lacks = lacks
    assert (driver.run("v2").exit_code, world.serving()) == (0, ["v2", "v2"])


def test_only_a_new_change_is_predicted(driver, world):
    driver.run("v2", faults={"on_write": lambda what: what == "apply web" and setattr(world, "dead", True)})
    world.service("web").lacks = lambda others: [TOO_LARGE]
    world.now += 120  # until its lock has expired
    assert driver.run("v2").outcome == "deployed"
    assert driver.run("v2").outcome == "unchanged"
    assert driver.do("rollback", request={"yes": True}).exit_code == 0


def test_the_guard_can_be_waived(driver, world):
    world.service("web").lacks = lambda others: [TOO_LARGE, NO_SECRET]
    assert driver.run("v2", request={"allow": frozenset({"would-fail"})}).outcome == "deployed"


def test_diff_refuses_a_sure_failure_and_only_warns_of_what_may_arrive(driver, world):
    began = world.now
    world.service("web").lacks = lambda others: [NO_SECRET]
    result = driver.do("diff", "v2")
    assert (result.exit_code, world.now) == (0, began)
    assert "the Secret db does not exist" in result.steps[1].warnings[0]
    world.service("web").lacks = lambda others: [TOO_LARGE]
    assert driver.do("diff", "v2").reason == "would-fail"
