"""A `rollback` command is not run for a version that stays."""

import pytest

from tests.engine.driver import step
from tests.engine.migrations import COMMAND, MIGRATE, VARS, downs, fragile, run_all


@pytest.fixture(autouse=True)
def state(monkeypatch, tmp_path):
    monkeypatch.setenv("DEPLOYER_STATE_DIR", str(tmp_path / "state"))


EVERY_TIME = {**fragile("a"), "when": "always"}


def test_a_failed_run_of_the_live_version_does_not_undo_that_versions_migration(driver, world):
    driver.plan(EVERY_TIME, step(), vars=VARS)
    run_all(driver, "v1")
    driver.plan(EVERY_TIME, step("web", "crash"), vars=VARS)
    result = driver.run("v1")
    assert (result.outcome, downs(driver), world.serving()) == ("rolled-back", [], ["v1", "v1"])
    assert "would also undo release 1, which had the same version" in result.steps[0].not_undone[0]
    assert (driver.run("v1", request={"allow": frozenset({"same-version"})}).exit_code, downs(driver)) == (1, ["a v1"])


def test_one_that_fails_when_it_is_repeated_is_not_undone(driver):
    once = {**EVERY_TIME, "command": {**EVERY_TIME["command"], "run": ["sh", "-c", "touch log; mkdir {{ tag }}"]}}
    driver.plan(once, step(), vars=VARS)
    assert ([driver.run("v1").exit_code for _ in range(2)], downs(driver)) == ([0, 1], [])


@pytest.mark.parametrize(
    ("tags", "to", "expected"),
    [
        ("v1 v2 v2", None, []),
        ("v1 v2 v2", 1, ["a v2"]),
        ("v1 v1 v2", 1, ["a v2"]),
        ("v1 v1 v1", 1, []),
        ("v1 v2 v1", 1, ["a v2"]),
        ("v1 v2 v1", None, []),
    ],
)
def test_a_rollback_never_undoes_the_version_that_it_leads_to(driver, tags, to, expected):
    driver.plan(EVERY_TIME, step(prune=False), vars=VARS)
    run_all(driver, *tags.split())
    assert (driver.do("rollback", to=to).exit_code, downs(driver)) == (0, expected)
    assert driver.do("status").exit_code == 0


def test_a_version_that_ran_twice_is_undone_by_the_second_rollback(driver):
    driver.plan(EVERY_TIME, step(), vars=VARS)
    run_all(driver, "v1", "v2", "v2")
    assert ([driver.do("rollback").exit_code for _ in range(2)], downs(driver)) == ([0, 0], ["a v2"])


def test_a_rollback_command_that_names_no_version_runs_every_time(driver):
    maintenance = {**EVERY_TIME, "command": {**COMMAND, "rollback": ["sh", "-c", "echo down {{ env }} v1 >> log"]}}
    driver.plan(maintenance, step(), vars=VARS)
    run_all(driver, "v1")
    driver.plan(maintenance, step("web", "crash"), vars=VARS)
    assert (driver.run("v1").exit_code, downs(driver)) == (1, ["prod v1"])


def test_a_command_that_no_step_needs_is_undone_every_time(driver):
    driver.plan(EVERY_TIME, vars=VARS)
    run_all(driver, "v1", "v1")
    assert (driver.do("rollback").exit_code, downs(driver)) == (0, ["a v1"])


@pytest.mark.parametrize(("to", "expected"), [(None, []), (1, ["a v2"])])
@pytest.mark.parametrize("tag", ["{{ tag }}", "v7"], ids=["the service's version", "its own version"])
def test_a_run_with_a_rotated_secret_is_nothing_more_to_undo(driver, monkeypatch, tag, to, expected):
    migrate = fragile("a")
    migrate["command"] = {**migrate["command"], "env": {"PW": "{{ pw }}"}}
    driver.plan(migrate, step("web", tag), vars=VARS, secrets={"pw": {"env": "PW"}})
    for password, tags in (("first-long-password", ["v1", "v2"]), ("second-long-password", ["v2"])):
        monkeypatch.setenv("PW", password)
        run_all(driver, *tags)
    assert (driver.do("rollback", to=to).exit_code, downs(driver)) == (0, expected)


@pytest.mark.parametrize("name", ["a", "renamed"])
@pytest.mark.parametrize("between", [[], [step("seed", "s", once=True)]], ids=["directly", "through another"])
def test_an_edited_command_does_not_undo_the_version_that_its_service_runs(driver, world, name, between):
    driver.plan(fragile("a"), *between, step(needs=["seed" if between else "a"]), vars=VARS)
    run_all(driver, "v1")
    edited = fragile("a", needs=[]) | {"name": name}
    edited["command"] = {**edited["command"], "env": {"VERBOSE": "1"}}
    web = step(needs=["seed" if between else name])
    driver.plan(edited, *between, web, step("worker", "crash"), vars=VARS)
    result = driver.run("v1")
    assert (result.exit_code, downs(driver), world.serving()) == (1, [], ["v1", "v1"])
    assert "would also undo release 1" in result.steps[0].not_undone[0]


@pytest.mark.parametrize(("to", "expected"), [(None, []), (2, []), (1, ["a v2"])])
def test_one_with_no_past_is_undone_only_with_its_services_version(driver, to, expected):
    driver.plan(step(), vars=VARS)
    run_all(driver, "v1", "v2")
    driver.plan(fragile("a"), step(), vars=VARS)
    run_all(driver, "v2")
    assert (driver.do("rollback", to=to).exit_code, downs(driver)) == (0, expected)


def test_the_version_of_a_tool_does_not_keep_a_new_migration_from_being_undone(driver):
    command = {**COMMAND, "rollback": ["sh", "-c", "echo down {{ tool_version }} >> log"]}
    driver.plan({**MIGRATE, "command": command}, step(), vars={**VARS, "tool_version": "9.1.2"})
    run_all(driver, "v1", "v2")
    assert (driver.do("rollback").exit_code, downs(driver)) == (0, ["9.1.2"])


def test_a_batch_job_that_was_not_undone_does_not_keep_its_version(driver):
    driver.plan(fragile("a"), step("seed", once=True), step(), vars=VARS)
    run_all(driver, "v1")
    for _ in range(2):
        run_all(driver, "v2")
        assert driver.do("rollback").exit_code == 0
    assert downs(driver) == ["a v2", "a v2"]


def test_a_version_that_is_taken_apart_in_the_command_is_still_one(driver):
    command = {**COMMAND, "rollback": ["sh", "-c", "echo down {{ tag.split('.')[1] }} >> log"]}
    driver.plan({**EVERY_TIME, "command": command}, step(), vars=VARS)
    run_all(driver, "1.4")
    driver.plan({**EVERY_TIME, "command": command}, step("web", "crash"), vars=VARS)
    assert (driver.run("1.4").exit_code, downs(driver)) == (1, [])


def test_an_undone_release_is_refused_also_if_no_command_would_run(driver, world):
    driver.plan(EVERY_TIME, step(prune=False), vars=VARS)
    run_all(driver, "v1", "v2")
    driver.do("rollback")
    run_all(driver, "v1")
    assert (driver.do("rollback", to=2).reason, world.serving()) == ("already-undone", ["v1", "v1"])
