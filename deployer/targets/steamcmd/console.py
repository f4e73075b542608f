"""One watched run of SteamCMD, on a terminal of its own: on a pipe it holds its output back."""

import os
import pty
import re
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from deployer import process
from deployer.clock import describe
from deployer.contracts.context import Context
from deployer.contracts.values import Observation, State
from deployer.errors import Failed
from deployer.parallel import Task
from deployer.report.masking import MASK, without_escapes
from deployer.targets.steamcmd.home import SteamHome
from deployer.targets.steamcmd.transcript import Progress, Transcript, fatal_error, is_noise, progress_in, root_in

_KEPT_LINES = 200_000  # a large app's info has tens of thousands
_LONGEST_LINE = 65536
# Waits on a pipe from deployer, so that the password goes even when deployer is killed.
_CLEANUP = ["/bin/sh", "-c", "trap '' TERM INT HUP; read _; rm -rf -- \"$0\""]
# SteamCMD echoes its script. A password may be too short for the usual masking.
_ECHOED_SECRET = re.compile(r'(^(?:Steam>\s*)?login (?:"[^"]*"|\S+) |-betapassword ).+')


@contextmanager
def _script(commands: Sequence[Sequence[str]]) -> Iterator[Path]:
    """It stays until SteamCMD has ended, which reads it again after updating itself."""
    lines = (" ".join(word if re.fullmatch(r"[\w@.-]+", word) else f'"{word}"' for word in c) for c in commands)
    with (
        tempfile.TemporaryDirectory(prefix="deployer-steamcmd-") as folder,
        subprocess.Popen([*_CLEANUP, folder], stdin=subprocess.PIPE, start_new_session=True),
    ):
        script = Path(folder, "script")
        script.touch(mode=0o600)
        script.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        yield script


class _Terminal:
    """Reads the terminal in a thread, and keeps what it shows."""

    def __init__(self, terminal: int, home: SteamHome, echo: Callable[[str], None]) -> None:
        self.lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self.progress: Progress | None = None
        self.distinct_lines = 0  # a stalled download repeats one line, which is no sign of activity
        self.stuck = False
        self._seen: set[int] = set()
        self._home = home
        self._echo = echo
        self.reader = Task(lambda: self._read(terminal))

    def _read(self, terminal: int) -> None:
        pending = b""
        with suppress(OSError):  # how a terminal says that its other end has closed
            while chunk := os.read(terminal, _LONGEST_LINE):
                *whole, pending = re.split(rb"[\r\n]+", pending + chunk)
                # A prompt has no line break.
                if len(pending) > _LONGEST_LINE or fatal_error(_text(pending)):
                    whole, pending = [*whole, pending], b""
                for raw in whole:
                    self._take(_text(raw))
        os.close(terminal)
        self._take(_text(pending))

    def _take(self, line: str) -> None:
        if not line.strip():
            return
        self.lines.append(line)
        if root := root_in(line):
            self._home.learn(root)
        if progress := progress_in(line):
            self.progress = progress
        elif not is_noise(line):
            self._echo(line)
        if hash(line) not in self._seen and not is_noise(line):
            self._seen.add(hash(line))
            self.distinct_lines += 1
        self.stuck |= fatal_error(line) is not None


def _text(raw: bytes) -> str:
    return _ECHOED_SECRET.sub(rf"\1{MASK}", without_escapes(raw.decode(errors="replace")))


def run(
    context: Context,
    home: SteamHome,
    commands: Sequence[Sequence[str]],
    *,
    doing: str,
    stall: float,
    limit: float,
    echo: Callable[[str], None] = lambda line: None,
    growth: Callable[[], Hashable] = lambda: None,
) -> Transcript:
    """`stall` is the default for `wait.timeout`. `growth` is a sign of activity beside the output and the log."""
    logs, end = home.log_sizes(), context.clock.monotonic() + limit
    stalled = None

    def look() -> Observation:
        if child.poll() is not None or terminal.stuck:
            return Observation(State.HEALTHY, "SteamCMD has ended")
        at = terminal.progress
        summary = f"{doing}: {at.phase} {at.percent // 5 * 5:.0f}%" if at else doing
        if context.clock.monotonic() >= end:
            return Observation(State.FAILED, f"SteamCMD ran for more than {describe(limit)}: {summary}", "deadline")
        activity = (terminal.distinct_lines, sum(home.log_sizes().values()), growth())
        return Observation(State.PROGRESSING, summary, progress=activity, timeout=stall)

    with _script(commands) as script:
        ours, theirs = pty.openpty()
        terminal = _Terminal(ours, home, echo)
        argv = [str(home.program), "+runscript", str(script), "+quit"]
        try:
            with process.spawn(argv, home.path, home.env, stdin=theirs, stdout=theirs, stderr=theirs) as child:
                try:
                    context.wait(look, poll=0.25)
                except Failed as failure:
                    if failure.reason != "timeout":
                        raise
                    stalled = failure.cause
                code = child.poll()
        finally:
            os.close(theirs)
            terminal.reader.done.wait(2)
    return Transcript(list(terminal.lines.copy()), code, home.logged_since(logs), stalled)
