"""The `steamcmd` target."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from deployer.contracts.protocols import Destroys, Prunes, Target
from deployer.contracts.store import Location, state_directory
from deployer.contracts.values import Diff, Finding, Leftover, Observation, Rendered, Version, digest
from deployer.errors import DeployerError, Evidence, Failed, Invalid
from deployer.targets.steamcmd import discovery, disk, health, uninstall
from deployer.targets.steamcmd.client import Client
from deployer.targets.steamcmd.home import SteamHome, find_program
from deployer.targets.steamcmd.install import Install
from deployer.targets.steamcmd.manifest import Build
from deployer.targets.steamcmd.server import Server
from deployer.targets.steamcmd.settings import SteamcmdSettings, scriptable
from deployer.targets.steamcmd.snapshots import Snapshots, name_of


class SteamcmdTarget(Target[SteamcmdSettings], Prunes, Destroys):
    settings_type = SteamcmdSettings
    repairs_itself = follows_upstream = True
    guards = {
        "disk-space": "starts a snapshot that may fill the disk",
        "no-stop": "replaces the files under a server that goes on running the earlier build",
        "other-user": "writes files that the install's owner may be unable to change",
        "unknown-branch": "asks for a branch that Steam does not list",
    }

    @classmethod
    def settings_for_name(cls, name: str, namespace: str | None) -> SteamcmdSettings:
        """The name is the install directory; the namespace, if it holds several apps, is the app ID."""
        return discovery.settings_for_folder(name, namespace)

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Any] | None:
        return discovery.step_for(path)

    @cached_property
    def _home(self) -> SteamHome:
        settings, path = self.settings, self.context.sources.path
        home, named = settings.home or settings.env.get("HOME") or "~", settings.executable
        named = str(path(named)) if named and "/" in named else named
        return SteamHome(path(home), find_program(named, settings.env.get("PATH")), settings.env)

    @cached_property
    def _install(self) -> Install:
        path = Path(os.path.realpath(self.context.sources.path(self.settings.install_dir)))
        return Install(path, self.settings.app, self.settings.saves, self._foreign_folders)

    @cached_property
    def _server(self) -> Server:
        return Server(self.settings, self.context, self._install)

    @cached_property
    def _snapshots(self) -> Snapshots:
        return Snapshots(self._install, self.context)

    @cached_property
    def _client(self) -> Client:
        return Client(self.settings, self.context, self._home, self._install)

    @cached_property
    def _published(self) -> dict[str, str]:
        """Asked once in a run, since each question is a login."""
        with disk.translated("run SteamCMD"), self._steam():
            return self._client.published()

    @property
    def _wanted(self) -> Build:
        branch = self.settings.branch.lower()
        return Build(self.settings.app, branch, self._published.get(branch) or None)

    def render(self) -> Rendered:
        settings = self.settings
        for secret in (settings.password, settings.branch_password, settings.guard_code):
            self.context.hide(secret)
        wanted = settings.model_dump(include={"app", "install_dir", "branch", "platform", "mod"}, exclude_none=True)
        advice = []
        if settings.start and not settings.stop:
            advice.append("with no `stop` command, a server that is running has its files replaced under it")
        if settings.start and not (settings.running or self.context.policy.checked):
            advice.append("with no `running` command and no checks, a server that crashes at its start goes unnoticed")
        text = "".join(f"{key}: {value}\n" for key, value in wanted.items())
        return Rendered({"app": text}, digest(wanted), advice)

    def locate(self) -> Location:
        try:
            path = scriptable(str(self._install.path))
        except ValueError as error:
            raise Invalid(f"`install_dir`: {error}") from None
        return Location(f"steamcmd {path}", f"the install in {path}", None, path)

    def data_paths(self) -> Sequence[Path]:
        return [self._install.path]

    def live(self) -> Version | None:
        with disk.translated("read the install"):
            manifest = self._install.manifest()
            # A run that was killed may have left half a manifest, or moved it aside as a repair.
            unreadable = manifest is None or manifest.build.number is None
            if unreadable and self._install.unfinished.read() and (last := self._snapshots.last()):
                return last.version
        return manifest.build.as_version() if manifest else None

    def observe(self, version: Version) -> Observation:
        server = self._server
        seen = self._look(server)
        return health.judge(seen, version, server.started, server.crashes)

    def diagnose(self, version: Version, suspects: Sequence[str]) -> Sequence[Evidence]:
        log = self._server.log_tail() if self._server.launched else ""
        return [Evidence("output of the start command", log)] if log else []

    def preflight(self) -> Sequence[Finding]:
        with disk.translated("read the install"):
            findings = self._local_findings()
            if not all(finding.guard in self.guards and self.context.allows(finding.guard) for finding in findings):
                return findings  # before SteamCMD runs, perhaps as the wrong user
            findings += health.branch_findings(
                self._published, self._wanted.branch, bool(self.settings.branch_password)
            )
            if (manifest := self._install.manifest()) and self.diff().changed:
                sizes = (stamp.size for stamp in self._install.inventory().values()) if self.settings.snapshot else ()
                findings += health.space_findings(shutil.disk_usage(self._install.path).free, sum(sizes), manifest.size)
                if not self.settings.stop and self._server.is_running():
                    cause = "the game server is running, and would go on running the earlier build"
                    findings.append(Finding("no-stop", f"{cause}. Give the step a `stop` command"))
        return findings

    def diff(self) -> Diff:
        return health.difference(self._look(), self._wanted, self.context.policy.force)

    def restore_point(self, live: Version) -> Version | None:
        with self._changing("take a snapshot"):
            seen, snapshots = self._look(), self._snapshots
            if seen.unfinished:  # today's files are half of something; what came before them is not
                return last.version if (last := snapshots.last()) else None
            if not (seen.fault and snapshots.find(live)):
                if self.settings.snapshot:
                    self.context.journal.own([name_of(live)])
                    self.context.say(f"taking a snapshot of {live.label}")
                snapshots.take(live, with_files=self.settings.snapshot)
        return live

    def apply(self) -> Version:
        wanted, install, noted = self._wanted, self._install, self.context.journal.noted
        if noted and noted == self.live() and not self.diff().changed and self._server.is_running() is not False:
            return noted  # an interrupted run got past `start`, and the players need not be thrown off again
        with self._changing("update the install"):
            with self._steam():  # first, so that the server is not down while another update has its turn
                self.context.journal.note(wanted.as_version())
                self._stop()
                self._snapshots.finish_restoring()
                installed = self._client.update(wanted, server_stopped=self.settings.stop is not None)
            self.context.journal.note(installed.as_version())
            if not self.settings.files and not any(stamp.program for _, stamp in install.files()):
                self.context.warn(f"{install.path} holds no executable. Name the server's binary under `files`")
            self._start()
        return installed.as_version()

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        with disk.translated("read the snapshots"):
            why_not_restorable = self._snapshots.why_not_restorable(to)
        advice = "" if self.settings.snapshot else ". `snapshot: true` keeps a way back from later updates"
        return [Finding("no-snapshot", why_not_restorable + advice)] if why_not_restorable else []

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        with self._changing("roll back"):
            if findings := self.preflight_rollback(to):
                raise Failed(findings[0].guard, findings[0].message)
            snapshot, live = self._snapshots.find(to), self.live()
            assert snapshot
            if live == to and not self._install.unfinished.read() and not self._snapshots.differs(snapshot):
                return to
            self._stop()
            self._snapshots.restore(snapshot)
            self._start()
        return to

    def withdraw(self, version: Version | None) -> None:
        if self._server.stopped_earlier_server:  # as when someone has deleted the manifest to cure an update
            cause = (
                "the game server ran before and was stopped, but with no app manifest there was no build to go back to"
            )
            state = "It has been started on the new files" if self._server.launched else "It is still down"
            raise Failed("no-snapshot", f"{cause}. {state}")
        with self._changing("stop the server"):
            if self.settings.start and (self._server.launched or not self._install.unfinished.read()):
                self._stop()

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        folder, needed = self._install.snapshots, {name_of(version) for version in earlier}
        return [
            Leftover(
                name,
                f"the snapshot {name}",
                needed_by_live=live is not None and name == name_of(live),
                needed_by_earlier=name in needed,
                gone=not os.path.lexists(folder / name),
            )
            for name in sorted(self.context.journal.owned)
        ]

    def remove(self, leftover: Leftover) -> None:
        with self._changing(f"remove {leftover.label}"):
            self.context.retry.write(lambda: self._snapshots.remove(leftover.id))

    def doomed(self) -> Sequence[str]:
        install = self._install
        with disk.translated("read the install"):
            files = uninstall.shipped_files(install)
            there = files or install.manifest_file.exists() or self._install.snapshots.exists()
        what = f"app {install.app} in {install.path}: its manifest, its snapshots and {len(files)} files"
        return [f"{what} that SteamCMD installed and nobody changed. Everything else stays"] if there else []

    def destroy(self) -> None:
        install = self._install
        if not install.path.exists():
            return
        with self._changing("remove the install"):
            self._stop()
            self.context.retry.write(lambda: uninstall.uninstall(install, self.context.checkpoint))
            if left := sum(1 for _ in install.files()):
                self.context.warn(f"kept {left} files in {install.path}, which may be saves or settings")

    def _look(self, server: Server | None = None) -> health.InstallStatus:
        install = self._install
        with disk.translated("read the install"):
            manifest, unfinished = install.manifest(), install.unfinished.read() is not None
            missing = install.missing(self.settings.files)
        return health.InstallStatus(manifest, missing, unfinished, server.is_running() if server and manifest else None)

    def _local_findings(self) -> list[Finding]:
        path, findings = self._install.path, []
        if self._home.program is None:
            name = self.settings.executable or "steamcmd"
            findings.append(Finding("no-steamcmd", f"cannot find the program {name}. Install it, or set `executable`"))
        nearest = next(folder for folder in (path, *path.parents) if folder.exists())
        if path == path.parent or not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            findings.append(Finding("install-dir", f"{nearest} is not a folder that this user can install into"))
        elif (owner := self._install.owner()) not in (None, os.getuid()):
            findings.append(Finding("other-user", f"{path} belongs to the user {owner}. Run deployer as that user"))
        return findings

    def _stop(self) -> None:
        install = self._install
        was_unfinished = install.unfinished.read() is not None
        install.unfinished.write(f"{self.context.plan} release {self.context.journal.release}\n")
        try:
            self._server.stop(may_be_down=was_unfinished or install.manifest() is None)
        except DeployerError:
            if not was_unfinished:  # starting a server that may still run could make two
                install.unfinished.clear()
            raise

    def _start(self) -> None:
        self._server.start()
        self._install.unfinished.clear()

    def _foreign_folders(self) -> list[Path]:
        return [*self._home.roots, self._home.lock_file.parent, state_directory().resolve()]

    @contextmanager
    def _steam(self) -> Iterator[None]:
        with disk.exclusively(self.context, self._home.lock_file, f"SteamCMD in {self._home.path}"):
            yield

    @contextmanager
    def _changing(self, doing: str) -> Iterator[None]:
        with disk.translated(doing):
            self._install.make_work_folder()
            with disk.exclusively(self.context, self._install.work / "lock", str(self._install.path)):
                yield
