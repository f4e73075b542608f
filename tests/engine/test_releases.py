"""A release is one value across its steps: through renames, removals, other machines, and with no plan."""

import pytest

from deployer.state.record import decode
from deployer.state.transitions import FIRST, TRANSITIONS, Event, Status, after
from tests.engine.driver import step

YES = {"yes": True}


def named(name, service, **keys):
    return {**step(service, **keys), "name": name}


def warnings(result):
    return "\n".join(warning for one in result.steps for warning in one.warnings)


def test_every_status_can_be_reached_and_no_event_leads_out_of_a_rollback():
    reached = {*FIRST.values(), *(result for _, result in TRANSITIONS.values())}
    assert (reached, set(TRANSITIONS)) == (set(Status), set(Event))
    with pytest.raises(ValueError, match="rolled-back cannot become healthy"):
        after(Status.ROLLED_BACK, Event.VERIFY)


def test_any_one_record_tells_the_whole_story(driver):
    driver.plan(step("api", "fixed"), step())
    driver.run("v1")
    driver.run("v2")
    (told,) = driver.do("history", name="api").steps
    (second,) = told.details["other_releases"]
    assert (second["number"], second["variables"]) == (2, {"tag": "v2"})
    assert [(s["step"], s["changed"], s["version"]) for s in second["steps"]] == [
        ("api", False, "api fixed"),
        ("web", True, "web v2"),
    ]


def test_in_a_fleet_only_two_records_list_every_step(driver, world):
    driver.plan(*(step(f"s{n}", wait={"stable_for": "0s"}) for n in range(30)), parallel=1)
    driver.run("v1")
    sizes = [len(decode(world.slots[f"s{n}", "record"].text, "").releases[0].steps) for n in range(30)]
    assert sizes == [30, *[1] * 28, 30]


def test_steps_that_swap_names_and_places_keep_their_own_past(driver, world):
    driver.plan(named("a", "api", tag="api-{{ tag }}"), named("b", "web"))
    driver.run("v1")
    driver.plan(named("a", "web"), named("b", "api", tag="api-{{ tag }}"))
    assert warnings(driver.run("v2")) == ""
    assert driver.do("rollback", to=1).exit_code == 0
    assert (world.serving("api"), world.serving()) == (["api-v1"] * 2, ["v1"] * 2)


def test_a_removed_step_is_named_until_it_is_destroyed_and_its_numbers_stay_used(driver, world):
    driver.plan(step("api", "fixed"), step())
    driver.run("v1")
    driver.run("v2")
    driver.plan(step("api"))
    for command in ("diff", "run", "status"):
        assert "deployer destroy --target fake --name web" in warnings(driver.do(command, "v3"))
    assert (driver.history()[-1], world.serving()) == ((3, "deployed"), ["v2", "v2"])
    assert driver.do("destroy", name="web", request=YES).outcome == "destroyed"
    assert (warnings(driver.do("status")), world.serving(), world.serving("api")) == ("", [], ["v3", "v3"])


def test_the_only_job_under_a_new_id_names_the_old_one_until_that_is_forgotten(driver, world):
    driver.plan(named("web", "old"))
    driver.run("v1")
    driver.plan(named("web", "new"))
    second = driver.run("v2")
    assert (second.release, "deployer forget" in warnings(second)) == (2, True)
    refused = driver.do("rollback", to=1)
    assert (refused.reason, world.serving("new")) == ("other-steps", ["v2", "v2"])
    assert driver.do("forget", names=["odl"]).exit_code == 2
    assert driver.do("forget", names=["old"]).exit_code == 0
    assert (warnings(driver.run("v3")), world.serving("old")) == ("", ["v1", "v1"])


def test_a_rollback_does_not_pair_an_old_step_with_what_a_removed_one_got_later(driver, world):
    driver.plan(step("api"), step())
    driver.run("v1")
    driver.run("v2")
    driver.run("v3", request={"steps": ["web"]})
    driver.plan(step("api"))
    assert driver.do("rollback", to=1).reason == "other-steps"
    refused = driver.do("rollback")
    assert (refused.reason, refused.next) == ("other-steps", "deployer rollback --target fake --name web")
    assert world.serving("api") == ["v2", "v2"]
    assert driver.do("rollback", to=1, request={"steps": ["api"]}).exit_code == 0


