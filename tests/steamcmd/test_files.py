import pytest
from pydantic import ValidationError

from deployer.errors import Invalid
from deployer.targets.steamcmd.change_log import ChangeLog, Entry, lost_programs
from deployer.targets.steamcmd.home import SteamHome
from deployer.targets.steamcmd.install import FileStat, Install
from deployer.targets.steamcmd.settings import SteamcmdSettings
from deployer.targets.steamcmd.snapshots import Action, action_for
from deployer.targets.steamcmd.target import SteamcmdTarget

OLD, NEW, PLAYED = (FileStat(1, time, time, False) for time in (1, 2, 3))
PROGRAM = FileStat(1, 4, 4, True)


@pytest.mark.parametrize(
    ("origin", "now", "then", "action"),
    [
        ("update", NEW, OLD, Action.PUT_BACK),
        ("update", None, OLD, Action.PUT_BACK),
        ("update", PROGRAM, OLD, Action.PUT_BACK),
        ("update", OLD, OLD, Action.NOTHING),
        ("update", None, None, Action.NOTHING),
        ("update", NEW, None, Action.TAKE_AWAY),
        ("unsure", NEW, None, Action.LEAVE),
        ("update", PLAYED, None, Action.LEAVE),
        ("install", PLAYED, OLD, Action.LEAVE),
    ],
)
def test_what_a_rollback_does_with_a_file(origin, now, then, action):
    assert action_for(Entry(1, NEW, origin), now, then) is action


def test_a_save_that_a_running_server_writes_during_an_update_is_not_taken_for_steams():
    changes = ChangeLog()
    changes.add({}, {"map": OLD}, "install")
    changes.add({"map": OLD, "save": OLD}, {"map": NEW, "save": NEW, "autosave": NEW}, "unsure")
    assert {name: entry.origin for name, entry in changes.since(1).items()} == {"map": "install", "autosave": "unsure"}


@pytest.mark.parametrize(
    ("after", "lost"),
    [({}, ["a"]), ({"a": PROGRAM._replace(size=0)}, ["a"]), ({"a": PROGRAM}, []), ({"renamed": PROGRAM}, None)],
)
def test_lost_programs(after, lost):
    assert lost_programs({"a": PROGRAM, "map": OLD}, after) == lost


def test_the_inventory_leaves_out_saves_and_does_not_follow_links(tmp_path):
    for name in ("game/a", "game/world/x/y", "game/b.sav", "game/steamapps/c", "game/.deployer/d", "outside/e"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "game/link").symlink_to(tmp_path / "outside")
    assert sorted(Install(tmp_path / "game", 740, ["world", "*.sav"]).inventory()) == ["a", "link"]


def test_only_the_two_caches_under_known_roots_are_deleted(tmp_path):
    doomed = ["Steam/appcache/appinfo.vdf", "xdg/Steam/appcache/packageinfo.vdf", "tool/appcache/appinfo.vdf"]
    spared = ["Steam/appcache/other.vdf", "Steam/config/config.vdf", "backup/appcache/appinfo.vdf"]
    for name in doomed + spared:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    SteamHome(tmp_path, tmp_path / "tool/steamcmd.sh", {"XDG_DATA_HOME": str(tmp_path / "xdg")}).clear_caches()
    assert [name for name in doomed + spared if (tmp_path / name).exists()] == spared


@pytest.mark.parametrize(
    "bad",
    [
        {"branch": ""},
        {"branch": "+quit"},
        {"branch_password": "a\napp_uninstall 740"},
        {"username": "alice", "password": 'a"b'},
        {"password": "no account"},
        {"files": "../outside"},
        {"saves": "/"},
    ],
)
def test_settings_that_could_change_the_script_or_leave_the_folder(bad):
    with pytest.raises(ValidationError):
        SteamcmdSettings(app=740, install_dir="game", **bad)


def test_finding_the_app_in_a_folder(tmp_path):
    (tmp_path / "steamapps").mkdir()
    text = '"AppState"\n{\n"buildid" "1"\n"UserConfig"\n{\n"BetaKey" "preview"\n}\n}\n'
    for app in (740, 228980):
        (tmp_path / f"steamapps/appmanifest_{app}.acf").write_text(text)
    step = {"app": 740, "install_dir": str(tmp_path), "branch": "preview"}
    assert SteamcmdTarget.recognise(tmp_path) == step
    assert SteamcmdTarget.recognise(tmp_path / "steamapps/appmanifest_740.acf") == step
    assert SteamcmdTarget.recognise(tmp_path / "steamapps") is None
    (tmp_path / "steamapps/appmanifest_90.acf").write_text(text)
    assert SteamcmdTarget.settings_for_name(str(tmp_path), "90").app == 90
    with pytest.raises(Invalid, match="90, 740"):
        SteamcmdTarget.settings_for_name(str(tmp_path), None)
