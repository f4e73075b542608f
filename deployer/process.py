"""Child processes whose whole group ends with them, and with deployer, even when that is killed."""

import os
import signal
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deployer.clock import Clock
from deployer.errors import Refused

# Leads the group and waits on a pipe from deployer; when the pipe closes it kills the group.
_WARDEN = ["/bin/sh", "-c", "trap '' TERM INT HUP; read _; kill -KILL 0"]
_GRACE_SECONDS = 2.0
_KEPT_LINES = 2000
_LONGEST_LINE = 65536


@contextmanager
def spawn(
    argv: Sequence[str], cwd: Path | None = None, env: Mapping[str, str] | None = None, **streams: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a command; on the way out its group gets SIGTERM, then SIGKILL. `env` adds to ours."""
    streams.setdefault("stdin", subprocess.DEVNULL)
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(_WARDEN, stdin=subprocess.PIPE, process_group=0, **quiet) as warden:
        try:
            child = subprocess.Popen(
                argv, cwd=cwd, env={**os.environ, **(env or {})}, process_group=warden.pid, **streams
            )
        except (OSError, ValueError) as error:
            raise Refused("cannot-start", f"cannot start {argv[0]}: {error}") from error
        try:
            yield child
        finally:
            if child.poll() is None:
                os.killpg(warden.pid, signal.SIGTERM)
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_GRACE_SECONDS)
            os.killpg(warden.pid, signal.SIGKILL)
            child.kill()  # in case it moved to a group of its own
            child.wait()


class Running:
    """A started command, with the last lines of its output. `changed` is set when it ends."""

    def __init__(self, child: "subprocess.Popen[bytes]", on_line: Callable[[str], None] | None) -> None:
        self.child = child
        self.bytes_read = 0
        self.changed = threading.Event()
        self._lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._on_line = on_line
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        threading.Thread(target=self._await_exit, daemon=True).start()

    @property
    def code(self) -> int | None:
        return self.child.returncode if self.changed.is_set() else None

    @property
    def output(self) -> str:
        return "\n".join(self._lines.copy())

    def _read(self) -> None:
        assert self.child.stdout
        pending = b""
        with self.child.stdout as stream:
            # In chunks, so that dots or a progress bar with no line break count as life too.
            while chunk := os.read(stream.fileno(), _LONGEST_LINE):
                self.bytes_read += len(chunk)
                *lines, pending = (pending + chunk).split(b"\n")
                if len(pending) > _LONGEST_LINE:
                    lines, pending = [*lines, pending], b""
                self._take(lines)
        self._take([pending] if pending else [])

    def _take(self, lines: Sequence[bytes]) -> None:
        for raw in lines:
            line = raw.decode(errors="replace").rstrip("\r").rpartition("\r")[2]
            self._lines.append(line)
            if self._on_line:
                self._on_line(line)

    def _await_exit(self) -> None:
        self.child.wait()
        self._reader.join(0.5)  # a grandchild may hold the pipe open
        self.changed.set()


@contextmanager
def start(
    argv: Sequence[str],
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] | None = None,
) -> Iterator[Running]:
    """Start a command whose stdout and stderr are read as one stream of lines."""
    with spawn(argv, cwd, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        yield Running(child, on_line)


@dataclass(frozen=True)
class Finished:
    code: int | None  # None when it ran out of time
    stdout: str
    stderr: str


def capture(
    argv: Sequence[str],
    clock: Clock,
    *,
    timeout: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
) -> Finished:
    """Run a short command to its end and keep all that it printed."""
    # Files, unlike pipes, cannot be held open by a grandchild.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        with spawn(argv, cwd, env, stdin=subprocess.PIPE, stdout=out, stderr=err) as child:
            ended = threading.Event()

            def feed() -> None:
                child.communicate(stdin.encode())
                ended.set()

            threading.Thread(target=feed, daemon=True).start()
            clock.sleep(timeout, ended)
            code = child.returncode if ended.is_set() else None
        out.seek(0)
        err.seek(0)
        return Finished(code, out.read().decode(errors="replace"), err.read().decode(errors="replace"))


def describe_exit(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited {code}"


def tail(text: str, lines: int = 30) -> str:
    return "\n".join(text.rstrip().splitlines()[-lines:])
