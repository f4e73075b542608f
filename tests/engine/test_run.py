import itertools
from dataclasses import replace

import pytest

from deployer.contracts.values import State
from deployer.errors import Refused
from deployer.report.summary import summarise
from deployer.state.record import decode
from tests.engine.driver import step
from tests.engine.world import FakeTarget


def outcomes(result):
    return {found.name: found.outcome for found in result.steps}


@pytest.mark.parametrize(
    ("tag", "reason", "within"),
    [("crash", "crashed", 15), ("late", "crashed", 25), ("stuck", "blocked", 35), ("slow", "timeout", 65)],
)
def test_a_failure_is_found_early_with_evidence_and_rolled_back(driver, world, tag, reason, within):
    driver.run("v1")
    noticed = []
    began = world.now
    result = driver.run(tag, faults={"on_write": lambda what: what == "rollback web" and noticed.append(world.now)})
    assert (result.exit_code, result.outcome, result.reason) == (1, "rolled-back", reason)
    assert result.steps[0].evidence[0].text == f"{tag} says why"
    assert noticed[0] - began < within
    assert (world.serving(), result.steps[0].live, result.steps[0].verified) == (["v1", "v1"], "web v1", True)


def test_the_deadline_is_a_total_and_a_rollback_has_its_own(driver, world):
    driver.plan(step(wait={"deadline": "20s"}))
    driver.run("v1")
    result = driver.run("slow")
    assert (result.outcome, result.reason) == ("rolled-back", "deadline")


def test_an_unchanged_step_writes_nothing_but_its_lock(driver, world):
    driver.run("v1")
    world.log.clear()
    result = driver.run("v1")
    assert (result.outcome, result.release, set(world.log)) == ("unchanged", None, {"lock"})


def test_the_record_is_written_before_the_change(driver, world):
    driver.run("v1")
    assert world.log.index("record") < world.log.index("apply web")


def test_an_unchanged_unhealthy_step_is_never_rolled_back(driver, world):
    driver.run("v1")
    driver.run("v2")
    world.service().machines[0].broken = True
    result = driver.run("v2")
    assert (result.exit_code, world.service().tag) == (4, "v2")
    assert result.next.startswith("deployer recover")


def test_a_rollback_is_verified_against_a_sick_baseline(driver, world):
    driver.plan(step(canary=True))
    world.deploy_by_hand("hand")
    world.service().machines[0].broken = True
    result = driver.run("crash")
    assert (result.outcome, len(result.steps[0].earlier_faults)) == ("rolled-back", 1)


def test_a_rollback_to_something_that_was_down_needs_attention(driver, world):
    world.deploy_by_hand("crash-old")
    assert driver.run("crash-new").exit_code == 4


def test_a_rollback_is_checked_with_the_old_releases_checks_and_variables(driver, tmp_path):
    driver.plan(step(checks=[{"command": ["test", "-e", "ok-{{ tag }}"]}]))
    (tmp_path / "ok-v1").touch()
    assert driver.run("v1").exit_code == 0
    driver.plan(step(checks=[{"command": ["false"]}]))
    assert driver.run("v2").outcome == "rolled-back"
    (tmp_path / "ok-v1").unlink()
    assert driver.run("v3").outcome == "needs-attention"


def test_earlier_steps_go_back_in_reverse_and_a_migration_is_named(driver, world):
    driver.plan(
        step("db", once=True), step("a"), step("b"), step("c", "{{ 'crash' if tag == 'v2' else tag }}"), step("d")
    )
    driver.run("v1")
    world.log.clear()
    result = driver.run("v2")
    assert [what for what in world.log if what.startswith("rollback")] == ["rollback c", "rollback b", "rollback a"]
    assert outcomes(result) == {
        "db": "deployed",
        "a": "rolled-back",
        "b": "rolled-back",
        "c": "rolled-back",
        "d": "skipped",
    }
    assert (result.steps[0].not_undone, result.reason) == (["the migration"], "crashed")
    assert driver.run("v2").steps[0].outcome == "unchanged"


def test_without_atomic_earlier_steps_stay_and_nothing_is_pruned(driver, world):
    driver.plan(step("a", prune={"keep": 0}), step("b", "{{ 'crash' if tag == 'v2' else tag }}"), atomic=False)
    driver.run("v1")
    result = driver.run("v2")
    assert (result.exit_code, world.serving("a"), result.steps[0].not_undone) == (1, ["v2", "v2"], ["a v2"])
    assert world.service("a").artifacts == {"v1", "v2"}


@pytest.mark.parametrize(
    ("prune", "left"), [({"keep": 1}, {"v3", "v4"}), ({"keep": 0}, {"v4"}), (False, {"v1", "v2", "v3", "v4", "crash"})]
)
def test_keep_counts_earlier_good_releases(driver, world, prune, left):
    driver.plan(step(prune=prune))
    for tag in ("v1", "v2", "v3", "crash", "v4"):
        driver.run(tag)
    assert world.service().artifacts == left


def test_a_failed_prune_is_only_a_warning(driver, world):
    def refuse(what):
        if what == "prune web":
            raise PermissionError("no")

    driver.plan(step(prune={"keep": 0}))
    driver.run("v1")
    result = driver.run("v2", faults={"on_write": refuse})
    assert (result.exit_code, result.steps[0].warnings) == (0, ["could not prune: no"])


