import json
import signal

import pytest

from deployer.contracts.store import Stored
from tests.engine.driver import step


def die_holding_the_lock(driver):
    driver.run("v1", faults={"kill_at": 2})
    assert driver.world.locks()


def test_a_held_lock_refuses_and_names_its_holder(driver, world, monkeypatch):
    monkeypatch.delenv("GITHUB_RUN_ID", raising=False)
    monkeypatch.setenv("CI_JOB_URL", "https://ci.example/jobs/7")
    die_holding_the_lock(driver)
    result = driver.run("v2")
    assert (result.exit_code, result.reason, result.retryable, world.service().tag) == (3, "locked", True, None)
    assert "https://ci.example/jobs/7" in result.cause
    assert world.locks(), "a refused run leaves the other's lock alone"


def test_a_dead_holders_lock_is_taken_within_a_minute_by_a_run_that_queues(driver, world):
    die_holding_the_lock(driver)
    assert driver.run("v2", request={"lock_wait": 60}).exit_code == 0
    assert not world.locks()


def test_unlock_needs_consent(driver, world):
    die_holding_the_lock(driver)
    assert driver.do("unlock").reason == "needs-consent"
    assert driver.do("unlock", request={"ask": lambda question: False}).reason == "declined"
    assert (driver.do("unlock", request={"yes": True}).exit_code, world.locks()) == (0, [])


def test_a_run_that_loses_its_lock_writes_nothing_more(driver, world):
    def steal(what):
        if what == "apply web":
            held = json.loads(world.slots["web", "lock"].text)
            world.slots["web", "lock"] = Stored(json.dumps({**held, "id": "other", "who": "someone"}), "stolen")

    driver.run("v1")
    result = driver.run("slow", faults={"on_write": steal})
    assert (result.exit_code, world.service().tag) == (4, "slow")
    assert "taken by someone" in result.steps[0].cause
    assert world.slots["web", "lock"].revision == "stolen"


def test_a_signal_starts_no_rollback_and_names_the_next_command(driver, world):
    driver.run("v1")
    result = driver.run(
        "crash", faults={"on_write": lambda what: what == "apply web" and world.clock.halt(signal.SIGINT)}
    )
    assert (result.exit_code, result.outcome, world.service().tag, world.locks()) == (130, "interrupted", "crash", [])
    assert result.next.startswith("deployer run")


def test_one_held_lock_of_a_fleet_refuses_it_and_frees_the_others(driver, world):
    driver.plan(step("c"))
    driver.run("v1", faults={"kill_at": 3})
    driver.plan(*(step(name, needs=[]) for name in "abcde"))
    result = driver.run("v1")
    assert (result.exit_code, result.reason, world.locks()) == (3, "locked", [("c", "lock")])


@pytest.mark.parametrize(("steps", "seconds"), [(10, 45), (180, 60)])
def test_a_large_fleet_holds_its_locks_for_longer(driver, world, steps, seconds):
    driver.plan({**step("{{ item }}"), "name": "web", "for_each": [f"r{n}" for n in range(steps)]}, parallel=1)
    die_holding_the_lock(driver)
    assert {json.loads(world.slots[key].text)["seconds"] for key in world.locks()} == {seconds}
    world.now += seconds - 5
    assert driver.run("v2").reason == "locked"
