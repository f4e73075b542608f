"""A `command` migration beside a service: it is not repeated, and is undone only with its own release."""

import pytest

from tests.engine.driver import step
from tests.engine.migrations import COMMAND, MIGRATE, VARS, downs, fragile, log, run_all, web


@pytest.fixture(autouse=True)
def state(monkeypatch, tmp_path):
    monkeypatch.setenv("DEPLOYER_STATE_DIR", str(tmp_path / "state"))


def test_it_is_undone_with_its_own_variables_whatever_the_caller_gives(driver, world):
    driver.plan(MIGRATE, step(), vars=VARS)
    for tag in ("v1", "v2", "v3"):
        driver.run(tag)
    preview = driver.do("rollback", "v9", dry_run=True)
    assert "down prod v3" in preview.steps[0].diff[0]
    assert preview.steps[1].findings[1].startswith("  release 2  deployed  web v2  app:v2  tag=v2")
    assert [driver.do("rollback", "v3").exit_code for _ in range(2)] == [0, 0]
    assert (log(driver)[3:], world.serving()) == (["down prod v3 to v2", "down prod v2 to v1"], ["v1", "v1"])


def test_with_no_platform_other_variables_are_refused(driver):
    driver.plan(MIGRATE, vars=VARS)
    for tag in ("v1", "v2"):
        driver.run(tag)
    assert driver.do("rollback", "v9").reason == "other-variables"
    assert driver.do("rollback", "v9", request={"allow": frozenset({"other-variables"})}).exit_code == 0
    assert log(driver)[2:] == ["down prod v9 to v1"]


def test_one_rollback_too_many_leaves_the_first_migration_under_its_service(driver):
    driver.plan(MIGRATE, step(), vars=VARS)
    driver.run("v1")
    assert (driver.do("rollback").reason, log(driver)) == ("nothing-to-roll-back", ["up prod v1"])
    assert driver.do("rollback", request={"steps": ["migrate"]}).exit_code == 0


def test_a_new_job_id_or_a_new_first_step_does_not_repeat_it(driver):
    for steps in ([web("old")], [web("new")], [step("cache"), web("new")]):
        driver.plan(MIGRATE, *steps, vars=VARS)
        assert driver.run("v1").exit_code == 0
    assert log(driver) == ["up prod v1"]


@pytest.mark.parametrize("shared", [[], [step("proxy", "fixed")]], ids=["apart", "with a shared step"])
def test_environments_under_one_plan_name_keep_their_own(driver, world, monkeypatch, shared):
    driver.plan(MIGRATE, *shared, web("web-{{ env }}"), vars=VARS)
    for env, tag in (("staging", "v1"), ("prod", "v1"), ("prod", "v2"), ("staging", "v3"), ("prod", "v2")):
        monkeypatch.setenv("DEPLOYER_VAR_env", env)
        result = driver.run(tag)
        assert (result.exit_code, [warning for one in result.steps for warning in one.warnings]) == (0, [])
    assert driver.do("rollback").exit_code == 0
    assert log(driver) == ["up staging v1", "up prod v1", "up prod v2", "up staging v3", "down prod v2 to v1"]
    assert (world.serving("web-prod"), world.serving("web-staging")) == (["v1"] * 2, ["v3"] * 2)


def test_another_plan_file_of_the_same_name_keeps_its_own(driver):
    for name in ("blog", "wiki"):
        driver.file = driver.file.with_name(f"{name}.yaml")
        driver.plan(MIGRATE, step(name), vars=VARS)
        driver.run("v1")
    assert log(driver) == ["up prod v1"] * 2


def test_telling_environments_apart_does_not_ask_for_the_other_ones_secrets(driver, monkeypatch):
    secrets = {"pw": {"command": ["sh", "-c", "echo {{ env }} >> asked; echo long-password"], "timeout": "10m"}}
    driver.plan(MIGRATE, web("web-{{ env }}"), vars=VARS, secrets=secrets)
    for env in ("staging", "prod"):
        monkeypatch.setenv("DEPLOYER_VAR_env", env)
        assert driver.run("v1").exit_code == 0
    assert (driver.file.parent / "asked").read_text().split() == ["staging", "prod"]


def test_going_back_several_releases_undoes_each_of_them(driver, world):
    driver.plan(MIGRATE, step(), vars=VARS)
    run_all(driver, "v1", "v2", "v3")
    assert len(driver.do("rollback", to=1, dry_run=True).steps[0].diff) == 2
    assert [driver.do("rollback", to=1).exit_code for _ in range(2)] == [0, 0]
    assert (log(driver)[3:], world.serving()) == (["down prod v3 to v2", "down prod v2 to v1"], ["v1", "v1"])
    assert "back to tag=v1" in driver.do("history").steps[1].findings[0]


