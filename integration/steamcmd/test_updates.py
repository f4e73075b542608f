import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from deployer.engine.request import Named
from integration.steamcmd.fixtures import is_alive
from testkit.invoke import invoke
from testkit.waiting import eventually


def installed(steam, **settings):
    """Build 100 is live and 101 is out."""
    plan = steam.plan(**settings)
    invoke("run", plan).expect(0, "deployed")
    steam.publish("101")
    steam.faults()
    return plan


def test_install_skip_and_update_through_every_harmless_oddity(steam):
    plan = steam.plan(served=True, files="bin/server")
    steam.faults(ansi=True, decimal_comma=True, self_updates=1, cold_cache=True)
    assert invoke("run", plan).expect(0, "deployed").step.live == "app 740 build 100 (public)"
    first_server = steam.servers

    steam.faults()
    assert invoke("run", plan).expect(0, "unchanged").step.verified
    assert (steam.calls("update"), steam.controls, len(steam.calls("login"))) == ([], [], 1)

    steam.publish("101")  # the warm cache still says 100
    steam.write("cfg/server.cfg", "edited")
    assert invoke("diff", plan).step.diff == ["- app 740 build 100 (public)", "+ app 740 build 101 (public)"]
    assert steam.build == "100"
    invoke("run", plan).expect(0, "deployed")
    assert (steam.build, steam.controls, steam.read("cfg/server.cfg")) == ("101", ["stop", "start"], "edited")
    assert len(steam.servers) == 1 and steam.servers != first_server


def test_a_stale_cache_under_a_root_that_only_the_output_names(steam, tmp_path):
    steam.change(lambda state: state.update(root=str(tmp_path / "elsewhere")))
    invoke("run", installed(steam)).expect(0, "deployed")
    assert steam.build == "101"


def test_leaving_a_branch_for_a_lower_build_and_a_misspelt_branch(steam):
    steam.publish("200", "preview")
    invoke("run", steam.plan(branch="preview")).expect(0, "deployed")
    assert "Did you mean `preview`?" in invoke("run", steam.plan(branch="prevew")).expect(3).result.cause
    assert steam.build == "200"
    invoke("run", steam.plan()).expect(0, "deployed")
    assert steam.build == "100"


@pytest.mark.parametrize(
    ("faults", "updates"),
    [
        ({"bytes_per_connection": 125}, 8),  # more than `attempts`, since each gets further
        ({"stuck_manifest": True}, 3),
        ({"published_meanwhile": "102"}, 1),
        ({"login_timeouts": 2}, 1),
        ({"cut_info": True}, 1),
    ],
    ids=str,
)
def test_faults_that_are_cured(steam, faults, updates):
    plan = installed(steam)
    steam.publish("102", "other")
    steam.faults(**faults)
    invoke("run", plan).expect(0, "deployed")
    assert steam.build == faults.get("published_meanwhile", "101")
    assert len(steam.calls("update")) == updates
    assert not any("validate" in call["update"] for call in steam.calls("update"))


@pytest.mark.parametrize(
    ("faults", "reason", "updates"),
    [
        ({"disk_full": True, "always_exit_0": True}, "disk-full", 1),
        ({"does_nothing": True}, "no-outcome", 2),
        ({"keeps_old_build": True}, "wrong-build", 2),
        ({"corrupt_chunks": True}, "update-damaged", 3),
        ({"most_logins": 1}, "rate-limited", 0),
    ],
    ids=str,
)
def test_an_update_that_changed_no_file_brings_the_old_server_back(steam, faults, reason, updates):
    plan = installed(steam, served=True, attempts=3)
    steam.faults(**faults)
    step = invoke("run", plan).expect(1, "rolled-back", reason).step
    assert (step.live, step.verified) == ("app 740 build 100 (public)", True)
    assert (len(steam.calls("update")), len(steam.servers)) == (updates, 1)


def test_success_on_the_wrong_branch_is_a_failure(steam):
    steam.publish("100", "preview")
    steam.faults(ignores_branch=True)
    invoke("run", steam.plan(branch="preview")).expect(1, "failed", "wrong-branch")


def test_validation_as_a_repair_keeps_what_it_overwrites(steam):
    steam.publish("100", files={"version": "100", "cfg/server.cfg": "shipped", "world.db": "empty"})
    plan = installed(steam, validate="repair", saves="*.db", stop=["true"])
    steam.publish("101", files={"version": "101", "cfg/server.cfg": "shipped", "world.db": "empty"})
    steam.write("cfg/server.cfg", "edited")
    steam.write("world.db", "played")
    steam.faults(corrupt_chunks=True)
    invoke("run", plan).expect(0, "deployed")
    assert ["validate" in call["update"] for call in steam.calls("update")] == [False, False, True]
    assert [copy.read_text() for copy in steam.folder.glob(".deployer/kept/*/cfg/server.cfg")] == ["edited"]
    assert steam.read("world.db") == "played"


def test_a_licence_and_a_platform(steam):
    steam.change(lambda state: state["apps"]["740"].update(paid=True, platform="windows"))
    steam.account("alice", password="pw")
    invoke("run", steam.plan()).expect(1, "failed", "no-subscription")
    invoke("run", steam.plan(username="alice", password="pw")).expect(1, "failed", "invalid-platform")
    assert len(steam.calls("update")) == 2
    ended = invoke("run", steam.plan(username="alice", password="pw", platform="windows")).expect(0, "deployed")
    assert "alice pw" not in ended.text


