"""A machine with the SteamCMD stand-in on its PATH, and a game server to stop and start."""

import json
import os
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from testkit.harness import clean_environment

APP = 740
_WRAPPER = """#!/bin/sh
{python} -S {standin} {world} "$@"
status=$?
if [ $status = 42 ]; then echo "steamcmd.sh[$$]: Restarting steamcmd by request..."; exec "$0" "$@"; fi
exit $status
"""
_CONTROL = """#!/bin/sh
cd {world}
alive() {{ [ -f pid ] && grep -qs "^State:.[^Z]" "/proc/$(cat pid)/status"; }}
[ "$1" = running ] || echo "$1" >> control.log
case $1 in
  start) "$DEPLOYER_INSTALL_DIR/bin/server" & echo $! > pid; echo $! >> pids ;;
  stop) alive && kill "$(cat pid)" && rm pid ;;
  running) alive ;;
esac
status=$?
if [ -f "hang-after-$1" ]; then echo $$ > hanging; while [ -f "hang-after-$1" ]; do sleep 0.05; done; fi
exit $status
"""


def game_files(build, **more):
    server = f"#!/bin/sh\necho build {build} is up\nexec sleep 600\n"
    return {"bin/server": server, "cfg/server.cfg": "shipped", f"maps/{build}.bsp": "map", "version": build, **more}


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


class Steam:
    def __init__(self, project):
        self.project = project
        self.world = project.path.parent / "steam-world"
        self.folder = project.path.parent / "my game"
        self.home = project.path.parent / "steam-home"
        self.caches = [self.home / "Steam/appcache" / name for name in ("appinfo.vdf", "packageinfo.vdf")]
        self.manifest = self.folder / f"steamapps/appmanifest_{APP}.acf"
        (self.world / "bin").mkdir(parents=True)
        self.home.mkdir()
        paths = {"python": sys.executable, "standin": Path(__file__).with_name("standin.py"), "world": self.world}
        for name, text in (("steamcmd", _WRAPPER), ("game", _CONTROL)):
            (self.world / "bin" / name).write_text(text.format(**{k: shlex.quote(str(v)) for k, v in paths.items()}))
            (self.world / "bin" / name).chmod(0o755)
        project.env |= {"PATH": f"{self.world / 'bin'}:{clean_environment(self.home)['PATH']}", "HOME": str(self.home)}
        self._state = self.world / "steam.json"
        app = {"branches": {}, "builds": {}}
        self._state.write_text(json.dumps({"apps": {APP: app}, "accounts": {}, "faults": {}}))
        self.publish("100")

    def change(self, edit):
        state = json.loads(self._state.read_text())
        edit(state)
        self._state.write_text(json.dumps(state))

    def publish(self, build, branch="public", password=None, files=None):
        def edit(state):
            state["apps"][str(APP)]["builds"][build] = files or game_files(build)
            state["apps"][str(APP)]["branches"][branch] = {"build": build, "password": password}

        self.change(edit)

    def faults(self, **faults):
        """Replaces the faults, and forgets the calls so far."""
        self.change(lambda state: state.update(faults=faults))
        for name in ("calls.jsonl", "control.log", "hanging"):
            (self.world / name).unlink(missing_ok=True)

    def account(self, name, **account):
        self.change(lambda state: state["accounts"].update({name: account}))

    def calls(self, kind):
        return [call for call in map(json.loads, self._lines("calls.jsonl")) if kind in call]

    @property
    def controls(self):
        return self._lines("control.log")

    @property
    def hanging(self):
        return next(map(int, self._lines("hanging")), None)

    @property
    def servers(self):
        return [pid for pid in map(int, self._lines("pids")) if is_alive(pid)]

    @property
    def build(self):
        return self.read("version")

    def read(self, name):
        return (self.folder / name).read_text()

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def plan(self, *, served=False, step=None, secrets=None, **settings):
        commands = {name: ["game", name] for name in ("stop", "start", "running")} if served else {}
        target = {"app": APP, "install_dir": str(self.folder), "retry_delay": "0s", **commands, **settings}
        step = {"steamcmd": target, "wait": {"stable_for": "0s"}, **(step or {})}
        return self.project.plan(step, secrets=secrets or {})

    def _lines(self, name):
        file = self.world / name
        return file.read_text().splitlines() if file.exists() else []


@pytest.fixture
def steam(project, monkeypatch):
    """Also for commands that run within the test's own process."""
    made = Steam(project)
    for name, value in {**project.env, "DEPLOYER_STATE_DIR": str(project.home / "state")}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    yield made
    for marker in made.world.glob("hang-after-*"):
        marker.unlink()
    for pid in made.servers:
        os.kill(pid, signal.SIGKILL)