def test_a_command_that_names_where_to_go_gets_there_at_once_and_can_go_forward_again(driver):
    switch = {**COMMAND, "rollback": ["sh", "-c", "echo to $DEPLOYER_PREVIOUS_tag >> log"]}
    driver.plan({**MIGRATE, "command": switch}, step(), vars=VARS)
    run_all(driver, "v1", "v2", "v3")
    assert [driver.do("rollback", to=number).exit_code for number in (1, 3)] == [0, 0]
    assert log(driver)[3:] == ["to v1", "to v3"]


def test_a_rollback_that_fails_halfway_blames_that_step_and_carries_on_from_there(driver):
    fragile = {**COMMAND, "rollback": ["sh", "-c", "test ! -e stuck-{{ tag }} && echo down {{ tag }} >> log"]}
    driver.plan({**MIGRATE, "command": fragile}, step(), vars=VARS)
    run_all(driver, "v1", "v2", "v3")
    (stuck := driver.file.with_name("stuck-v2")).touch()
    assert driver.do("rollback", to=1).exit_code == 4
    assert [one.outcome for one in driver.do("status").steps] == ["needs-attention", "healthy"]
    stuck.unlink()
    assert (driver.do("rollback").exit_code, log(driver)[3:]) == (0, ["down v3", "down v2"])
    assert driver.do("status").exit_code == 0


def test_a_release_whose_migration_was_undone_is_not_gone_back_to(driver, world):
    driver.plan(MIGRATE, step(prune=False), vars=VARS)
    run_all(driver, "v1", "v2")
    driver.do("rollback")
    assert driver.do("rollback", to=2).reason == "already-undone"
    run_all(driver, "v3")
    assert (driver.do("rollback", to=2).reason, world.serving()) == ("already-undone", ["v3", "v3"])
    assert log(driver)[2:] == ["down prod v2 to v1", "up prod v3"]


def test_one_that_is_new_to_its_plan_goes_back_to_the_plans_last_release(driver):
    driver.plan(step(), vars=VARS)
    run_all(driver, "v1", "v2")
    driver.plan(MIGRATE, step(), vars=VARS)
    assert driver.run("crash").exit_code == 1
    run_all(driver, "v3")
    assert driver.do("rollback").exit_code == 0
    assert log(driver)[1::2] == ["down prod crash to v2", "down prod v3 to v2"]


def test_a_variable_that_its_rollback_lacks_stops_everything_before_any_change(driver, world):
    driver.plan(MIGRATE, step(), vars=VARS)
    run_all(driver, "v1", "v2")
    renamed = {**COMMAND, "rollback": ["echo", "{{ version }}"]}
    driver.plan({**MIGRATE, "command": renamed}, step(), vars={**VARS, "version": None})
    assert (driver.do("rollback").exit_code, world.serving()) == (2, ["v2", "v2"])


def test_a_release_of_it_alone_keeps_its_number(driver):
    driver.plan(MIGRATE, step(), vars=VARS)
    run_all(driver, "v1")
    assert [driver.run("v2", request={"steps": [name]}).release for name in ("migrate", "web")] == [2, 3]


@pytest.fixture
def held_up(driver):
    """The rollback of release 3 has undone `b`, and failed at `a`."""
    driver.plan(fragile("a"), fragile("b"), step(prune=False), vars=VARS)
    run_all(driver, "v1", "v2", "v3")
    (stuck := driver.file.with_name("stuck-a")).touch()
    assert [driver.do("rollback").exit_code for _ in range(2)] == [4, 4]
    stuck.unlink()


@pytest.mark.parametrize(("to", "rest"), [(None, ["a v3"]), (2, ["a v3"]), (1, ["b v2", "a v3", "a v2"])])
def test_a_second_try_does_not_undo_a_migration_twice(driver, held_up, to, rest):
    assert (driver.do("rollback", to=to).exit_code, downs(driver)) == (0, ["b v3", *rest])
    assert driver.do("status").exit_code == 0


@pytest.mark.parametrize("steps", [[], ["a"], ["b"]])
def test_giving_up_a_rollback_does_not_undo_the_release_that_is_asked_for(driver, held_up, steps):
    assert (driver.do("rollback", to=3, request={"steps": steps}).reason, downs(driver)) == ("already-undone", ["b v3"])


def test_what_an_abandoned_rollback_undid_stays_undone(driver, held_up):
    run_all(driver, "v4")
    assert driver.do("rollback", to=2).exit_code == 0
    assert downs(driver) == ["b v3", "b v4", "a v4", "a v3"]


