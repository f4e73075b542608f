"""A game server that the SteamCMD stand-in installs. Version N is build N, and what is pruned is its snapshot."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from integration.platforms.base import SECRET, SECRET_VALUE, Platform, local_locks
from integration.steamcmd.fixtures import APP, Steam, game_files
from testkit.waiting import eventually

# It says which build it was started from, which the files on disk cannot.
_SERVER = "#!/bin/sh\nexport GAME_BUILD={}\nexec sleep 3600\n"
_CRASH = "#!/bin/sh\necho cannot reach the database\n"


class Steamcmd(Platform):
    recreates = False
    local_state = True

    def __init__(self, project, fixture):
        super().__init__(project, fixture)
        self.steam = Steam(project)
        self.steam.account("alice", password=SECRET)
        self.cleanup.callback(self._kill_servers)

    def step(self, release):
        self._publish(release.version, release.broken)
        commands = {name: ["game", name] for name in ("stop", "start", "running")}
        login = {"username": "alice", "password": SECRET_VALUE} if release.secret else {}
        where = {"app": APP, "install_dir": str(self.steam.folder)}
        return {"steamcmd": {**where, **commands, **login, "snapshot": True, "retry_delay": "0s"}}

    def wait(self, release):
        return {"stable_for": "3s", "timeout": "8s"} if release.broken else {}

    def deploy_by_hand(self, version):
        self._publish(version, broken=False)
        for cache in self.steam.caches:
            cache.unlink(missing_ok=True)
        env = {**self.project.env, "DEPLOYER_INSTALL_DIR": str(self.steam.folder)}
        update = f'steamcmd +force_install_dir "$DEPLOYER_INSTALL_DIR" +login anonymous +app_update {APP} +quit'
        subprocess.run(
            ["sh", "-c", f"game stop; {update} && game start"], env=env, stdout=subprocess.DEVNULL, check=True
        )
        self.await_serving(version)

    def sicken(self):
        self._kill_servers()

    def instances(self):
        if not (self.steam.folder / "version").exists():
            return []
        build = int(self.steam.build)
        return [(started := self._started_from(pid), started == build) for pid in self._servers()] or [(build, False)]

    def rollouts(self):
        return self.steam.controls.count("start")

    def locks(self):
        return local_locks(self.project)

    def litter(self):
        return [*super().litter(), *(f"another server, {pid}" for pid in self._servers()[1:])]

    def stored(self):
        return {
            int(folder.name.rpartition("-")[2]) for folder in self.steam.folder.glob(f".deployer/snapshots/{APP}-*")
        }

    def _publish(self, version, broken):
        server = _CRASH if broken else _SERVER.format(version)
        self.steam.publish(str(version), files={**game_files(str(version)), "bin/server": server})

    def _servers(self):
        """In a long story, the ID of a server that ended may by now be another process's."""
        return [pid for pid in self.steam.servers if f"DEPLOYER_INSTALL_DIR={self.steam.folder}\0" in _environment(pid)]

    def _started_from(self, pid):
        return int(eventually(lambda: re.search(r"\bGAME_BUILD=(\d+)", _environment(pid)), 30)[1])

    def _kill_servers(self):
        for pid in self._servers():
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: not self._servers())


def _environment(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/environ").read_text(errors="replace")
    return ""
