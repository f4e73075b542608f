import threading

from tests.engine.driver import step

REGIONS = [f"r{number}" for number in range(10)]
QUICK = {"wait": {"stable_for": "0s", "timeout": "24h"}}  # steps in parallel all advance the one fake clock


def fleet(**options):
    return {**step("{{ item }}", **QUICK, **options), "name": "web", "for_each": REGIONS}


def applied(world):
    return [what.split()[1] for what in world.log if what.startswith("apply")]


def test_a_bad_version_stops_at_the_first_wave(driver, world):
    driver.plan(fleet(waves=[1, "25%", "100%"]), parallel=1)
    driver.run("v1")
    world.log.clear()
    result = driver.run("crash")
    assert (applied(world), result.outcome) == (["r0"], "rolled-back")
    assert [found.outcome for found in result.steps[1:]] == ["skipped"] * 9


def test_a_version_that_fails_while_baking_stops_too(driver, world):
    driver.plan(fleet(waves=[1], bake="5m"), parallel=1)
    driver.run("v1")
    world.log.clear()
    assert (driver.run("late").outcome, applied(world)) == ("rolled-back", ["r0"])


def test_a_later_wave_takes_back_what_the_earlier_ones_touched(driver, world):
    driver.plan(fleet(tag="{{ 'crash' if item == 'r2' and tag == 'v2' else tag }}", waves=[1, "25%"]), parallel=1)
    driver.run("v1")
    world.log.clear()
    driver.run("v2")
    assert applied(world) == ["r0", "r1", "r2"]
    assert {tag for region in REGIONS for tag in world.serving(region)} == {"v1"}


def test_steps_whose_needs_are_met_run_at_once(driver, world):
    together = threading.Barrier(2, timeout=30)
    driver.plan(
        step("db", once=True), step("a", needs="db", **QUICK), step("b", needs="db", **QUICK), step("c", **QUICK)
    )
    result = driver.run("v1", faults={"on_write": lambda what: what in ("apply a", "apply b") and together.wait()})
    assert (result.exit_code, applied(world)[-1]) == (0, "c")
    assert world.log.index("run db") < world.log.index("apply a")


def test_parallelism_is_bounded(driver):
    driver.plan(fleet(parallel=3))
    assert driver.run("v1").exit_code == 0
    running = peak = 0
    for event in driver.events:
        running += (event.get("phase") == "apply") - (event["event"] == "step")
        peak = max(peak, running)
    assert peak <= 3


def test_step_runs_a_part(driver, world):
    driver.plan(step("db", once=True), fleet())
    assert driver.run("v1", request={"steps": ["web[r4]"]}).exit_code == 0
    assert (applied(world), world.service("db").runs) == (["r4"], [])
    assert "Did you mean `web`" in driver.run("v1", request={"steps": ["wbe"]}).cause
