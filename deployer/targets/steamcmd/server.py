"""The plan's commands for the game server."""

import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from deployer import process
from deployer.clock import describe
from deployer.contracts.context import Context
from deployer.contracts.values import Observation, State
from deployer.errors import DeployerError, Evidence, Failed, Refused
from deployer.files import read_tail
from deployer.targets.steamcmd.install import Install
from deployer.targets.steamcmd.settings import SteamcmdSettings


class Server:
    def __init__(self, settings: SteamcmdSettings, context: Context, install: Install, folder: Path) -> None:
        """The commands run in `folder`."""
        self.launched = False  # this run has called `start`
        self.started = False  # and it returned, and the server has not been stopped since
        self.stopped_earlier_server = False  # this run has stopped a server that ran before it
        self.crashes = 0
        self._was_running = False
        self._settings = settings
        self._context = context
        self._install = install
        self._folder = folder
        self._log = install.work / "server.log"

    def is_running(self) -> bool | None:
        """None if the plan has no way to tell."""
        if not self._settings.running:
            return None
        running = self._run(self._settings.running).code == 0
        self.crashes += self.started and self._was_running and not running
        self._was_running = running
        return running

    def stop(self) -> None:
        """The install counts as unfinished from now until `start` has returned."""
        install = self._install
        was_unfinished = install.unfinished.read() is not None
        install.unfinished.write(f"{self._context.plan} release {self._context.journal.release}\n")
        try:
            self._stop(may_be_down=was_unfinished or install.manifest() is None)
        except DeployerError:
            if not was_unfinished:  # starting a server that may still run could make two
                install.unfinished.clear()
            raise

    def start(self) -> None:
        if self._settings.start:
            self._start(self._settings.start)
        self._install.unfinished.clear()

    def _stop(self, may_be_down: bool) -> None:
        """Many stop commands fail when there is nothing to stop, which `may_be_down` excuses."""
        argv, self.started = self._settings.stop, False
        if not argv:
            return
        try:
            if (running := self.is_running()) is False:
                return
            self._context.say(f"stopping the game server: {shlex.join(argv)}")
            ended = self._context.retry.write(lambda: self._run(argv))
        except Refused as error:
            if may_be_down and error.reason == "cannot-start":  # it may be one of the game's own files
                return
            raise
        if ended.code and not (may_be_down if not self._settings.running else self.is_running() is False):
            cause = f"`{shlex.join(argv)}` {process.describe_exit(ended.code)}, so the server may still run"
            advice = "" if self._settings.running else ". If it was down already, a `running` command can tell"
            output = process.tail(ended.stdout + ended.stderr)
            raise Failed("stop-failed", cause + advice, [Evidence("its output", output)] if output else [])
        if self._settings.running:
            self._context.wait(self._look_until_stopped, poll=1)
        self.stopped_earlier_server |= bool(running) and not self.launched

    def _start(self, argv: Sequence[str]) -> None:
        self._context.say(f"starting the game server: {shlex.join(argv)}")
        child = self._context.retry.write(lambda: self._launch(argv))
        self.launched = True
        end = self._context.clock.monotonic() + self._settings.command_timeout
        name = f"`{shlex.join(argv)}`"

        def look() -> Observation:
            if code := child.poll():
                return Observation(State.FAILED, f"{name} {process.describe_exit(code)}", "start-failed")
            if code == 0:
                return Observation(State.HEALTHY, f"{name} exited 0")
            if self._context.clock.monotonic() >= end:
                limit = describe(self._settings.command_timeout)
                cause = f"{name} did not return within {limit}. It must leave the server in the background"
                return Observation(State.FAILED, cause, "start-failed")
            return Observation(State.PROGRESSING, f"waiting for {name} to return", timeout=float("inf"))

        try:
            self._context.wait(look, poll=0.25)
        except Failed:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
            raise
        self.started, self.crashes, self._was_running = True, 0, False

    def log_tail(self) -> str:
        with suppress(OSError), self._log.open("rb") as file:
            return process.tail(read_tail(file))
        return ""

    def _look_until_stopped(self) -> Observation:
        if self.is_running():
            waiting = "the game server still runs after its stop command"
            return Observation(State.PROGRESSING, waiting, timeout=self._settings.command_timeout)
        return Observation(State.HEALTHY, "the game server has stopped")

    def _launch(self, argv: Sequence[str]) -> "subprocess.Popen[bytes]":
        """In a session of its own and writing to a file, so that nothing ties the server to deployer."""
        with suppress(FileNotFoundError):
            self._log.replace(self._log.with_suffix(".log.1"))
        self._log.touch(mode=0o600)
        try:
            with self._log.open("ab") as log:
                return subprocess.Popen(
                    argv,
                    cwd=self._folder,
                    env={**os.environ, **self._env(argv)},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            raise Failed("start-failed", f"cannot start {argv[0]}: {error}") from error

    def _run(self, argv: Sequence[str]) -> process.Finished:
        context, limit = self._context, self._settings.command_timeout
        ended = process.capture(argv, context.clock, timeout=limit, cwd=self._folder, env=self._env(argv))
        if ended.code is None:
            raise Refused("timeout", f"`{shlex.join(argv)}` ran for more than {describe(limit)} (command_timeout)")
        return ended

    def _env(self, argv: Sequence[str]) -> Mapping[str, str]:
        self._context.sources.require_known(repr([argv, self._settings.env]))
        return {"DEPLOYER_INSTALL_DIR": str(self._install.path), **self._settings.env}
