"""The objects that do a `steamcmd` step's work, and the locks on them. Each is made on first use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deployer.caching import cached_property
from deployer.contracts.context import Context
from deployer.contracts.store import state_directory
from deployer.targets.steamcmd import disk, health, recorded
from deployer.targets.steamcmd.client import Client
from deployer.targets.steamcmd.home import SteamHome, find_program
from deployer.targets.steamcmd.install import Install
from deployer.targets.steamcmd.manifest import Build
from deployer.targets.steamcmd.server import Server
from deployer.targets.steamcmd.settings import SteamcmdSettings
from deployer.targets.steamcmd.snapshots import Snapshots


class Parts:
    def __init__(self, settings: SteamcmdSettings, context: Context) -> None:
        self._given = settings
        self._context = context

    @cached_property
    def home(self) -> SteamHome:
        settings, path = self._given, self._context.sources.path
        home, named = settings.home or settings.env.get("HOME") or "~", settings.executable
        named = str(path(named)) if named and "/" in named else named
        return SteamHome(path(home), find_program(named, settings.env.get("PATH")), settings.env)

    @cached_property
    def path(self) -> Path:
        return Path(os.path.realpath(self._context.sources.path(self._given.install_dir)))

    @cached_property
    def recalled(self) -> tuple[SteamcmdSettings, Path] | None:
        return None if self._context.policy.has_plan else recorded.recall(self._given, self._context)

    @property
    def settings(self) -> SteamcmdSettings:
        """The plan's, or with no plan those of the last good run."""
        return self.recalled[0] if self.recalled else self._given

    @cached_property
    def install(self) -> Install:
        return Install(self.path, self._given.app, self.settings.saves, self._foreign_folders)

    @cached_property
    def server(self) -> Server:
        folder = self.recalled[1] if self.recalled else self._context.sources.base
        return Server(self.settings, self._context, self.install, folder)

    @cached_property
    def snapshots(self) -> Snapshots:
        return Snapshots(self.install, self._context)

    @cached_property
    def client(self) -> Client:
        return Client(self._given, self._context, self.home, self.install)

    @cached_property
    def published(self) -> dict[str, str]:
        """Asked once in a run, since each question is a login."""
        with disk.translated("run SteamCMD"), self.steam():
            return self.client.published()

    @property
    def wanted(self) -> Build:
        branch = self._given.branch.lower()
        return Build(self._given.app, branch, self.published.get(branch) or None)

    @property
    def options(self) -> str:
        return f"platform: {self._given.platform or 'default'}, mod: {self._given.mod or 'none'}"

    def look(self, server: Server | None = None) -> health.InstallStatus:
        install = self.install
        with disk.translated("read the install"):
            manifest, unfinished = install.manifest(), install.unfinished.read() is not None
            missing = install.missing(self.settings.files)
            options = install.options.read()
        running = server.is_running() if server and manifest else None
        return health.InstallStatus(manifest, missing, unfinished, running, options)

    def _foreign_folders(self) -> list[Path]:
        return [*self.home.roots, self.home.lock_file.parent, state_directory().resolve()]

    @contextmanager
    def steam(self) -> Iterator[None]:
        with disk.exclusively(self._context, self.home.lock_file, f"SteamCMD in {self.home.path}"):
            yield

    @contextmanager
    def changing(self, doing: str) -> Iterator[None]:
        with disk.translated(doing):
            self.install.make_work_folder()
            with disk.exclusively(self._context, self.install.work / "lock", str(self.install.path)):
                yield
