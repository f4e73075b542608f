import subprocess

from integration.steamcmd.fixtures import game_files
from testkit.harness import ROOT
from testkit.invoke import invoke


def game(steam):
    files = (file for file in steam.folder.rglob("*") if file.is_file())
    named = {str(file.relative_to(steam.folder)): file for file in files}
    return {name: file.read_text() for name, file in named.items() if not name.startswith((".deployer", "steamapps"))}


def snapshots(steam):
    return sorted(folder.name for folder in steam.folder.glob(".deployer/snapshots/740-*"))


def update_by_hand(steam):
    commands = ["+force_install_dir", steam.folder, "+login", "anonymous", "+app_update", "740", "+quit"]
    subprocess.run(["steamcmd", *commands], check=True, capture_output=True)


def test_a_build_that_crashes_is_rolled_back_with_the_saves_that_it_wrote(steam):
    plan = steam.plan(served=True, snapshot=True)
    invoke("run", plan).expect(0)
    steam.write("saves/old.sav", "day 1")
    steam.write("cfg/server.cfg", "edited")
    crash = '#!/bin/sh\ncd "$DEPLOYER_INSTALL_DIR"\nprintf "day 2" | tee saves/old.sav > saves/new.sav\necho segfault\n'
    steam.publish("101", files={**game_files("101"), "bin/server": crash, "cfg/server.cfg": "shipped anew"})
    plan = steam.plan(served=True, snapshot=True, step={"wait": {"stable_for": "3s", "timeout": "5s"}})
    step = invoke("run", plan).expect(1, "rolled-back").step
    assert "segfault" in step.evidence[0].text
    saves = {"saves/old.sav": "day 2", "saves/new.sav": "day 2", "cfg/server.cfg": "edited"}
    assert game(steam) == {**game_files("100"), **saves}
    assert step.verified and len(steam.servers) == 1


def test_snapshots_are_pruned_and_reach_back_several_releases(steam):
    update_by_hand(steam)
    plan = steam.plan(snapshot=True, stop=["true"], step={"prune": {"keep": 2}})
    for build in ("101", "102", "103"):
        steam.publish(build)
        steam.write("world.sav", f"played on {build}")
        invoke("run", plan).expect(0, "deployed")
    assert snapshots(steam) == ["740-public-101", "740-public-102"]
    invoke("rollback", plan, to=1).expect(0, "rolled-back")
    assert game(steam) == {**game_files("101"), "world.sav": "played on 103"}
    invoke("run", plan).expect(0, "deployed")
    assert game(steam) == {**game_files("103"), "world.sav": "played on 103"}


def test_with_no_snapshot_there_is_no_way_back_and_it_says_so(steam):
    plan = steam.plan(served=True, snapshot=False)
    for build in ("100", "101"):
        steam.publish(build)
        invoke("run", plan).expect(0)
    server = steam.servers
    assert "snapshot: true" in invoke("rollback", plan).expect(3, reason="no-snapshot").result.cause
    assert (steam.build, steam.servers) == ("101", server)
    steam.publish("102")
    step = (
        invoke("run", steam.plan(served=True, snapshot=False, step={"checks": [{"command": ["false"]}]})).expect(4).step
    )
    assert "no usable snapshot" in step.cause and not step.verified


def test_a_snapshot_is_not_laid_over_an_update_that_deployer_did_not_see(steam):
    plan = steam.plan(snapshot=True)
    for build in ("100", "101"):
        steam.publish(build)
        invoke("run", plan).expect(0)
    steam.publish("102")
    update_by_hand(steam)
    invoke("rollback", plan, allow=frozenset({"newer-change"})).expect(3, reason="no-snapshot")
    assert game(steam) == game_files("102")


def test_destroy_takes_only_what_steam_installed(steam):
    steam.write("saves/copied-in.sav", "from the old machine")
    plan = steam.plan(served=True, snapshot=True, saves="maps/*.bsp")
    invoke("run", plan).expect(0)
    steam.publish("101")
    invoke("run", plan).expect(0)
    steam.write("saves/new.sav", "played")
    steam.write("cfg/server.cfg", "edited")
    invoke("destroy", plan).expect(3, reason="needs-consent")
    invoke("destroy", plan, yes=True).expect(0, "destroyed")
    assert sorted(game(steam)) == ["cfg/server.cfg", "maps/101.bsp", "saves/copied-in.sav", "saves/new.sav"]
    assert (steam.servers, snapshots(steam), steam.manifest.exists()) == ([], [], False)


def test_a_first_install_that_fails_its_check_is_stopped_and_started_by_the_next_run(steam):
    invoke("run", steam.plan(served=True, step={"checks": [{"command": ["false"]}]})).expect(1, "failed")
    assert (steam.build, steam.servers) == ("100", [])
    invoke("run", steam.plan(served=True)).expect(0, "deployed")
    assert len(steam.servers) == 1


def test_a_server_that_ran_without_a_manifest_is_not_left_down_quietly(steam):
    plan = steam.plan(served=True)
    invoke("run", plan).expect(0)
    steam.manifest.unlink()
    steam.faults(does_nothing=True)
    assert "It is still down" in invoke("run", plan).expect(4, "needs-attention").step.cause
    steam.faults()
    invoke("run", plan).expect(0, "deployed")
    assert len(steam.servers) == 1


def test_the_example_plan(steam):
    (steam.world / "bin/systemctl").write_text('#!/bin/sh\n[ "$1" = is-active ] && set running\nexec game "$1"\n')
    (steam.world / "bin/systemctl").chmod(0o755)
    variables = {"app": "740", "install_dir": str(steam.folder), "binary": "bin/server"}
    invoke("run", ROOT / "plans/steamcmd-server.yaml", variables).expect(0, "deployed")
    assert (steam.build, len(steam.servers)) == ("100", 1)
