"""SteamCMD timed out waiting for AppInfo with each game update, until both of its caches were deleted."""

import subprocess

from testkit.invoke import invoke


def by_hand(steam):
    commands = ["+force_install_dir", steam.folder, "+login", "anonymous", "+app_update", "740", "+quit"]
    return subprocess.run(["steamcmd", *commands], capture_output=True, text=True).stdout


def test_the_default_plan_cures_it_unattended(steam, project):
    project.plan({"steamcmd": {"app": 740, "install_dir": str(steam.folder)}})
    assert "fully installed" in by_hand(steam)
    login = steam.home / "Steam/config/config.vdf"
    login.parent.mkdir()
    login.write_text("alice")

    steam.publish("101")
    steam.faults(spoilt_caches=True, cold_cache=True)
    steam.caches[0].unlink()  # what other wrappers do, and not enough
    assert "Timed out waiting for AppInfo update" in by_hand(steam)
    project.run().expect(0, "deployed")
    assert steam.build == "101"

    steam.publish("102")
    steam.faults(update_spoils_caches=1, cold_cache=True)
    warnings = project.run().expect(0, "deployed").step["warnings"]
    assert sum("appinfo.vdf and packageinfo.vdf" in warning for warning in warnings) == 1
    assert (steam.build, login.read_text()) == ("102", "alice")


def test_when_the_network_is_to_blame_it_gives_up_with_nothing_touched(steam):
    steam.faults(appinfo_down=True)
    result = invoke("run", steam.plan(served=True, attempts=3)).expect(3, "refused", "appinfo-timeout").result
    assert (result.retryable, len(steam.calls("login")), steam.controls) == (True, 3, [])
