"""The `steamcmd` target."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from deployer.caching import cached_property
from deployer.contracts.protocols import Destroys, Prunes, Target
from deployer.contracts.store import Location
from deployer.contracts.values import Diff, Finding, Leftover, Observation, Recorded, Rendered, Version, digest
from deployer.errors import Evidence, Failed, Invalid, Refused
from deployer.targets.steamcmd import discovery, disk, health, preflight, recorded, uninstall
from deployer.targets.steamcmd.parts import Parts
from deployer.targets.steamcmd.settings import SteamcmdSettings, scriptable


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
    def _parts(self) -> Parts:
        return Parts(self.settings, self.context)

    def render(self) -> Rendered:
        settings, self._deploys = self.settings, True
        for secret in (settings.password, settings.branch_password, settings.guard_code):
            self.context.hide(secret)
        wanted = settings.model_dump(include={"app", "install_dir", "branch", "platform", "mod"}, exclude_none=True)
        text = "".join(f"{key}: {value}\n" for key, value in wanted.items())
        return Rendered({"app": text}, digest(wanted), preflight.advice(settings, self.context.policy.checked))

    def locate(self) -> Location:
        try:
            path = scriptable(str(self._parts.path))
        except ValueError as error:
            raise Invalid(f"`install_dir`: {error}") from None
        return Location(recorded.key_for(path), f"the install in {path}", None, path)

    def data_paths(self) -> Sequence[Path]:
        return [self._parts.path]

    def records(self) -> Sequence[Recorded]:
        return recorded.list_records()

    def live(self) -> Version | None:
        with disk.translated("read the install"):
            manifest = self._parts.install.manifest()
            # A run that was killed may have left half a manifest, or moved it aside as a repair.
            unreadable = manifest is None or manifest.build.number is None
            if unreadable and self._parts.install.unfinished.read() and (last := self._parts.snapshots.last()):
                return last.version
        return manifest.build.as_version() if manifest else None

    def observe(self, version: Version) -> Observation:
        server = self._parts.server
        seen = self._parts.look(server)
        return health.judge(seen, version, server.started, server.crashes)

    def prove(self, version: Version, observation: Observation) -> Sequence[str]:
        alive = (
            self._parts.install.processes().items() & self._earlier_processes.items() if self._earlier_processes else ()
        )
        unproven = [f"{name} (process {pid}) was not restarted, so it runs the earlier build" for pid, name in alive]
        if self._parts.server.launched and not (self._parts.settings.running or self.context.policy.checked):
            unproven.append("nothing shows that the game server runs. Give the step a `running` command or a check")
        return unproven

    def outside_changes(self, version: Version) -> Sequence[str]:
        seen = self._parts.look(self._parts.server)
        if seen.manifest and seen.manifest.build.id != version.id:
            return [f"someone has installed {seen.manifest.build.label}"]
        if seen.fault:
            return [seen.fault[1]]
        return ["the game server is not running"] if seen.running is False else []

    def commit(self, version: Version) -> None:
        if self._deploys:
            recorded.remember(self.settings, self._parts.path, self.context)

    def after_unchanged(self) -> None:
        recorded.remember(self.settings, self._parts.path, self.context)

    def diagnose(self, version: Version, suspects: Sequence[str]) -> Sequence[Evidence]:
        log = self._parts.server.log_tail() if self._parts.server.launched else ""
        return [Evidence("output of the start command", log)] if log else []

    def preflight(self) -> Sequence[Finding]:
        settings, install = self.settings, self._parts.install
        with disk.translated("read the install"):
            findings = preflight.local_findings(settings, self._parts.home, install)
            if not all(map(self._is_waived, findings)):
                return findings  # before SteamCMD runs, perhaps as the wrong user
            findings += preflight.branch_findings(
                self._parts.published, self._parts.wanted.branch, bool(settings.branch_password)
            )
            if (manifest := install.manifest()) and self.diff().changed:
                size = install.size() if settings.snapshot else 0
                findings += preflight.space_findings(install.free_space(), size, manifest.size)
                findings += preflight.stop_findings(settings, self._parts.server, install)
        return findings

    def diff(self) -> Diff:
        return health.difference(self._parts.look(), self._parts.wanted, self.context.policy.force, self._parts.options)

    def restore_point(self, live: Version) -> Version | None:
        with self._parts.changing("take a snapshot"):
            seen, snapshots = self._parts.look(), self._parts.snapshots
            if seen.unfinished:  # today's files are half of something; what came before them is not
                return last.version if (last := snapshots.last()) else None
            if not (seen.fault and snapshots.find(live)):
                # With no `stop`, a save that is written during the update would be rolled back with it.
                settings = self._parts.settings
                snapshots.take(live, settings.snapshot if settings.stop else bool(settings.snapshot))
        return live

    def apply(self) -> Version:
        wanted, install, noted = self._parts.wanted, self._parts.install, self.context.journal.noted
        if noted and noted == self.live() and not self.diff().changed and self._parts.server.is_running() is not False:
            return noted  # an interrupted run got past `start`, and the players need not be thrown off again
        if not recorded.recall(self.settings, self.context):  # else those that worked stay, until these have
            recorded.remember(self.settings, self._parts.path, self.context)
        before = self.live()
        with self._parts.changing("update the install"):
            with self._parts.steam():  # first, so that the server is not down while another update has its turn
                self.context.journal.note(wanted.as_version())
                self._parts.server.stop()
                self._parts.snapshots.finish_restoring()
                running = install.processes()
                installed = self._parts.client.update(wanted, server_stopped=self.settings.stop is not None)
            install.options.write(self._parts.options)
            self._earlier_processes = running if installed.as_version() != before else {}
            self.context.journal.note(installed.as_version())
            if not self.settings.files and not any(stamp.program for _, stamp in install.files()):
                self.context.warn(f"{install.path} holds no executable. Name the server's binary under `files`")
            self._parts.server.start()
        return installed.as_version()

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        with disk.translated("read the snapshots"):
            why = self._parts.snapshots.why_not_restorable(to)
        advice = "" if self._parts.settings.snapshot else ". `snapshot: true` keeps a way back from later updates"
        return [Finding("no-snapshot", why + advice)] if why else self._unknown_commands()

    def diff_rollback(self, to: Version) -> Sequence[str]:
        with disk.translated("read the snapshots"):
            live, snapshot = self.live(), self._parts.snapshots.find(to)
            files = self._parts.snapshots.preview(snapshot) if snapshot else []
        return [*([f"- {live.label}"] if live else []), f"+ {to.label}", *files]

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        with self._parts.changing("roll back"):
            self._earlier_processes = {}
            for finding in self.preflight_rollback(to):
                if not self._is_waived(finding):
                    raise Failed(finding.guard, finding.message)
            snapshot, live = self._parts.snapshots.find(to), self.live()
            assert snapshot
            if live == to and not self._parts.install.unfinished.read() and not self._parts.snapshots.differs(snapshot):
                return to
            self._parts.server.stop()
            self._parts.snapshots.restore(snapshot)
            self._parts.server.start()
        return to

    def withdraw(self, version: Version | None) -> None:
        if self._parts.server.stopped_earlier_server:  # as when someone has deleted the manifest to cure an update
            cause = (
                "the game server ran before and was stopped, but with no app manifest there was no build to go back to"
            )
            state = "It has been started on the new files" if self._parts.server.launched else "It is still down"
            raise Failed("no-snapshot", f"{cause}. {state}")
        with self._parts.changing("stop the server"):
            if self.settings.start and (self._parts.server.launched or not self._parts.install.unfinished.read()):
                self._parts.server.stop()

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        return self._parts.snapshots.leftovers(live, earlier)

    def remove(self, leftover: Leftover) -> None:
        with self._parts.changing(f"remove {leftover.label}"):
            self.context.retry.write(lambda: self._parts.snapshots.remove(leftover.id))

    def doomed(self) -> Sequence[str]:
        install = self._parts.install
        with disk.translated("read the install"):
            files = uninstall.shipped_files(install)
            there = files or install.manifest_file.exists() or self._parts.install.snapshots.exists()
        if there and self._unknown_commands() and not self.context.allows("no-stop"):
            raise Refused("no-stop", preflight.UNKNOWN_COMMANDS.message)
        what = f"app {install.app} in {install.path}: its manifest, its snapshots and {len(files)} files"
        return [f"{what} that SteamCMD installed and nobody changed. Everything else stays"] if there else []

    def destroy(self) -> None:
        install = self._parts.install
        if not install.path.exists():
            return
        with self._parts.changing("remove the install"):
            self._parts.server.stop()
            self.context.retry.write(lambda: uninstall.uninstall(install, self.context.checkpoint))
            if left := sum(1 for _ in install.files()):
                self.context.warn(f"kept {left} files in {install.path}, which may be saves or settings")

    def _unknown_commands(self) -> list[Finding]:
        return [] if self.context.policy.has_plan or self._parts.recalled else [preflight.UNKNOWN_COMMANDS]

    def _is_waived(self, finding: Finding) -> bool:
        return finding.guard in self.guards and self.context.allows(finding.guard)
