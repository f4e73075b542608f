"""What a run, `status` or `rollback` concludes from what earlier runs left."""

import json

import pytest

from deployer.contracts.store import Stored, unpack
from tests.engine.driver import step
from tests.engine.test_releases import named, warnings
from tests.engine.world import FakeTarget


def as_format_1(world):
    """Take from each record what the first release of deployer did not store."""
    for key, stored in world.slots.items():
        record = unpack(stored.text)
        for name in ("checkout", "plan_steps", "unchanged_in", "done"):
            del record[name]
        for release in record["releases"]:
            for name in ("checkout", "steps", "secrets", "spec_digest"):
                del release[name]
        world.slots[key] = Stored(json.dumps(record), stored.revision)


def test_running_a_failed_release_again_is_no_success_because_a_later_step_is_new(driver):
    driver.plan(step(on_failure=[]), step("worker", "worker-{{ tag }}"))
    driver.run("v1")
    assert [driver.run("crash").exit_code for _ in range(2)] == [4, 4]


def test_a_release_that_was_found_healthy_later_can_be_restored(driver, world):
    driver.plan(step("api", "fixed"), step(on_failure=[]))
    driver.run("v1")

    def break_it(what):
        for machine in world.service().machines:
            machine.broken = machine.tag == "v2"

    assert driver.run("v2", faults={"on_write": break_it}).exit_code == 4
    for machine in world.service().machines:
        machine.broken = False
    assert [driver.run(tag).exit_code for tag in ("v2", "v3")] == [0, 0]
    assert (driver.do("rollback", to=2).exit_code, world.serving()) == (0, ["v2", "v2"])


def test_what_a_release_could_not_prove_stays_unproven(driver, monkeypatch):
    def prove(self, version, seen):
        return ["the route"] if self.context.journal.entry and version.id == "v1" else []

    monkeypatch.setattr(FakeTarget, "prove", prove)
    for result in (driver.run("v1"), driver.run("v1"), driver.do("promote"), driver.do("status")):
        assert (result.exit_code, result.steps[0].verified, warnings(result)) == (0, False, "not verified: the route")
    assert driver.run("v2").steps[0].verified


def test_status_is_well_again_once_the_plan_is_back_at_finished_work(driver):
    driver.plan(step("db", once=True))
    assert [driver.run(tag).exit_code for tag in ("v1", "crash")] == [0, 1]
    assert driver.do("status").exit_code == 4
    assert (driver.run("v1").outcome, driver.do("status").exit_code) == ("unchanged", 0)


@pytest.mark.parametrize("state", [{}, {"state": "local"}], ids=["in the target", "local"])
def test_a_job_id_that_changes_back_names_the_other_and_takes_a_new_number(driver, state, monkeypatch, tmp_path):
    monkeypatch.setenv("DEPLOYER_STATE_DIR", str(tmp_path / "state"))
    for number, (job, other) in enumerate([("a", None), ("b", "a"), ("b", "a"), ("a", "b"), ("b", "a")], 1):
        driver.plan(named("web", job), **state)
        result = driver.run(f"v{number}")
        removal = f"deployer destroy --target fake --name {other}{' --local-state' if state else ''}\n"
        assert (result.release, removal in warnings(result)) == (number, other is not None)


def test_a_rollback_names_a_destroyed_step_that_the_release_had(driver):
    driver.plan(step("api", "fixed"), step())
    driver.run("v1")
    driver.plan(step())
    driver.run("v2")
    driver.do("destroy", name="api", request={"yes": True})
    (line,) = driver.do("rollback", to=1).steps[0].not_undone
    assert line.startswith("api was part of release 1")


def test_an_old_record_of_another_plan_file_is_not_taken_for_a_removed_step(driver, world):
    plans = {name: driver.file.with_name(f"{name}.yaml") for name in ("web", "worker")}
    for name, tags in (("web", 2), ("worker", 3)):
        driver.file = plans[name]
        driver.plan(step(name))
        for number in range(tags):
            driver.run(f"v{number}")
    as_format_1(world)
    driver.file = plans["web"]
    assert warnings(driver.run("v1")) == ""
    assert (driver.do("rollback").exit_code, world.serving()) == (0, ["v0", "v0"])


def test_an_old_record_learns_its_secrets_from_an_unchanged_run(driver, world, monkeypatch):
    driver.plan(step(tag="{{ tag }}-{{ pw | length }}"), secrets={"pw": {"env": "PW"}})
    monkeypatch.setenv("PW", "first")
    driver.run("v1")
    as_format_1(world)
    assert driver.run("v1").outcome == "unchanged"
    monkeypatch.setenv("PW", "rotated")
    driver.run("v1")
    assert "with --allow retired-secret" in "\n".join(driver.do("status").steps[0].findings)
    assert driver.do("rollback").reason == "retired-secret"


def test_the_same_files_in_another_folder_are_the_same_plan(driver, monkeypatch):
    monkeypatch.setattr(FakeTarget, "keeps_a_workload_of", lambda self, live: False)
    for name, template, tag, reason in (
        ("build-1", "{{ tag }}", "v1", None),
        ("build-2", "{{ tag }}", "v2", None),
        ("unrelated", "wiki-{{ tag }}", "v3", "other-plan"),
    ):
        driver.file = driver.file.with_name(f"{name}.yaml")
        driver.plan(step(tag=template))
        assert driver.run(tag).reason == reason


def test_list_shows_a_rollback_that_did_not_work(driver, world):
    for tag in ("v1", "v2"):
        driver.run(tag)

    def break_it(what):
        if what == "rollback web":
            world.start = lambda tag, canary=False: type(world).start(world, "crash")

    assert driver.do("rollback", faults={"on_write": break_it}).exit_code == 4
    (row,) = driver.do("list_deployed", name="any").steps[0].details["deployed"]
    assert row["status"] == "needs-attention"
