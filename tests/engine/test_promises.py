"""Random histories with kills, signals and lost answers. Each promise holds, and fails once its rule is removed."""

import random
import signal
from dataclasses import replace

import pytest

from deployer.contracts.values import Observation, State
from deployer.engine import deploy, execute, fences, locking, prune
from deployer.engine.verify import Verified
from deployer.engine.wait_rules import Stability
from deployer.state.release import RestorePoint
from tests.engine.driver import Driver, step

SEEDS = range(40)
GOOD, BAD = ("v", "v", "v"), ("crash", "late", "stuck", "slow")


class Broken(AssertionError):
    pass


def require(condition, promise):
    if not condition:
        raise Broken(promise)


def is_good(tag):
    return not tag.startswith(BAD)


def play(seed, folder):
    chance, driver = random.Random(seed), Driver(folder)
    world, web = driver.world, driver.world.service()
    canary = chance.random() < 0.5
    options = {"prune": {"keep": chance.choice([0, 1, 3])}, "on_failure": ["recreate", "rollback"]}
    options["promote"] = "manual" if canary and chance.random() < 0.4 else "auto"
    driver.plan(step("db", "schema-{{ tag }}", once=True), step(canary=canary, **options))
    if chance.random() < 0.5:
        world.deploy_by_hand("hand")
    operators_flags, tag = set(), "v"

    for turn in range(10):
        faults = {"flaky": (lambda: chance.random() < 0.2) if chance.random() < 0.3 else lambda: False}
        if chance.random() < 0.4:
            faults |= {"kill_at": chance.randint(1, 36), "halt": chance.choice([None, None, signal.SIGTERM])}
        command = chance.choice(["run"] * 5 + ["again", "again", "promote", "rollback", "recover", "prune"])
        if command == "run":
            tag = f"{chance.choice(GOOD + BAD)}{turn}"
        if command in ("again", "recover") and len(web.machines) == 2 and not any(m.broken for m in web.machines):
            web.machines[0].broken = True
            if chance.random() < 0.4:
                faults |= {"kill_at": chance.randint(5, 12), "halt": None}  # about when the flags are up
            if chance.random() < 0.3 and not web.flags - operators_flags:
                operators_flags.add(web.machines[1].id)
                web.flags |= operators_flags
        command = command.replace("again", "run")
        result = driver.do(command, tag if command == "run" else None, faults=faults)
        judge(driver, command, tag, result, operators_flags)
        world.now += 60

    result = driver.run("v-last")
    result = driver.do("promote") if result.outcome == "awaiting-promotion" else result
    require(result.exit_code == 0 and world.serving() == ["v-last"] * 2, "a good run mends anything")
    require(web.flags == operators_flags and not world.locks(), "fence")


def judge(driver, command, tag, result, operators_flags):
    world, web = driver.world, driver.world.service()
    require(not world.broken_promises, f"prune: {world.broken_promises}")
    require(operators_flags <= web.flags, "fence: lifted an operator's flag")
    migrations = [ran for _, ran in world.service("db").runs]
    require(len(migrations) == len(set(migrations)), "a migration ran twice")
    if world.dead:
        return
    if "unreachable" not in str(result) and "no answer" not in str(result) and result.exit_code < 128:
        require(web.flags == operators_flags or result.exit_code == 3, "fence: left up")
    steady = len(world.serving()) == len(web.machines) and all(map(is_good, world.serving()))
    if command in ("run", "promote") and result.outcome in ("deployed", "unchanged"):
        wanted = tag if command == "run" else web.tag
        require(steady and world.serving() == [wanted] * 2, "exit 0 without health")
    if result.outcome == "rolled-back" and web.tag:
        require(is_good(web.tag) and set(world.serving()) == {web.tag}, "rolled back to a bad version")
    went_back = [event["message"] for event in driver.events if event.get("phase") == "rollback"]
    require(all(is_good(message.split()[-1]) for message in went_back), "rolled back to a bad version")


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold(seed, tmp_path):
    play(seed, tmp_path)


def select_without_liveness(leftovers, owned, allows, select=prune.select):
    return select([replace(item, needed_by_live=False) for item in leftovers], owned, allows)


def select_without_ownership(leftovers, owned, allows, select=prune.select):
    return select(leftovers, [item.id for item in leftovers], allows)


def trusting(step, version, checks, **options):
    return Verified(version, Observation(State.HEALTHY, "trusted"), proven=True)


def never_lift(step, forget=True):
    return None


REMOVED_RULES = {
    "liveness": ("pruned the live", [(prune, "select", select_without_liveness)]),
    "ownership": ("not the plan's", [(prune, "select", select_without_ownership)]),
    "observed health": ("exit 0 without health", [(deploy, "verify", trusting)]),
    "stability": ("exit 0 without health", [(Stability, "left", lambda *_: 0)]),
    "lifting fences": ("fence", [(fences, "lift_fences", never_lift), (execute, "lift_fences", never_lift)]),
    "lifting a dead run's fences": (
        "fence",
        [(locking, "lift_abandoned_fences", never_lift), (execute, "lift_fences", never_lift)],
    ),
    "last known good": (
        "rolled back to a bad",
        [(deploy, "restore_point", lambda step, live: live and RestorePoint(version=live.version))],
    ),
}


@pytest.mark.parametrize("rule", REMOVED_RULES)
def test_a_promise_breaks_once_its_rule_is_removed(rule, tmp_path, monkeypatch):
    promise, patches = REMOVED_RULES[rule]
    for patch in patches:
        monkeypatch.setattr(*patch)

    def breaks(seed):
        try:
            play(seed, tmp_path)
        except Broken as broken:
            return promise in str(broken)
        return False

    assert any(map(breaks, SEEDS))
