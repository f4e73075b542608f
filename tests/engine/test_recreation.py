import itertools

import pytest

from deployer.contracts.values import Instance, InstanceState, Observation, State
from deployer.engine.recreate import choose, objections
from deployer.errors import Refused
from tests.engine.driver import Driver, step


def seen(*states, **first):
    instances = [
        Instance(f"i{n}", f"i{n}", InstanceState(s), "g", **(first if n == 0 else {})) for n, s in enumerate(states)
    ]
    return Observation(State.PROGRESSING, "", instances=instances)


@pytest.mark.parametrize(
    ("observation", "suspects", "proven", "verdict"),
    [
        (seen("sick", "healthy"), [], False, ["i0"]),
        (seen("sick", "sick"), [], True, "bad-version"),
        (seen("sick"), [], False, "bad-version"),
        (seen("sick"), [], True, ["i0"]),
        (seen("sick", own_fault=True), [], False, ["i0"]),
        (seen("healthy", "healthy"), ["i0"], False, ["i0"]),
        (seen("healthy", "healthy"), ["i0", "i1"], False, "bad-version"),
        (seen("sick", "healthy", current=False), [], False, "nothing-to-recreate"),
        (seen("starting", "healthy"), [], False, "nothing-to-recreate"),
    ],
)
def test_a_bad_instance_is_told_from_a_bad_version(observation, suspects, proven, verdict):
    try:
        assert [instance.id for instance in choose(observation, suspects, proven=proven)] == verdict
    except Refused as refusal:
        assert refusal.reason == verdict


@pytest.mark.parametrize(
    ("observation", "count", "guards"),
    [
        (seen("healthy", "sick"), 1, ["last-healthy"]),
        (seen("healthy", "healthy"), 1, []),
        (seen("stopped", "healthy"), 1, ["start-stopped"]),
        (seen(*["sick"] * 4, "healthy"), 4, ["too-many"]),
    ],
)
def test_guards(observation, count, guards):
    assert [finding.guard for finding in objections(observation, observation.instances[:count], 3)] == guards


def test_a_bad_version_is_left_to_the_rollback(driver, world):
    driver.plan(step(on_failure=["recreate", "rollback"]))
    driver.run("v1")
    assert driver.run("crash").outcome == "rolled-back"
    assert "recreate web" not in world.log


def test_a_terminal_is_shown_the_plan_and_asked(driver, world):
    driver.run("v1")
    world.service().machines[0].broken = True
    questions = []
    assert driver.do("recover", request={"ask": questions.append}).reason == "declined"
    assert "recreate m" in questions[0]
    assert "recreate web" not in world.log


@pytest.mark.parametrize("guard", ["start-stopped", "newer-change"])
def test_consent_does_not_cover_what_happens_while_the_question_is_open(driver, world, guard):
    driver.run("v1")
    web = world.service()
    web.machines[0].broken = True

    def meddle_and_agree(question):
        web.machines[0].stopped, web.tag = (True, "v1") if guard == "start-stopped" else (False, "hand")
        return True

    result = driver.do("recover", request={"ask": meddle_and_agree})
    assert (result.exit_code, result.reason) == (3, guard)
    assert "recreate web" not in world.log


def test_recover_judges_only_once_the_platforms_own_work_has_ended(driver, world):
    driver.run("v1")
    web = world.service()
    web.machines[0], web.busy_until = world.start("v1"), world.now + 30
    assert driver.do("recover").outcome == "healthy"
    assert "recreate web" not in world.log


@pytest.mark.parametrize("command", [("recover", None), ("run", "v1")])
def test_a_recovery_killed_at_any_write_ends_with_the_right_flags(tmp_path, command):
    for moment in itertools.count(1):
        driver = Driver(tmp_path)
        world, web = driver.world, driver.world.service()
        driver.plan(step(on_failure=["recreate"]))
        driver.run("v1")
        web.machines.append(world.start("v1"))
        world.now += 60
        sick, fenced, flagged = web.machines
        sick.broken, web.flags = True, {flagged.id}
        driver.do(*command, faults={"kill_at": moment})
        if not world.dead:
            break
        world.now += 60
        assert driver.do(*command).exit_code == 0, moment
        assert (web.flags, web.machines[1:], world.serving()) == ({flagged.id}, [fenced, flagged], ["v1"] * 3), moment
    assert moment > 12
