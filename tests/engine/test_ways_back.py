"""Where a rollback leads after kills, partial runs and changes by hand."""

import itertools
import signal

import pytest

from deployer.contracts.values import Diff
from tests.engine.driver import step
from tests.engine.world import FakeTarget

ALLOWED = {"allow": frozenset({"newer-change"})}


def dying_at(world, write, later=0):
    """Faults that kill the process with the write of this name, or so many writes later."""
    since = []

    def on_write(what):
        since.extend([what] if since or what == write else [])
        world.dead = len(since) > later

    return {"on_write": on_write}


@pytest.mark.parametrize("later", [0, 2], ids=["during the migration", "after it"])
def test_a_release_that_only_migrated_does_not_cost_the_last_good_one(driver, world, later):
    driver.plan(step("db", once=True), step())
    driver.run("v1")
    driver.run("v2")
    driver.run("v3", faults=dying_at(world, "run db", later))
    world.now += 60
    refused = driver.do("rollback")
    assert (refused.reason, world.serving()) == ("nothing-to-roll-back", ["v2", "v2"])
    assert "--to N" in refused.cause
    assert (driver.do("rollback", to=1).exit_code, world.serving()) == (0, ["v1", "v1"])


def test_status_sends_an_interrupted_migration_to_run(driver, world):
    driver.plan(step("db", once=True), step())
    driver.run("v1", faults=dying_at(world, "run db"))
    world.now += 60
    assert driver.do("status", request={"steps": ["db"]}).next.startswith("deployer run ")


def test_a_partly_sick_service_deployed_by_hand_after_a_failed_first_release_is_not_stopped(driver, world):
    assert driver.run("crash1").outcome == "failed"
    world.deploy_by_hand("hand")
    world.service().machines[0].broken = True
    assert (driver.run("crash2").outcome, world.serving()) == ("rolled-back", ["hand", "hand"])


@pytest.mark.parametrize("killed", [("run", "crash"), ("rollback", None)])
def test_a_fix_by_hand_after_a_kill_is_what_a_failure_goes_back_to(driver, world, killed):
    driver.run("v1")
    driver.run("v2")
    write = ("apply web", 1) if killed[0] == "run" else ("rollback web", 0)
    driver.do(*killed, faults=dying_at(world, *write))
    world.deploy_by_hand("hand")
    assert (driver.run("crash").outcome, world.serving()) == ("rolled-back", ["hand", "hand"])


def test_a_release_killed_between_its_steps_is_not_a_good_one_to_go_back_to(driver, world):
    driver.plan(step("api", "{{ tag | replace('crash', 'v9') }}"), step())
    driver.run("v1")
    driver.run("v2", faults=dying_at(world, "apply api", 2))
    assert (driver.history(0), driver.history(1)) == ([(1, "deployed"), (2, "healthy")], [(1, "deployed")])
    world.now += 60
    driver.run("crash")
    assert (world.serving("api"), world.serving()) == (["v1", "v1"], ["v1", "v1"])


def test_runs_of_single_steps_are_separate_releases(driver, world):
    driver.plan(step("api"), step())
    driver.run("v1")
    assert [driver.run("v2", request={"steps": [name]}).release for name in ("api", "web")] == [2, 3]
    driver.do("rollback")
    assert (world.serving("api"), world.serving()) == (["v2", "v2"], ["v1", "v1"])


def test_to_a_number_puts_a_step_where_it_was_then_although_that_release_did_not_change_it(driver, world):
    driver.plan(step("api", prune=False), step(prune=False))
    driver.run("v1")
    driver.run("v2", request={"steps": ["api"]})
    driver.run("v3", request={"steps": ["web"]})
    driver.do("rollback", to=1)
    driver.run("v5", request={"steps": ["web"]})
    for number, api, web in ((3, "v2", "v3"), (5, "v1", "v5")):
        assert driver.do("rollback", to=number).exit_code == 0
        assert (world.serving("api"), world.serving()) == ([api] * 2, [web] * 2)


def test_an_old_version_put_back_by_hand_is_someone_elses_change(driver, world):
    for tag in ("v1", "v2", "v3"):
        driver.run(tag)
    world.deploy_by_hand("v1")
    assert (driver.do("rollback").reason, world.serving()) == ("newer-change", ["v1", "v1"])


def test_to_the_last_release_undoes_only_a_change_by_hand(driver, world):
    driver.run("v1")
    driver.run("v2")
    assert driver.do("rollback", to=2).cause == "release 2 is live"
    world.deploy_by_hand("hand")
    assert "--to 2" in driver.do("rollback").cause
    assert (driver.do("rollback", to=2, request=ALLOWED).exit_code, world.serving()) == (0, ["v2", "v2"])


def test_an_interrupted_rollback_to_a_number_is_finished_by_a_plain_one(driver, world):
    for tag in ("v1", "v2", "v3"):
        driver.run(tag)
    driver.do("rollback", to=1, faults=dying_at(world, "rollback web"))
    world.now += 60
    assert (driver.do("rollback").exit_code, world.serving()) == (0, ["v1", "v1"])


def test_a_rollback_killed_after_its_last_write_does_not_go_further_when_retried(driver, world):
    for tag in ("v1", "v2", "v3"):
        driver.run(tag)
    driver.do("rollback", faults=dying_at(world, "rollback web", 1))
    assert (driver.history()[-1], len(world.locks())) == ((4, "deployed"), 1)
    world.now += 60
    assert (driver.do("rollback").exit_code, world.serving()) == (0, ["v2", "v2"])
    assert (driver.do("rollback").exit_code, world.serving()) == (0, ["v1", "v1"])


def test_confirming_what_is_live_keeps_a_failed_input_held(driver):
    for tag in ("v1", "crash", "v1"):
        driver.run(tag)
    assert driver.do("status").steps[0].details["hold"]["release"] == 2
    driver.run("v2")
    assert driver.do("status").steps[0].details["hold"] is None


def test_a_release_that_was_interrupted_and_then_finished_bears_no_fault(driver, world):
    driver.run("v1")
    for moment in itertools.count(1):
        driver.run("v2", faults={"kill_at": moment, "halt": signal.SIGTERM})
        if driver.do("history").steps[0].details["releases"][0]["reason"] == "interrupted":
            break
    driver.run("v2")
    newest = driver.do("history").steps[0].details["releases"][0]
    assert (newest["number"], newest["status"], newest["reason"]) == (2, "deployed", None)


def test_crashes_while_nobody_watched_count_against_a_resumed_release(driver, world):
    driver.run("v1")
    driver.run("crash", faults=dying_at(world, "apply web"))
    world.now += 60
    assert "crashed 12 times" in driver.run("crash").cause


def test_a_verified_release_is_not_carried_on_once_its_upstream_has_moved(driver, world, monkeypatch):
    monkeypatch.setattr(FakeTarget, "follows_upstream", True)
    driver.run("v1", faults=dying_at(world, "apply web", 2))
    assert driver.history() == [(1, "healthy")]
    world.now += 60
    monkeypatch.setattr(FakeTarget, "diff", lambda self: Diff(True))
    assert driver.run("v1").release == 2
