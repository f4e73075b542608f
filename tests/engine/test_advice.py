"""The `next` command leads somewhere, and asks for no more than the command before it."""

from tests.engine.driver import step
from tests.engine.world import FakeTarget


def command(result):
    return result.next.split()[1]


def test_one_sick_instance_leads_to_recover_and_a_sick_version_to_rollback(driver, world):
    driver.run("v1")
    driver.run("v2")
    first, second = world.service().machines
    first.broken = True
    assert command(driver.do("status")) == "recover"
    second.broken = True
    assert [command(driver.do(name)) for name in ("status", "recover")] == ["rollback", "rollback"]


def test_with_no_earlier_version_it_leads_to_run(driver, world):
    driver.run("v1")
    for machine in world.service().machines:
        machine.broken = True
    assert [command(driver.do(name)) for name in ("status", "recover")] == ["run", "run"]


def test_stopped_instances_lead_to_the_waiver_which_is_named_once(driver, world):
    driver.run("v1")
    for machine in world.service().machines:
        machine.stopped = True
    refused = driver.do("recover")
    assert refused.cause.count("--allow start-stopped") == 1
    preview = driver.do("recover", dry_run=True, request={"own_flags": ["--dry-run"]})
    assert refused.next == preview.next == f"deployer recover {driver.file} --allow start-stopped"


def test_recover_clears_the_lock_of_a_dead_run(driver, world):
    driver.run("v1")
    driver.run("v1", faults={"kill_at": 2})
    world.now += 60
    assert world.locks()
    assert (driver.do("recover").exit_code, world.locks()) == (0, [])


def test_canaries_that_no_promotion_moves_fail_the_release(driver, world, monkeypatch):
    driver.plan(step(canary=True))
    driver.run("v1")
    monkeypatch.setattr(FakeTarget, "promote", lambda self, version: version)
    result = driver.run("v2")
    assert (result.outcome, result.reason, world.serving()) == ("rolled-back", "promotion-failed", ["v1", "v1"])


def test_recover_waits_for_a_replacement_that_is_starting(driver, world):
    driver.run("v1")
    world.service().machines[0] = world.start("v1")
    assert (driver.do("recover").outcome, world.serving()) == ("healthy", ["v1", "v1"])
