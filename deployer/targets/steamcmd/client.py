"""Ask SteamCMD for the newest build and update the app, with repairs between attempts."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from math import inf

from deployer.contracts.context import Context
from deployer.errors import Evidence, Failed, Refused, Transient
from deployer.process import describe_exit, tail
from deployer.targets.steamcmd import console, disk
from deployer.targets.steamcmd.change_log import ChangeLogFile
from deployer.targets.steamcmd.edits import backed_up
from deployer.targets.steamcmd.health import false_success
from deployer.targets.steamcmd.home import SteamHome
from deployer.targets.steamcmd.install import Install
from deployer.targets.steamcmd.manifest import Build, published_builds
from deployer.targets.steamcmd.repairs import RepairPlanner
from deployer.targets.steamcmd.settings import SteamcmdSettings
from deployer.targets.steamcmd.transcript import Repair, SteamError, Transcript, error_in, progress_in, update_error

_QUERY_STALL, _QUERY_LIMIT = 120.0, 900.0
_UPDATE_STALL, _UPDATE_LIMIT = 300.0, 12 * 3600.0
_EMPTY_ANSWERS = 3
_SHARED_REDISTRIBUTABLES = "appmanifest_228980.acf"


class Client:
    """The caller holds the lock on the Steam home."""

    def __init__(self, settings: SteamcmdSettings, context: Context, home: SteamHome, install: Install) -> None:
        self._settings = settings
        self._context = context
        self._home = home
        self._install = install
        self._code_used = False

    def published(self) -> dict[str, str]:
        """Each branch's newest build; empty if Steam will not say. Raises `Refused`."""
        app, planner = str(self._settings.app), RepairPlanner(self._settings.attempts, {Repair.CLEAR_CACHES})
        # Printed twice: on a cold cache the first may only start the request.
        asking = [["app_info_update", "1"], ["app_info_request", app], *[["app_info_print", app]] * 2]
        limit = self._context.policy.wait.deadline or _QUERY_LIMIT
        self._clear_caches()  # a warm cache gives an old build with no error
        cleared, empty_answers = self._home.roots, 0

        def attempt() -> dict[str, str]:
            nonlocal cleared, empty_answers
            doing = "asking Steam for the newest build"
            try:
                transcript = console.run(
                    self._context, self._home, self._script(asking), doing=doing, stall=_QUERY_STALL, limit=limit
                )
            except Failed as failure:
                raise Refused(failure.reason, failure.cause, retryable=True) from failure
            error, builds = error_in(transcript), published_builds(transcript.lines, self._settings.app)
            if not error and not builds and transcript.code:
                error = SteamError("steamcmd-crashed", f"SteamCMD {describe_exit(transcript.code)}", Repair.RETRY)
            if error:
                if self._repair(planner, error) is Repair.NONE:
                    output = "\nIts last output:\n" + tail("\n".join(transcript.lines), 8)
                    retryable = error.repair is not Repair.NONE
                    raise Refused(error.reason, error.cause + (output if retryable else ""), retryable=retryable)
            elif builds and cleared != self._home.roots:  # it named a root whose cache was still warm
                self._clear_caches()
                cleared = self._home.roots
            elif builds or (empty_answers := empty_answers + 1) >= _EMPTY_ANSWERS:
                return builds
            raise self._again(error)

        return self._context.retry.read(attempt, patience=inf)

    def update(self, wanted: Build, server_stopped: bool) -> Build:
        """Returns what is installed once the manifest and the files agree with SteamCMD. Raises `Failed`."""
        settings, install = self._settings, self._install
        repairs = {Repair.CLEAR_CACHES, Repair.DROP_MANIFEST}
        if settings.validation == "repair":
            repairs.add(Repair.VALIDATE)
        planner, before = RepairPlanner(settings.attempts, repairs), install.manifest()
        validate, repair, protected = settings.validation == "always", Repair.RETRY, False
        with ExitStack() as stack:

            def attempt() -> Build:
                nonlocal wanted, validate, repair, protected
                validate |= repair is Repair.VALIDATE
                if (validate or repair is Repair.DROP_MANIFEST) and not protected:
                    stack.enter_context(backed_up(install, self._context, server_stopped))
                    protected = True
                with ChangeLogFile(install).watching(server_stopped):
                    if repair is Repair.DROP_MANIFEST:
                        self._drop_manifests()
                    transcript = self._app_update(validate)
                error, manifest = update_error(transcript, settings.app), install.manifest()
                if not error and manifest and not manifest.fault and manifest.build != wanted:
                    wanted = self._ask_again(wanted)
                missing = None if error else install.missing(settings.files)
                error = error or false_success(transcript, wanted, before, manifest, missing)
                if not error:
                    assert manifest
                    return manifest.build
                seen = (
                    found.done for found in map(progress_in, transcript.lines) if found and found.phase == "downloading"
                )
                repair = self._repair(planner, error, max([*seen, manifest.downloaded if manifest else 0]))
                if repair is Repair.NONE:
                    raise self._failure(error, transcript, planner.runs)
                raise self._again(error)

            return self._context.retry.read(attempt, patience=inf)

    def _again(self, error: SteamError | None) -> Transient:
        """Hands the next attempt, and the pause before it, to the engine's retry."""
        return Transient(error.cause, self._settings.retry_delay) if error else Transient("no usable answer")

    def _ask_again(self, wanted: Build) -> Build:
        """A build may have been published during the update."""
        return replace(wanted, number=self.published().get(wanted.branch) or wanted.number)

    def _app_update(self, validate: bool) -> Transcript:
        settings, context = self._settings, self._context
        # The branch is named even when it is the public one, since SteamCMD remembers the last.
        update = ["app_update", str(settings.app), "-beta", settings.branch]
        update += ["-betapassword", settings.branch_password] if settings.branch_password else []
        mod = [["app_set_config", str(settings.app), "mod", settings.mod]] if settings.mod else []
        script = self._script([*mod, [*update, "validate"] if validate else update], into=str(self._install.path))
        return context.retry.write(
            lambda: console.run(
                context,
                self._home,
                script,
                doing=f"updating app {settings.app}",
                stall=_UPDATE_STALL,
                limit=context.policy.wait.deadline or _UPDATE_LIMIT,
                echo=context.log,
                growth=_throttled(self._install.staged_bytes, context),
            )
        )

    def _script(self, commands: Sequence[list[str]], into: str | None = None) -> list[list[str]]:
        settings = self._settings
        credentials = [] if self._code_used else [word for word in (settings.password, settings.guard_code) if word]
        self._code_used = settings.guard_code is not None
        return [
            *([["@sSteamCmdForcePlatformType", settings.platform]] if settings.platform else []),
            ["@ShutdownOnFailedCommand", "1"],
            ["@NoPromptForPassword", "1"],
            *([["force_install_dir", into]] if into else []),
            ["login", settings.username, *credentials],
            *commands,
            ["quit"],
        ]

    def _repair(self, planner: RepairPlanner, error: SteamError, downloaded: int = 0) -> Repair:
        context, repair = self._context, planner.after(error, downloaded)
        if repair is Repair.RETRY:
            context.say(f"trying again: {error.cause}")
        elif repair is Repair.CLEAR_CACHES:
            self._clear_caches()
            context.warn("repair: deleted appinfo.vdf and packageinfo.vdf, as SteamCMD could not update its app info")
        elif repair is not Repair.NONE:
            action = "validating the files" if repair is Repair.VALIDATE else "moving the app manifest aside"
            context.warn(f"repair: {action}, because twice {error.cause}")
        return repair

    def _clear_caches(self) -> None:
        with disk.translated("delete SteamCMD's cache, which may hide a new build"):
            self._home.clear_caches()

    def _drop_manifests(self) -> None:
        manifest = self._install.manifest_file
        for file in (manifest, manifest.with_name(_SHARED_REDISTRIBUTABLES)):
            if file.exists():
                disk.move(file, self._install.work / "stuck" / file.name)

    def _failure(self, error: SteamError, transcript: Transcript, runs: int) -> Failed:
        texts = {"SteamCMD's last output": "\n".join(transcript.lines), "content_log.txt": transcript.content_log}
        cause = f"{error.cause} (after {runs} attempts)" if runs > 1 else error.cause
        if error.repair is Repair.VALIDATE and self._settings.validation == "never":
            cause += ". `validate: repair` lets SteamCMD check every file"
        return Failed(error.reason, cause, [Evidence(title, tail(text)) for title, text in texts.items() if text])


def _throttled(measure: Callable[[], int], context: Context) -> Callable[[], int]:
    """Measuring a large download takes long, so it gets a tenth of the time at most."""
    due, value = 0.0, 0

    def measured() -> int:
        nonlocal due, value
        if (started := context.clock.monotonic()) >= due:
            value = measure()
            due = started + (context.clock.monotonic() - started) * 10
        return value

    return measured
