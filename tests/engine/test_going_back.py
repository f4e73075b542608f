"""promote, rollback, and runs that were killed."""

import copy
import itertools
import signal

import pytest

from tests.engine.driver import Driver, step


def test_promote_finishes_the_rest_of_the_plan_with_the_recorded_variables(driver, world):
    driver.plan(step("db", once=True, when="always"), step(canary=True, promote="manual"), step("after"))
    driver.run("v1")
    assert driver.run("v2").outcome == "awaiting-promotion"
    assert (world.serving(), world.serving("after")) == (["v1", "v1", "v2"], ["v1", "v1"])
    assert driver.do("prune").exit_code == 3
    result = driver.do("promote")
    assert (result.outcome, result.release) == ("deployed", 2)
    assert (world.serving(), world.serving("after"), len(world.service("db").runs)) == (["v2", "v2"], ["v2", "v2"], 2)
    assert driver.do("promote").outcome == "unchanged"


def test_a_canary_that_fell_ill_while_it_waited_takes_the_whole_release_back(driver, world):
    driver.plan(step("api"), step(canary=True, promote="manual"))
    driver.run("v1")
    driver.run("v2")
    world.service().machines[-1].broken = True
    assert driver.do("promote").outcome == "rolled-back"
    assert (world.serving("api"), world.serving()) == (["v1", "v1"], ["v1", "v1"])
    assert driver.do("promote").reason == "nothing-to-promote"


def test_canaries_of_someone_else_are_not_promoted(driver, world):
    driver.plan(step(canary=True, promote="manual"))
    driver.run("v1")
    driver.run("v2")
    world.deploy_by_hand("hand")
    assert (driver.do("promote").reason, world.service().tag) == ("other-release", "hand")
    assert driver.run("v2").outcome == "awaiting-promotion"


def test_a_newer_release_replaces_waiting_canaries_and_falls_back_past_them(driver, world):
    driver.plan(step(canary=True, promote="manual"))
    for tag in ("v1", "v2", "crash"):
        driver.run(tag)
    assert world.serving() == ["v1", "v1"]
    assert driver.history() == [(1, "deployed"), (2, "superseded"), (3, "rolled-back")]


def test_each_rollback_goes_one_good_release_further_back(driver, world):
    world.deploy_by_hand("hand")
    for tag in ("v1", "v2", "crash", "v3"):
        driver.run(tag)
    for tag in ("v2", "v1", "hand"):
        assert (driver.do("rollback").exit_code, world.serving()) == (0, [tag, tag])
    assert driver.do("rollback").reason == "nothing-to-roll-back"


def test_rollback_to_a_number_also_goes_forward_but_never_to_a_failure(driver, world):
    for tag in ("v1", "v2", "crash", "v3"):
        driver.run(tag)
    for number, tag in ((1, "v1"), (4, "v3"), (2, "v2")):
        assert (driver.do("rollback", to=number).exit_code, world.serving()) == (0, [tag, tag])
    assert driver.do("rollback", to=3).reason == "unknown-release"
    assert (driver.do("rollback").exit_code, world.serving()) == (0, ["v1", "v1"])


def test_rollback_does_not_go_on_top_of_a_change_by_hand_unless_allowed(driver, world):
    driver.run("v1")
    driver.run("v2")
    assert "--allow" not in str(driver.do("status").steps[0].findings)
    world.deploy_by_hand("hand")
    assert "with --allow newer-change" in str(driver.do("status").steps[0].findings)
    assert driver.do("rollback").reason == "newer-change"
    assert driver.do("rollback", request={"allow": frozenset({"newer-change"})}).exit_code == 0


def test_a_version_mended_by_hand_after_a_failure_becomes_the_one_to_go_back_to(driver, world):
    driver.plan(step(on_failure=[]))
    driver.run("v1")
    driver.run("crash1")
    world.deploy_by_hand("hand")
    driver.plan(step())
    driver.run("crash2")
    assert world.serving() == ["hand", "hand"]


STORIES = {
    "deploy": ([("run", "v1")], ("run", "v2"), "v2"),
    "failure": ([("run", "v1")], ("run", "crash"), "v1"),
    "rollback": ([("run", "v0"), ("run", "v1"), ("run", "v2")], ("rollback", None), "v1"),
}


@pytest.mark.parametrize("story", STORIES)
@pytest.mark.parametrize("halt", [None, signal.SIGTERM], ids=["killed", "interrupted"])
def test_a_command_stopped_at_any_write_is_finished_by_running_it_again(tmp_path, story, halt):
    before, command, wanted = STORIES[story]
    driver, quick = Driver(tmp_path), {"wait": {"stable_for": "0s"}}
    driver.plan(
        step("db", "schema-{{ tag }}", once=True),
        step("api", "{{ tag | replace('crash', 'v9') }}", **quick),
        step(canary=True, prune={"keep": 1}, **quick),
        parallel=1,
    )
    for earlier in before:
        driver.do(*earlier)
    world = driver.world
    start = copy.deepcopy((world.services, world.slots))
    for moment in itertools.count(1):
        world.services, world.slots = copy.deepcopy(start)
        stopped = driver.do(*command, faults={"kill_at": moment, "halt": halt})
        if world.moments < moment:
            break
        assert not halt or not world.locks(), f"a lock stayed after a signal at moment {moment}"
        world.now += 60
        if command[0] != "rollback" or (stopped.exit_code and not rolled_back(driver)):
            driver.do(*command)
        migrations = [tag for _, tag in world.service("db").runs]
        assert (world.serving("api"), world.serving()) == ([wanted] * 2, [wanted] * 2), moment
        assert (len(migrations), world.broken_promises) == (len(set(migrations)), []), moment
    assert moment > 20


def rolled_back(driver):
    return all(driver.history(position)[-1] == (4, "deployed") for position in (1, 2))


@pytest.mark.parametrize("then", [("run", "crash"), ("rollback", None)])
def test_after_a_kill_the_way_back_leads_to_the_last_good_version(driver, world, then):
    driver.run("v1")
    driver.run("slow", faults={"on_write": lambda what: vars(world).update(dead=what == "apply web")})
    assert world.service().tag == "slow"
    world.now += 60
    assert driver.do("status").exit_code == 4
    assert (driver.do(*then).outcome, world.serving()) == ("rolled-back", ["v1", "v1"])