def test_a_release_that_was_undone_and_run_again_is_not_undone_on_the_way_to_it(driver):
    driver.plan(fragile("a"), step(prune=False), vars=VARS)
    run_all(driver, "v1", "v2")
    driver.do("rollback")
    run_all(driver, "v2", "v3")
    assert (driver.do("rollback", to=2).reason, downs(driver)) == ("already-undone", ["a v2"])
    assert (driver.do("rollback", to=4).exit_code, downs(driver)) == (0, ["a v2", "a v3"])


def test_checks_that_fail_after_an_automatic_rollback_do_not_make_it_run_twice(driver):
    driver.plan(fragile("a", checks=[{"command": ["test", "!", "-e", "sick"]}]), vars=VARS)
    run_all(driver, "v1")
    (sick := driver.file.with_name("sick")).touch()
    assert driver.run("v2").exit_code == 4
    sick.unlink()
    assert (driver.do("rollback").exit_code, downs(driver)) == (0, ["a v2"])


def test_status_says_that_it_stayed_when_its_service_went_back_alone(driver):
    driver.plan(MIGRATE, step(), vars=VARS)
    run_all(driver, "v1", "v2")
    assert driver.do("rollback", name="web", request={"yes": True}).exit_code == 0
    status = driver.do("status")
    assert (status.release, status.steps[1].warnings) == (1, [])
    assert status.steps[0].warnings == ["it is still at release 2, which was rolled back in the step `web`"]
    assert driver.do("rollback").exit_code == 0
    assert (log(driver)[2:], driver.do("status").steps[0].warnings) == (["down prod v2 to v1"], [])


def test_status_tells_how_far_a_rollback_has_come(driver, held_up):
    steps = driver.do("status").steps
    assert [one.details["live_release"]["number"] for one in steps] == [3, 2, 2]
    assert not any(one.warnings or "can be rolled back" in str(one.findings) for one in steps)


@pytest.mark.parametrize("first", ["prod", "staging"])
def test_a_record_that_was_kept_for_each_version_carries_on_from_the_last(driver, monkeypatch, first):
    driver.plan(MIGRATE, web("web-{{ env }}-{{ tag }}"), vars=VARS)
    with monkeypatch.context() as earlier:  # it took each version for another environment
        earlier.setattr("deployer.engine.replay.is_other_version", lambda *_: False)
        earlier.setattr("deployer.engine.replay.without_version", lambda *_: None)
        for env, tag in ((first, "v1"), ("prod", "v2"), ("prod", "v3")):
            earlier.setenv("DEPLOYER_VAR_env", env)
            run_all(driver, tag)
    run_all(driver, "v4")
    assert driver.do("rollback", "v4", request={"steps": ["migrate"]}).exit_code == 0
    assert log(driver)[4:] == ["down prod v4 to v3"]


def test_giving_up_a_rollback_with_a_run_does_not_repeat_the_migration_that_stands(driver, held_up):
    run_all(driver, "v2")
    assert log(driver)[6:] == ["down b v3", "up prod v2"]  # that is `a`, whose rollback failed halfway
    assert driver.do("status").steps[1].details["live_release"]["number"] == 2
    assert driver.do("rollback", to=1).exit_code == 0
    assert [line for line in downs(driver) if line.startswith("b")] == ["b v3", "b v2"]


def test_with_no_plan_going_to_an_undone_release_names_what_stays_undone(driver):
    driver.plan(MIGRATE, step(prune=False), vars=VARS)
    run_all(driver, "v1", "v2")
    driver.do("rollback")
    (line,) = driver.do("rollback", name="web", to=2, request={"yes": True}).steps[0].not_undone
    assert "`migrate`" in line
    assert "release 3 rolled it back" in line


@pytest.fixture
def half_undone(driver):
    """The rollback command of release 2 has failed, and nobody has tried it again."""
    driver.plan(fragile("a"), step(prune=False), vars=VARS)
    run_all(driver, "v1", "v2")
    (stuck := driver.file.with_name("stuck-a")).touch()
    assert driver.do("rollback").exit_code == 4
    stuck.unlink()


def test_a_half_undone_migration_runs_again_also_after_a_failed_release(driver, half_undone):
    assert driver.run("crash").exit_code == 1
    run_all(driver, "v2", "v2")
    assert log(driver)[2:] == ["up prod crash", "down a crash", "up prod v2"]


def test_a_half_undone_release_is_not_gone_back_to_after_a_later_one(driver, world, half_undone):
    run_all(driver, "v3")
    assert (driver.do("rollback", to=2).reason, world.serving()) == ("already-undone", ["v3", "v3"])
    assert (driver.do("rollback", to=1).exit_code, downs(driver)) == (0, ["a v3", "a v2"])
