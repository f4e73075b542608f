import time

import pytest

import deployer
from testkit.harness import ROOT
from testkit.invoke import invoke


@pytest.fixture(autouse=True)
def own_state(project, monkeypatch):
    monkeypatch.setenv("DEPLOYER_STATE_DIR", str(project.home / "state"))


def sh(script):
    """A command that also counts its runs."""
    return ["sh", "-c", f"echo >> runs; {script}"]


def runs(project):
    return (project.path / "runs").read_text().count("\n")


def test_retries_back_off_until_it_works(project):
    retry = {"attempts": 5, "delay": "10ms", "max_delay": "30ms"}
    ended = invoke("run", project.plan({"command": {"run": sh("test $(wc -l < runs) = 4"), "retry": retry}}))
    assert not ended.expect(0, "deployed").step.verified
    pauses = [e["message"].split()[-1] for e in ended.events if e.get("message", "").startswith("trying again")]
    assert pauses == ["0.01s", "0.02s", "0.03s"]


@pytest.mark.parametrize(
    ("script", "retry", "reason", "count"),
    [
        ("exit 1", {"attempts": 3}, "command-failed", 3),
        ("echo denied; exit 1", {"attempts": 3, "match": "timed out"}, "command-failed", 1),
        ("echo stale; exit 1", {"repairs": [{"match": "^stale", "run": ["true"]}]}, "command-failed", 2),
        ("echo stale; exit 1", {"repairs": [{"match": "stale", "run": ["false"]}]}, "repair-failed", 1),
        ("kill -KILL 0", {}, "command-failed", 1),
    ],
)
def test_giving_up(project, script, retry, reason, count):
    plan = project.plan({"command": {"run": sh(script), "retry": {"delay": "0s", **retry}}})
    assert "no rollback command" in invoke("run", plan).expect(1, "failed", reason).step.not_undone[0]
    assert runs(project) == count


def test_only_the_repair_that_matches_runs(project):
    repairs = [{"match": "disk", "run": ["touch", "wrong"]}, {"match": "Error: stale", "run": ["touch", "cured"]}]
    script = r"test -f cured || { printf '\033[31mError\033[0m: stale\n'; exit 1; }"
    invoke("run", project.plan({"command": {"run": sh(script), "retry": {"repairs": repairs, "delay": "0s"}}})).expect(
        0
    )
    assert runs(project) == 2 and not (project.path / "wrong").exists()


def test_a_last_line_that_shows_failure_counts_although_the_log_is_slow(project):
    plan = project.plan({"command": {"run": sh("seq 8; printf FATAL"), "fail_on": "FATAL"}})
    result = deployer.run(plan, on_event=lambda event: time.sleep(0.1 * (event["event"] == "log")))
    assert (result.exit_code, result.reason) == (1, "command-failed")


def test_a_program_that_is_missing_is_a_refusal_only_while_nothing_has_run(project):
    plan = project.plan({"command": {"run": ["./deploy"], "retry": {"attempts": 2, "delay": "0s"}}})
    invoke("run", plan).expect(3, "refused", "cannot-start")
    project.write("deploy", '#!/bin/sh\nrm "$0"; exit 1').chmod(0o755)
    invoke("run", plan).expect(1, "failed", "cannot-start")


@pytest.mark.parametrize(
    ("script", "settings", "wait", "reason"),
    [
        ("sleep 60", {}, {"timeout": "300ms"}, "timeout"),
        ("while echo .; do sleep 0.05; done", {"timeout": "300ms"}, {}, "timeout"),
        ("exit 1", {"retry": {"attempts": 99, "delay": "1h"}}, {"deadline": "1s"}, "deadline"),
    ],
)
def test_deadlines(project, script, settings, wait, reason):
    invoke("run", project.plan({"command": {"run": sh(script), **settings}, "wait": wait})).expect(1, reason=reason)


def test_when_changed_follows_the_arguments_and_the_inputs(project):
    plan = project.plan({"command": {"run": sh("true"), "inputs": ["schema.sql"]}, "when": "changed"})
    for content, outcome in (("one", "deployed"), ("one", "unchanged"), ("two", "deployed")):
        project.write("schema.sql", content)
        invoke("run", plan).expect(0, outcome)
    assert runs(project) == 2


def test_a_folder_is_an_input(project):
    plan = project.plan({"command": {"run": sh("true"), "inputs": ["sql"]}, "when": "changed"})
    project.write("sql/1.sql", "")
    (project.path / "sql/loop").symlink_to(project.path)
    for name, outcome in (("1.sql", "deployed"), ("1.sql", "unchanged"), ("more/2.sql", "deployed")):
        project.write(f"sql/{name}", "one")
        invoke("run", plan).expect(0, outcome)


def test_steps_are_rolled_back_in_reverse_and_a_failed_rollback_needs_attention(project):
    def step(name, run="true", rollback="true"):
        undo = ["sh", "-c", f"echo {name} >> undone; {rollback}"]
        return {"name": name, "command": {"run": [run], "rollback": undo}}

    migrate = {"name": "migrate", "command": {"run": ["true"]}}
    plan = project.plan(migrate, step("a"), step("b"), step("c", "false"), step("never"))
    assert invoke("run", plan).expect(1, "rolled-back").result.steps[0].not_undone
    assert (project.path / "undone").read_text().split() == ["c", "b", "a"]
    invoke("run", project.plan(step("d", "false", "false"))).expect(4, "needs-attention")


def test_the_example_plan(project, tmp_path):
    plan, site = ROOT / "plans/local-site.yaml", tmp_path / "site"

    def release(command, **variables):
        return invoke(command, plan, {"folder": str(site), **variables}, yes=True)

    assert release("run", version="1").expect(0, "deployed").step.verified
    release("run", version="1.10").expect(0, "deployed")
    assert release("run", version="3", health="broken").expect(1, "rolled-back", "check-failed").step.verified
    assert (site / "current/version").read_text() == "1.10\n"
    release("rollback").expect(0, "rolled-back")
    assert (site / "current/version").read_text() == "1\n"
    release("status").expect(0, "healthy")
    (site / "notes.txt").write_text("not the plan's")
    release("destroy").expect(0, "destroyed")
    assert [file.name for file in site.iterdir()] == ["notes.txt"]