def test_diff_writes_nothing(driver, world):
    driver.plan(step(prune={"keep": 0}))
    driver.run("v1")
    world.log.clear()
    result = driver.do("diff", "v2")
    assert (result.outcome, result.steps[0].details["would_prune"], world.log) == ("would-change", ["v1"], [])


def test_losing_sight_is_neither_failure_nor_success_and_the_next_run_carries_on(driver, world):
    driver.run("v1")
    result = driver.run("v2", faults={"flaky": lambda: world.log[-1] == "record" and world.service().tag == "v2"})
    assert (result.exit_code, world.service().tag) == (4, "v2")
    world.now += 60
    again = driver.run("v2")
    assert (again.outcome, again.release) == ("deployed", 2)


def test_a_long_outage_mid_wait_is_ridden_out(driver, world):
    driver.plan(step(wait={"timeout": "10m"}))
    driver.run("v1")
    began = world.now
    assert driver.run("v2", faults={"flaky": lambda: began + 1 < world.now < began + 300}).outcome == "deployed"


def test_a_bug_is_exit_4_not_a_traceback(driver):
    def explode(what):
        if what == "apply web":
            raise KeyError("surprise")

    with pytest.raises(AssertionError, match="a bug in deployer"):
        driver.run("v1", faults={"on_write": explode})
    assert (driver.events[-1]["exit_code"], driver.events[-1]["reason"]) == (4, "bug")


def test_a_secret_that_is_also_passed_as_a_variable_is_not_stored(driver, world, monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter2hunter2")
    check = {"command": {"run": ["true"], "env": {"P": "{{ password }}"}}}
    driver.plan(step(tag="v1", checks=[check]), secrets={"password": {"env": "PASSWORD"}})
    assert driver.run("x-hunter2hunter2").exit_code == 0
    assert "hunter2" not in decode(world.slots["web", "record"].text, "").model_dump_json()


def test_a_healthy_service_is_not_stopped_just_because_its_first_release_had_failed(driver, world):
    driver.plan(step(checks=[{"command": ["false"]}]))
    assert driver.run("v1").outcome == "failed"
    world.deploy_by_hand("v1")
    driver.plan(step())
    assert (driver.run("crash").outcome, world.serving()) == ("rolled-back", ["v1", "v1"])


def test_a_look_that_is_refused_mid_wait_rolls_nothing_back(driver, world, monkeypatch):
    def observe(self, version, real=FakeTarget.observe):
        if version.id == "v2":
            raise Refused("permission", "the token has expired")
        return real(self, version)

    driver.run("v1")
    monkeypatch.setattr(FakeTarget, "observe", observe)
    result = driver.run("v2")
    assert (result.exit_code, result.reason, world.service().tag) == (4, "lost-sight", "v2")


def test_earlier_steps_go_back_although_the_failed_steps_own_rollback_failed(driver, world):
    driver.plan(step("api", "{{ tag | replace('crash', 'v2') }}"), step())
    world.deploy_by_hand("hand", "api")
    world.deploy_by_hand("crash-old")
    assert (driver.run("crash").exit_code, world.serving("api")) == (4, ["hand", "hand"])


def test_canaries_that_someone_started_by_hand_become_a_release_that_can_be_promoted(driver, world):
    driver.plan(step(canary=True, promote="manual"))
    world.deploy_by_hand("hand")
    world.service().tag = "v1"
    world.service().machines.append(world.start("v1", canary=True))
    assert driver.run("v1").outcome == "awaiting-promotion"
    assert (driver.do("promote").outcome, world.serving()) == ("deployed", ["v1", "v1"])


def test_a_crash_loop_slower_than_stable_for_fails_once_one_crash_was_seen(driver, world, monkeypatch):
    """It is healthy for 6 s at a time, and the first of them passes before the platform calls the rollout done."""
    driver.plan(step(wait={"stable_for": "4s"}))
    driver.run("v1")
    observe, looks = FakeTarget.observe, itertools.count()

    def delayed(self, version):
        seen = observe(self, version)
        early = version.id == "late" and not any(instance.crashes for instance in seen.instances)
        return replace(seen, state=State.PROGRESSING, progress=next(looks)) if early else seen

    monkeypatch.setattr(FakeTarget, "observe", delayed)
    assert (driver.run("late").reason, world.serving()) == ("crashed", ["v1", "v1"])


@pytest.mark.parametrize(
    ("command", "tag", "line"), [("diff", "v1", ""), ("diff", "v2", ""), ("run", "v1", " (verified)")]
)
def test_only_a_command_that_verifies_says_whether_it_did(driver, command, tag, line):
    driver.run("v1")
    assert f"  live: web v1{line}" in summarise(driver.do(command, tag).as_fields()).splitlines()


def test_a_version_that_waits_for_promotion_is_not_called_live(driver):
    driver.plan(step(canary=True, promote="manual"))
    driver.run("v1")
    assert "  waiting: web v2 (verified)" in summarise(driver.run("v2").as_fields()).splitlines()


def test_a_name_that_lacks_its_variable_is_left_out_of_the_result(driver):
    driver.plan(step(), name="shop-{{ tag }}")
    assert driver.do("status").plan is None