@pytest.mark.parametrize(
    ("guard", "settings", "reason"),
    [
        (None, {"password": "wrong"}, "login-failed"),
        (None, {}, "login-failed"),
        ("app", {"password": "right"}, "steam-guard"),
        ("app", {"password": "right", "guard_code": "WRONG"}, "login-failed"),
        ("mobile", {"password": "right"}, "steam-guard"),
    ],
    ids=str,
)
def test_a_login_failure_is_not_retried(steam, guard, settings, reason):
    steam.account("alice", password="right", guard=guard, code="C0DE5")
    steam.faults(always_prompts=True)
    result = invoke("run", steam.plan(served=True, username="alice", **settings)).expect(3, "refused", reason).result
    assert (len(steam.calls("login")), steam.controls, result.retryable) == (1, [], False)
    assert not steam.folder.exists()


def test_credentials_stay_out_of_arguments_output_and_files(steam, tmp_path):
    steam.account("alice", password="pass word;+quit", guard="email", code="C0DE5")
    steam.publish("200", "locked", password="branch-key")
    secrets = {"password": "pass word;+quit", "guard_code": "C0DE5", "branch_password": "branch-key"}
    ended = invoke("run", steam.plan(username="alice", branch="locked", **secrets)).expect(0, "deployed")
    written = [f.read_text() for top in (steam.folder, steam.project.home) for f in top.rglob("*") if f.is_file()]
    for secret in secrets.values():
        assert secret not in f"{ended.text} {steam.calls('argv')} {written}"
    for call in steam.calls("script"):
        assert (call["mode"], call["folder_mode"]) == (0o600, 0o700)
        assert not (tmp_path / call["script"]).parent.exists()


@pytest.mark.parametrize(
    ("faults", "wait", "reason"),
    [
        ({"repeats_progress": True}, {"timeout": "2s"}, "stalled"),
        ({"hang_at": "download"}, {"deadline": "4s"}, "deadline"),
    ],
    ids=str,
)
def test_a_download_that_goes_nowhere_is_ended(steam, faults, wait, reason):
    steam.faults(**faults)
    invoke("run", steam.plan(step={"wait": wait}, attempts=2)).expect(1, "failed", reason)
    eventually(lambda: not is_alive(steam.hanging))


def test_silence_is_no_stall_while_the_download_grows(steam):
    steam.faults(silent_tenths=45)
    invoke("run", steam.plan(step={"wait": {"timeout": "3s"}})).expect(0, "deployed")
    assert len(steam.calls("update")) == 1


def test_a_server_that_will_not_stop_is_not_updated(steam):
    installed(steam, served=True)
    server = steam.servers
    invoke("run", steam.plan(served=True, stop=["false"])).expect(1, "rolled-back", "stop-failed")
    assert (steam.build, steam.servers, steam.calls("update")) == ("100", server, [])


def test_a_running_server_with_no_stop_command_does_not_pass_for_the_new_build(steam):
    installed(steam, served=True)
    invoke("run", steam.plan(served=True, stop=None)).expect(3, "refused", "no-stop")
    assert (steam.build, steam.controls) == ("100", [])
    assert "nothing verifies" in invoke("validate", steam.plan(served=True, running=None)).expect(0).step.warnings[0]


def test_commands_that_come_with_the_game(steam):
    script = str(steam.folder / "control")
    steam.publish("100", files={"control": "#!/bin/sh\n"})
    invoke("run", steam.plan(stop=[script], start=[script], running=[script])).expect(0, "deployed")


def test_a_start_command_that_never_returns(steam):
    plan = steam.plan(start=["sleep", "600"], command_timeout="200ms")
    assert "in the background" in invoke("run", plan).expect(1, "failed", "start-failed").step.cause


def test_a_check_by_port_goes_to_this_machine(steam):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        plan = steam.plan(step={"checks": [{"tcp": listener.getsockname()[1]}]})
        assert "passed on the game server" in invoke("run", plan).expect(0, "deployed").text


def test_status_with_no_plan(steam):
    named = Named("steamcmd", str(steam.folder))
    invoke("status", named).expect(4, reason="not-deployed")
    installed(steam)
    assert invoke("status", named).expect(0, "healthy").step.live == "app 740 build 100 (public)"
    steam.manifest.write_text(steam.manifest.read_text()[:80])
    invoke("status", named).expect(4, reason="bad-manifest")
    assert steam.calls("argv") == []


def test_plans_that_share_a_steam_home_take_turns(steam):
    steam.faults(silent_tenths=5)
    plans = [
        steam.project.plan({"steamcmd": {"app": 740, "install_dir": name}}, name=name, file=f"{name}.yaml")
        for name in ("one", "two")
    ]
    with ThreadPoolExecutor() as pool:
        ends = list(pool.map(lambda plan: invoke("run", plan).expect(0, "deployed"), plans))
    assert any("waiting for another run to finish with SteamCMD" in ended.text for ended in ends)


def test_refusals_before_steamcmd_runs(steam):
    invoke("run", steam.plan(executable="./nowhere")).expect(3, reason="no-steamcmd")
    steam.folder.write_text("a file")
    invoke("run", steam.plan()).expect(3, reason="install-dir")
    assert steam.calls("argv") == []


def test_an_install_of_another_user_is_refused_before_steamcmd_runs(steam, monkeypatch):
    plan = installed(steam)
    monkeypatch.setattr(os, "getuid", lambda: steam.manifest.stat().st_uid + 1)
    assert "Run deployer as that user" in invoke("run", plan).expect(3, "refused", "other-user").result.cause
    assert (steam.calls("argv"), steam.build) == ([], "100")
    invoke("run", plan, allow=frozenset({"other-user"})).expect(0, "deployed")


def test_root_does_not_make_the_first_install_in_the_folder_of_another_user(steam, monkeypatch):
    steam.folder.mkdir()
    os.chown(steam.folder, os.getuid() or 12345, -1)
    monkeypatch.setattr(os, "getuid", lambda: 0)
    invoke("run", steam.plan()).expect(3, "refused", "other-user")
