"""What a plan gets without asking for it, and what works with no plan."""

import shutil
import subprocess

import pytest

from deployer.targets.steamcmd.install import Install

pytestmark = pytest.mark.usefixtures("in_process")


def deploy(steam, *builds, env=None):
    for build in builds:
        steam.publish(build)
        run = steam.project.run(env=env).expect(0, "deployed")
    return run


def by_name(steam, command, *args):
    return steam.project.deployer(command, "--target", "steamcmd", "--name", steam.folder, *args)


def test_a_snapshot_is_taken_when_there_is_room(steam, monkeypatch):
    steam.plan(served=True)
    deploy(steam, "100", "101")
    diff = by_name(steam, "rollback", "--dry-run").expect(0).step["diff"]
    assert {"+ app 740 build 100 (public)", "- maps/101.bsp", "~ version"} <= set(diff)
    by_name(steam, "rollback", "--yes").expect(0, "rolled-back")
    assert steam.build == "100" and steam.controls[-2:] == ["stop", "start"]

    monkeypatch.setattr(Install, "free_space", lambda install: install.size())
    assert "too little room for a snapshot" in deploy(steam, "102").text


def test_commands_with_a_secret_are_not_recorded_and_so_need_the_plan(steam):
    steam.plan(served=True, env={"RCON": "{{ rcon }}"}, secrets={"rcon": {"env": "RCON_PASSWORD"}})
    deploy(steam, "100", "101", env={"RCON_PASSWORD": "open-sesame"})
    (record,) = (steam.project.home / "state").glob("*/record")
    assert "open-sesame" not in record.read_text()
    for command in ("rollback", "destroy"):
        assert by_name(steam, command, "--yes").expect(3).result["reason"] == "no-stop"
    assert steam.build == "101" and len(steam.servers) == 1
    by_name(steam, "rollback", "--yes", "--allow", "no-stop").expect(0)
    assert steam.build == "100"


def test_status_and_destroy_with_no_plan_use_the_recorded_commands(steam):
    steam.plan(served=True)
    deploy(steam, "100")
    subprocess.run(["game", "stop"], check=True)
    assert by_name(steam, "status").expect(4).step["details"]["outside_changes"] == ["the game server is not running"]
    steam.project.run("--force").expect(0)
    by_name(steam, "destroy", "--yes").expect(0, "destroyed")
    assert not steam.servers and not steam.manifest.exists()


def test_a_new_platform_or_mod_is_a_change(steam):
    for settings in ({}, {"platform": "linux"}, {"platform": "linux", "mod": "cstrike"}):
        steam.plan(**settings)
        steam.project.run().expect(0, "deployed")
    steam.project.run().expect(0, "unchanged")


def test_a_server_that_nothing_stops_or_watches_does_not_pass(steam):
    steam.plan(start=["true"])
    run = deploy(steam, "100")
    assert "nothing shows that the game server runs" in run.text and not run.step["verified"]

    with subprocess.Popen([shutil.copy(shutil.which("sleep"), steam.folder / "bin"), "600"]) as server:
        try:
            steam.plan()
            steam.publish("101")
            assert steam.project.run().expect(3).result["reason"] == "no-stop"
            steam.plan(start=["true"], step={"checks": [{"command": ["true"]}]})
            run = deploy(steam, "101")
            assert f"(process {server.pid}) was not restarted" in run.text and not run.step["verified"]
        finally:
            server.kill()


def test_a_run_with_no_update_records_the_commands_that_the_plan_has_now(steam):
    steam.plan(served=True, env={"RCON": "{{ rcon }}"}, secrets={"rcon": {"env": "RCON_PASSWORD"}})
    deploy(steam, "100", "101", env={"RCON_PASSWORD": "open-sesame"})
    assert "no `running` command tells" in by_name(steam, "status").text
    steam.plan(served=True)
    steam.project.run().expect(0, "unchanged")
    assert "no `running` command tells" not in by_name(steam, "status").text
    by_name(steam, "rollback", "--yes").expect(0, "rolled-back")
    assert steam.build == "100" and steam.controls[-2:] == ["stop", "start"]
