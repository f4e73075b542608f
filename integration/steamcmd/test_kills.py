"""The real process is killed while SteamCMD or one of the server's commands waits at a chosen point."""

import itertools
from pathlib import Path

import pytest

from deployer.errors import Interrupted
from deployer.targets.steamcmd import disk
from integration.steamcmd.fixtures import game_files, is_alive
from integration.steamcmd.test_rollback import game
from testkit.invoke import invoke
from testkit.waiting import eventually


def kill_at(steam, point):
    marker = steam.world / f"hang-{point}"
    marker.touch()
    steam.faults(hang_at=point)
    started = steam.project.start("run", "plan.yaml")
    waiting = eventually(lambda: steam.hanging)
    started.process.kill()
    started.finish()
    marker.unlink()
    eventually(lambda: not is_alive(waiting) and not any(Path(c["script"]).exists() for c in steam.calls("script")))
    steam.faults()


@pytest.fixture
def plan(steam):
    made = steam.plan(served=True, snapshot=True)
    invoke("run", made).expect(0)
    steam.write("world.sav", "played")
    steam.publish("101")
    return made


@pytest.mark.parametrize("point", ["after-stop", "download", "commit", "manifest", "after-commit", "after-start"])
def test_the_next_run_finishes_with_an_empty_state_directory(steam, plan, point, monkeypatch, tmp_path):
    kill_at(steam, point)
    invoke("status", plan).expect(4)
    monkeypatch.setenv("DEPLOYER_STATE_DIR", str(tmp_path / "empty"))
    invoke("run", plan).expect(0, "deployed")
    assert game(steam) == {**game_files("101"), "world.sav": "played"}
    eventually(lambda: len(steam.servers) == 1)


def test_the_same_release_is_carried_on_and_its_server_outlives_deployer(steam, plan):
    kill_at(steam, "commit")
    assert steam.project.run().expect(0, "deployed").result["release"] == 2
    steam.project.deployer("status", "plan.yaml").expect(0, "healthy")
    assert (steam.build, len(steam.servers)) == ("101", 1)


def test_a_run_that_is_killed_during_its_checks_restarts_nothing_again(steam, plan):
    steam.plan(served=True, step={"checks": [{"command": ["game", "check"]}]})
    kill_at(steam, "after-check")
    server = steam.servers
    invoke("run", plan).expect(0, "deployed")
    assert (steam.controls, steam.calls("update"), steam.servers) == (["check"], [], server)


@pytest.mark.parametrize("point", ["commit", "manifest"])
def test_rollback_after_a_kill_returns_to_the_last_good_build(steam, plan, point):
    kill_at(steam, point)
    steam.write("world.sav", "played since")
    invoke("rollback", plan).expect(0, "rolled-back")
    assert game(steam).items() >= {**game_files("100"), "world.sav": "played since"}.items()
    assert len(steam.servers) == 1


@pytest.mark.parametrize(("command", "build"), [("rollback", "100"), ("run", "101")])
@pytest.mark.parametrize("moves", [1, 4, 6])
def test_a_rollback_that_ends_between_two_files(steam, plan, monkeypatch, moves, command, build):
    invoke("run", plan).expect(0)
    count, move = itertools.count(), disk.move

    def move_a_few(source, destination):
        if next(count) == moves:
            raise Interrupted
        move(source, destination)

    monkeypatch.setattr(disk, "move", move_a_few)
    invoke("rollback", plan).expect(130)
    invoke(command, plan).expect(0)
    assert game(steam) == {**game_files(build), "world.sav": "played"}
    assert len(steam.servers) == 1
