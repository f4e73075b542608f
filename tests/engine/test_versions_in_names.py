"""A target's name that is built from variables: an old version is named, and another environment is left in peace."""

import pytest

from deployer.engine.version_variables import is_other_version
from tests.engine.test_migrations import MIGRATE, VARS, log, state, web  # noqa: F401
from tests.engine.test_releases import YES, warnings


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("tag", "1", "2"),
        ("version", 6, 7),
        ("v", "v1", "v2"),
        ("appVersion", "1.4", "1.5.0-rc.1"),
        ("IMAGE_TAG", "main-41", "main-42"),
        ("git_sha", "3cccef9", "62ef87d"),
        ("commit_hash", "1234567", "a1d139671a"),
        ("tag", "v1.2.0", "v1.2.0-3-g62ef87d"),
        ("build_number", "20260101T120000Z", "20260102T090000Z"),
        ("image", "registry/web:1.4", "registry/web:1.5"),
        ("release", "r41", "r42"),
        ("web", "1.4.2", "1.5.0"),
    ],
)
def test_these_are_versions(name, one, other):
    assert is_other_version(name, one, other)


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("env", "staging", "production"),
        ("env", "prod1", "prod2"),
        ("region", "us-east-1", "us-east-2"),
        ("shard", 1, 2),
        ("pr", "1041", "1042"),
        ("tenant", "5f3a9c21", "77aa01bc"),
        ("host", "10.0.0.1", "10.0.0.2"),
        ("stage", "1", "2"),
        ("tag", "staging", "stable"),
        ("tag", "staging-42", "production-41"),
        ("tag", "eu1", "eu2"),
        ("release", "shop-1", "shop-2"),
        ("build_agent", "1", "2"),
        ("version", True, False),
        ("version", ["1"], ["2"]),
    ],
)
def test_these_may_be_environments(name, one, other):
    assert not is_other_version(name, one, other)


def test_an_old_version_is_named_until_it_is_destroyed_or_forgotten(driver, world):
    driver.plan(web("web-{{ tag }}"))
    driver.run("v1")
    for command in ("diff", "run", "status"):
        assert "deployer destroy --target fake --name web-v1" in warnings(driver.do(command, "v2"))
    asked_about_the_old_one = warnings(driver.do("status", "v1"))
    assert ("web-v2" in asked_about_the_old_one, "destroy" in asked_about_the_old_one) == (True, False)
    driver.do("forget", "v2", names=["web-v1"])
    third = warnings(driver.run("v3"))
    assert ("web-v1" in third, "web-v2" in third) == (False, True)
    driver.do("destroy", name="web-v2", request=YES)
    assert (warnings(driver.do("status", "v3")), world.serving("web-v1")) == ("", ["v1", "v1"])


def test_each_environment_hears_only_of_its_own_old_versions_and_migrates_once(driver, monkeypatch):
    migrate = {**MIGRATE, "command": {"run": ["sh", "-c", "echo {{ env }} >> log"]}}
    driver.plan(migrate, web("{{ env }}-{{ tag }}"), vars=VARS)
    told = []
    for env, tag in (("prod", "v1"), ("staging", "v2"), ("staging", "v3"), ("prod", "v2")):
        monkeypatch.setenv("DEPLOYER_VAR_env", env)
        text = warnings(driver.run(tag))
        told.append([name for name in ("prod-v1", "staging-v2", "staging-v3") if name in text])
    assert (told, log(driver)) == ([[], [], ["staging-v2"], ["prod-v1"]], ["prod", "staging"])


def test_where_other_variables_differ_too_it_is_named_with_no_advice_to_remove_it(driver, monkeypatch):
    driver.plan(web("web-{{ tag }}"), vars=VARS)
    driver.run("v1")
    monkeypatch.setenv("DEPLOYER_VAR_env", "staging")
    told = warnings(driver.run("v2"))
    assert ("deployer status --target fake --name web-v1" in told, "destroy" in told) == (True, False)


def test_another_list_for_each_is_another_environment_and_a_shorter_one_is_not(driver, tmp_path):
    def run(*sites):
        driver.plan({**web("{{ item }}"), "for_each": "{{ sites }}"}, vars={"tag": None, "sites": sites})
        return warnings(driver.run("v1"))

    assert [run("prod-a", "prod-b"), run("staging")] == ["", ""]
    assert "destroy --target fake --name prod-b" in run("prod-a")


def test_a_rollback_of_an_old_version_does_not_undo_the_new_ones_migration(driver):
    driver.plan(MIGRATE, web("web-{{ tag }}"), vars=VARS)
    driver.run("v1")
    driver.run("v2")
    assert [driver.do("rollback", tag).exit_code for tag in ("v1", "v2")] == [3, 3]
    assert driver.run("crash3").exit_code == 1
    assert driver.do("rollback", "v1", to=1).exit_code == 0
    assert log(driver)[-1] == "down prod v2 to v1"
