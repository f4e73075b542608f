"""The `steamcmd` target."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from deployer.contracts.protocols import Destroys, Prunes, Target
from deployer.contracts.store import Location, state_directory
from deployer.contracts.values import Diff, Finding, Leftover, Observation, Recorded, Rendered, Version, digest
from deployer.errors import Evidence, Failed, Invalid, Refused
from deployer.targets.steamcmd import discovery, disk, health, preflight, recorded, uninstall
from deployer.targets.steamcmd.client import Client
from deployer.targets.steamcmd.home import SteamHome, find_program
from deployer.targets.steamcmd.install import Install
from deployer.targets.steamcmd.manifest import Build
from deployer.targets.steamcmd.server import Server
from deployer.targets.steamcmd.settings import SteamcmdSettings, scriptable
from deployer.targets.steamcmd.snapshots import Snapshots


class SteamcmdTarget(Target[SteamcmdSettings], Prunes, Destroys):
    settings_type = SteamcmdSettings
    repairs_itself = follows_upstream = True
    guards = preflight.GUARDS

    _deploys = False  # this command renders the step
    _earlier_processes: Mapping[int, str] = {}  # of the game, and still there when its files were changed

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
    def _path(self) -> Path:
        return Path(os.path.realpath(self.context.sources.path(self.settings.install_dir)))

    @cached_property
    def _recalled(self) -> tuple[SteamcmdSettings, Path] | None:
        return None if self.context.policy.has_plan else recorded.recall(self.settings, self.context)

    @property
    def _settings(self) -> SteamcmdSettings:
        """The plan's, or with no plan those of the last deploy."""
        return self._recalled[0] if self._recalled else self.settings

    @cached_property
    def _install(self) -> Install:
        return Install(self._path, self.settings.app, self._settings.saves, self._foreign_folders)

    @cached_property
    def _server(self) -> Server:
        folder = self._recalled[1] if self._recalled else self.context.sources.base
        return Server(self._settings, self.context, self._install, folder)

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

    @property
    def _options(self) -> str:
        return f"platform: {self.settings.platform or 'default'}, mod: {self.settings.mod or 'none'}"

    def render(self) -> Rendered:
        settings, self._deploys = self.settings, True
        for secret in (settings.password, settings.branch_password, settings.guard_code):
            self.context.hide(secret)
        wanted = settings.model_dump(include={"app", "install_dir", "branch", "platform", "mod"}, exclude_none=True)
        advice = []
        if settings.start and not settings.stop:
            advice.append("with no `stop` command, a server that is running has its files replaced under it")
        if settings.start and not (settings.running or self.context.policy.checked):
            advice.append("with no `running` command and no checks, nothing verifies that the server runs")
        text = "".join(f"{key}: {value}\n" for key, value in wanted.items())
        return Rendered({"app": text}, digest(wanted), advice)

    def locate(self) -> Location:
        try:
            path = scriptable(str(self._path))
        except ValueError as error:
            raise Invalid(f"`install_dir`: {error}") from None
        return Location(recorded.key_for(path), f"the install in {path}", None, path)

    def data_paths(self) -> Sequence[Path]:
        return [self._path]

    def records(self) -> Sequence[Recorded]:
        return recorded.list_records()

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

    def prove(self, version: Version, observation: Observation) -> Sequence[str]:
        alive = self._install.processes().items() & self._earlier_processes.items() if self._earlier_processes else ()
        unproven = [f"{name} (process {pid}) was not restarted, so it runs the earlier build" for pid, name in alive]
        if self._server.launched and not (self._settings.running or self.context.policy.checked):
            unproven.append("nothing shows that the game server runs. Give the step a `running` command or a check")
        return unproven

    def outside_changes(self, version: Version) -> Sequence[str]:
        seen = self._look(self._server)
        if seen.manifest and seen.manifest.build.id != version.id:
            return [f"someone has installed {seen.manifest.build.label}"]
        if seen.fault:
            return [seen.fault[1]]
        return ["the game server is not running"] if seen.running is False else []

    def commit(self, version: Version) -> None:
        if self._deploys:
            recorded.remember(self.settings, self._path, self.context)

    def diagnose(self, version: Version, suspects: Sequence[str]) -> Sequence[Evidence]:
        log = self._server.log_tail() if self._server.launched else ""
        return [Evidence("output of the start command", log)] if log else []

    def preflight(self) -> Sequence[Finding]:
        settings, install = self.settings, self._install
        with disk.translated("read the install"):
            findings = preflight.local_findings(settings, self._home, install)
            if not all(map(self._is_waived, findings)):
                return findings  # before SteamCMD runs, perhaps as the wrong user
            findings += preflight.branch_findings(self._published, self._wanted.branch, bool(settings.branch_password))
            if (manifest := install.manifest()) and self.diff().changed:
                size = install.size() if settings.snapshot else 0
                findings += preflight.space_findings(install.free_space(), size, manifest.size)
                findings += preflight.stop_findings(settings, self._server, install)
        return findings

    def diff(self) -> Diff:
        return health.difference(self._look(), self._wanted, self.context.policy.force, self._options)

    def restore_point(self, live: Version) -> Version | None:
        with self._changing("take a snapshot"):
            seen, snapshots = self._look(), self._snapshots
            if seen.unfinished:  # today's files are half of something; what came before them is not
                return last.version if (last := snapshots.last()) else None
            if not (seen.fault and snapshots.find(live)):
                # With no `stop`, a save that is written during the update would be rolled back with it.
                settings = self._settings
                snapshots.take(live, settings.snapshot if settings.stop else bool(settings.snapshot))
        return live

    def apply(self) -> Version:
        wanted, install, noted = self._wanted, self._install, self.context.journal.noted
        if noted and noted == self.live() and not self.diff().changed and self._server.is_running() is not False:
            return noted  # an interrupted run got past `start`, and the players need not be thrown off again
        if not recorded.recall(self.settings, self.context):  # else those that worked stay, until these have
            recorded.remember(self.settings, self._path, self.context)
        before = self.live()
        with self._changing("update the install"):
            with self._steam():  # first, so that the server is not down while another update has its turn
                self.context.journal.note(wanted.as_version())
                self._server.stop()
                self._snapshots.finish_restoring()
                running = install.processes()
                installed = self._client.update(wanted, server_stopped=self.settings.stop is not None)
            install.options.write(self._options)
            self._earlier_processes = running if installed.as_version() != before else {}
            self.context.journal.note(installed.as_version())
            if not self.settings.files and not any(stamp.program for _, stamp in install.files()):
                self.context.warn(f"{install.path} holds no executable. Name the server's binary under `files`")
            self._server.start()
        return installed.as_version()

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        with disk.translated("read the snapshots"):
            why = self._snapshots.why_not_restorable(to)
        advice = "" if self._settings.snapshot else ". `snapshot: true` keeps a way back from later updates"
        return [Finding("no-snapshot", why + advice)] if why else self._unknown_commands()

    def diff_rollback(self, to: Version) -> Sequence[str]:
        with disk.translated("read the snapshots"):
            live, snapshot = self.live(), self._snapshots.find(to)
            files = self._snapshots.preview(snapshot) if snapshot else []
        return [*([f"- {live.label}"] if live else []), f"+ {to.label}", *files]

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        with self._changing("roll back"):
            self._earlier_processes = {}
            for finding in self.preflight_rollback(to):
                if not self._is_waived(finding):
                    raise Failed(finding.guard, finding.message)
            snapshot, live = self._snapshots.find(to), self.live()
            assert snapshot
            if live == to and not self._install.unfinished.read() and not self._snapshots.differs(snapshot):
                return to
            self._server.stop()
            self._snapshots.restore(snapshot)
            self._server.start()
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
                self._server.stop()

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        return self._snapshots.leftovers(live, earlier)

    def remove(self, leftover: Leftover) -> None:
        with self._changing(f"remove {leftover.label}"):
            self.context.retry.write(lambda: self._snapshots.remove(leftover.id))

    def doomed(self) -> Sequence[str]:
        install = self._install
        with disk.translated("read the install"):
            files = uninstall.shipped_files(install)
            there = files or install.manifest_file.exists() or self._install.snapshots.exists()
        if there and self._unknown_commands() and not self.context.allows("no-stop"):
            raise Refused("no-stop", preflight.UNKNOWN_COMMANDS.message)
        what = f"app {install.app} in {install.path}: its manifest, its snapshots and {len(files)} files"
        return [f"{what} that SteamCMD installed and nobody changed. Everything else stays"] if there else []

    def destroy(self) -> None:
        install = self._install
        if not install.path.exists():
            return
        with self._changing("remove the install"):
            self._server.stop()
            self.context.retry.write(lambda: uninstall.uninstall(install, self.context.checkpoint))
            if left := sum(1 for _ in install.files()):
                self.context.warn(f"kept {left} files in {install.path}, which may be saves or settings")

    def _look(self, server: Server | None = None) -> health.InstallStatus:
        install = self._install
        with disk.translated("read the install"):
            manifest, unfinished = install.manifest(), install.unfinished.read() is not None
            missing = install.missing(self._settings.files)
            options = install.options.read()
        running = server.is_running() if server and manifest else None
        return health.InstallStatus(manifest, missing, unfinished, running, options)

    def _unknown_commands(self) -> list[Finding]:
        return [] if self.context.policy.has_plan or self._recalled else [preflight.UNKNOWN_COMMANDS]

    def _is_waived(self, finding: Finding) -> bool:
        return finding.guard in self.guards and self.context.allows(finding.guard)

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
