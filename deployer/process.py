"""Child processes whose whole group ends with them, and with deployer, even when that is killed."""

import os
import selectors
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from deployer.clock import Clock
from deployer.errors import Refused

# Leads the group and waits on a pipe from deployer; when the pipe closes it kills the group. It is told the
# child's ID, since some programs, such as timeout(1), move to a group of their own.
_WATCHDOG = ["/bin/sh", "-c", "trap '' TERM INT HUP; read child && { read _; kill -KILL -$child; }; kill -KILL 0"]
_LINGER_SECONDS = 0.5
_WHOLE_PIPE = 1 << 20
_GRACE_SECONDS = 2.0
_KEPT_LINES = 2000
_LONGEST_LINE = 65536


@contextmanager
def spawn(
    argv: Sequence[str], cwd: Path | None = None, env: Mapping[str, str | None] | None = None, **streams: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a command; on the way out its group gets SIGTERM, then SIGKILL. `env` adds to ours; None unsets."""
    whole_env = {name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None}
    streams.setdefault("stdin", subprocess.DEVNULL)
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, bufsize=0, process_group=0, **quiet) as watchdog:
        try:
            child = subprocess.Popen(argv, cwd=cwd, env=whole_env, process_group=watchdog.pid, **streams)
        except (OSError, ValueError) as error:
            raise Refused("cannot-start", f"cannot start {argv[0]}: {error}") from error
        try:
            assert watchdog.stdin
            with suppress(BrokenPipeError):  # the child has already killed its own group
                watchdog.stdin.write(b"%d\n" % child.pid)
            yield child
        finally:
            if child.poll() is None:
                _signal_groups(signal.SIGTERM, watchdog.pid, child.pid)
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_GRACE_SECONDS)
            _signal_groups(signal.SIGKILL, watchdog.pid, child.pid)
            child.wait()


def _signal_groups(number: int, *groups: int) -> None:
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def _chunks(child: "subprocess.Popen[bytes]") -> Iterator[tuple[IO[bytes], bytes]]:
    """What it prints, and on which pipe. Not lines, so that dots or a progress bar count as progress too."""
    end = None
    with ExitStack() as pipes, selectors.DefaultSelector() as selector:
        for pipe in filter(None, (child.stdout, child.stderr)):
            selector.register(pipes.enter_context(pipe), selectors.EVENT_READ, pipe)
        while selector.get_map():
            if end is None and child.poll() is not None:
                end = time.monotonic() + _LINGER_SECONDS
            last = end is not None and time.monotonic() >= end  # a grandchild may hold a pipe open
            for key, _ in selector.select(0 if last else 0.1):
                if chunk := os.read(key.fd, _WHOLE_PIPE):
                    yield key.data, chunk
                else:
                    selector.unregister(key.fileobj)
            if last:
                return


class Running:
    """A started command, with the last lines of its output. `changed` is set when it ends."""

    def __init__(self, child: "subprocess.Popen[bytes]", on_line: Callable[[str], None] | None) -> None:
        self.child = child
        self.bytes_read = 0
        self.changed = threading.Event()
        self._lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._on_line = on_line
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def code(self) -> int | None:
        return self.child.returncode if self.changed.is_set() else None

    @property
    def output(self) -> str:
        return "\n".join(self._lines.copy())

    def _watch(self) -> None:
        """The exit code is given only after the last line, which may be the one that shows a failure."""
        pending = b""
        for _, chunk in _chunks(self.child):
            self.bytes_read += len(chunk)
            *lines, pending = (pending + chunk).split(b"\n")
            if len(pending) > _LONGEST_LINE:
                lines, pending = [*lines, pending], b""
            self._take(lines)
        self._take([pending] if pending else [])
        self.child.wait()
        self.changed.set()

    def _take(self, lines: Sequence[bytes]) -> None:
        for raw in lines:
            line = raw.decode(errors="replace").rstrip("\r").rpartition("\r")[2]
            self._lines.append(line)
            if self._on_line:
                self._on_line(line)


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
    env: Mapping[str, str | None] | None = None,
    stdin: str = "",
) -> Finished:
    """Run a short command to its end and keep all that it printed. None of it touches the disk."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with spawn(argv, cwd, env, **pipes) as child:
        assert child.stdin and child.stdout and child.stderr
        printed = {child.stdout: bytearray(), child.stderr: bytearray()}
        ended = threading.Event()

        def collect() -> None:
            for pipe, chunk in _chunks(child):
                printed[pipe] += chunk
            child.wait()
            ended.set()

        threading.Thread(target=feed, args=(child.stdin, stdin), daemon=True).start()
        threading.Thread(target=collect, daemon=True).start()
        clock.sleep(timeout, ended)
        code = child.returncode if ended.is_set() else None
    ended.wait(_GRACE_SECONDS)  # for its last output, if it was stopped
    return Finished(code, *(bytes(data).decode(errors="replace") for data in printed.values()))


def feed(pipe: IO[bytes], text: str) -> None:
    """Write a command's input and close it. The command may end without reading it."""
    with suppress(OSError), pipe:
        pipe.write(text.encode(errors="replace"))


def describe_exit(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited {code}"


def tail(text: str, lines: int = 30) -> str:
    return "\n".join(text.rstrip().splitlines()[-lines:])