def test_with_no_plan_a_rollback_shows_its_diff_needs_consent_and_names_the_other_steps(driver, world):
    driver.plan(step("db", once=True), step("api"), step())
    driver.run("v1")
    driver.run("v2")
    driver.file.unlink()
    writes = len(world.log)
    preview = driver.do("rollback", name="web", dry_run=True)
    assert (preview.outcome, preview.steps[0].diff, len(world.log)) == ("would-change", ["~ v2 -> v1"], writes)
    assert driver.do("rollback", name="web").reason == "needs-consent"
    result = driver.do("rollback", name="web", request=YES)
    assert (result.exit_code, result.release, world.serving(), world.serving("api")) == (0, 3, ["v1"] * 2, ["v2"] * 2)
    assert result.steps[0].not_undone == [
        "the step `db`: db",
        "the step `api`: api. To undo it too: deployer rollback --target fake --name api",
    ]
    listed = driver.do("list_deployed", name="any").steps[0].details["deployed"]
    assert [(row["name"], row["release"]) for row in listed] == [("api", 2), ("db", 2), ("web", 1)]


def test_with_no_plan_and_no_record_a_rollback_says_where_to_look(driver):
    refused = driver.do("rollback", name="web", dry_run=True)
    assert ("no record of web" in refused.cause, refused.next) == (True, "deployer list --target fake")


def test_a_failed_release_lists_only_the_steps_that_it_reached(driver):
    driver.plan(step("api"), step())
    driver.run("v1")
    driver.run("crash")
    assert driver.do("history", name="web").steps[0].findings[0].endswith("(changed only api)")


def test_one_off_work_runs_once_for_each_input_however_long_ago(driver, world):
    driver.plan(step("db", once=True))
    for tag in ("v1", "v2", "v1", *(f"w{n}" for n in range(42)), "v2"):
        assert driver.run(tag).exit_code == 0
    assert [tag for _, tag in world.service("db").runs if tag.startswith("v")] == ["v1", "v2"]


def test_a_rollback_reaches_past_a_stop_by_hand(driver, world):
    driver.run("v1")
    vars(world.service()).update(tag=None, machines=[])
    driver.run("v2")
    assert (driver.do("rollback").exit_code, world.serving()) == (0, ["v1", "v1"])


def test_a_step_that_was_sick_before_undoes_nothing_unless_the_run_changes_nothing(driver, world):
    driver.plan(step(), step("old", "fixed"))
    driver.run("v1")
    world.service("old").machines[0].broken = True
    result = driver.run("v2")
    assert (result.exit_code, world.serving(), result.steps[1].verified) == (0, ["v2", "v2"], False)
    assert "was sick" in result.steps[1].earlier_faults[0]
    assert driver.run("v2").exit_code == 4


def test_status_leads_with_what_is_live(driver, world):
    driver.plan(step(canary=True, promote="manual"))
    driver.run("v1")
    driver.run("crash")
    result = driver.do("status")
    assert (result.release, result.steps[0].findings[0]) == (1, "image: app:v1")
    driver.run("v3")
    (told,) = driver.do("status").steps
    assert (told.live, told.details["images"], told.details["canary_images"]) == ("web v1", ["app:v1"], ["app:v3"])
    driver.do("promote")
    world.deploy_by_hand("hand")
    (told,) = driver.do("status").steps
    assert (told.live, told.verified, told.details["live_release"]) == (
        "app:hand, changed outside deployer",
        False,
        None,
    )
    assert "changed outside deployer: web hand has replaced web v3" in told.findings


def test_what_someone_broke_by_hand_is_mended_by_running_the_live_release_again(driver, world):
    driver.run("v1")
    driver.run("v2")
    world.deploy_by_hand("stuck")
    assert driver.do("status").next == f"deployer run {driver.file} --var tag=v2"


def test_history_says_what_ran_and_what_can_still_be_restored(driver):
    driver.plan(step(prune={"keep": 1}))
    for tag in ("v1", "v2", "v3"):
        driver.run(tag)
    (told,) = driver.do("history").steps
    assert [(r["images"], r["restorable"]) for r in told.details["releases"]] == [
        (["app:v3"], True),
        (["app:v2"], True),
        (["app:v1"], False),
    ]
    assert "tag=v1" in told.findings[2]
    assert told.findings[2].endswith("(can no longer be restored)")


def test_a_rollback_does_not_bring_a_rotated_secret_back_unasked(driver, world, monkeypatch):
    driver.plan(step(tag="{{ tag }}-{{ pw | length }}"), secrets={"pw": {"env": "PW"}})
    for tag, password in (("v1", "first"), ("v2", "first"), ("v3", "rotated")):
        monkeypatch.setenv("PW", password)
        driver.run(tag)
    monkeypatch.delenv("PW")
    assert driver.do("rollback").reason == "retired-secret"
    assert driver.do("rollback", name="web", request=YES).reason == "retired-secret"
    assert driver.do("rollback", request={"allow": frozenset({"retired-secret"})}).exit_code == 0
    assert (driver.do("rollback").exit_code, world.serving()) == (0, ["v1-5", "v1-5"])
