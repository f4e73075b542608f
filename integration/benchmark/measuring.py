"""Running a command, and what it cost."""

import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from testkit.harness import clean_environment
from testkit.tools import debian

DEPLOYER = "deployer run plan.yaml"
REMOTE_DELAY = 0.05  # a round trip from a CI runner, in seconds
ABANDONED = threading.Event()
_started = []


class Spoiled(Exception):
    """A run did not do its work, so its time means nothing."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float = 0.0
    megabytes: float = 0.0  # the peak of its largest process
    code: int | None = 0  # None: it was stopped
    output: str = ""
    requests: int | None = None
    connections: int | None = None  # the most that were open at once

    def succeeded(self):
        if self.code != 0:
            raise Spoiled(f"a run exited {self.code}: {self.output[-1500:]}")
        return self


class Command:
    """A shell line that has been started in a project."""

    def __init__(self, project, line, env=None):
        if ABANDONED.is_set():
            raise Spoiled("interrupted")
        # A child of this process would count this one's memory in its own peak; a child of `time` does not.
        if not shutil.which("time"):
            debian("time")
        self._folder = Path(tempfile.mkdtemp(dir=project.path.parent))
        argv = [*project.prefix, "time", "-qf", "%M %U %S", "-o", self._folder / "usage", "sh", "-c", line]
        env = {**clean_environment(project.home), **project.env, **(env or {})}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        with (self._folder / "output").open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._started = time.monotonic()
            self._process = subprocess.Popen(argv, cwd=project.path, env=env, process_group=0, **streams)
        _started.append(self)

    def stop(self):
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def finish(self):
        try:
            code = self._process.wait()
        finally:
            self.stop()
        seconds, output = time.monotonic() - self._started, (self._folder / "output").read_text(errors="replace")
        if code < 0:
            return Cost(seconds, code=None, output=output)
        kilobytes, user, system = map(float, (self._folder / "usage").read_text().split())
        return Cost(seconds, user + system, kilobytes * 1024 / 1e6, code, output)


def abandon():
    """End every command, so that each row's thread gets to stop its server."""
    ABANDONED.set()
    for command in _started:
        command.stop()


def measure(project, line, env=None):
    return Command(project, line, env).finish()


def typical(costs):
    """The median times, and the highest peak."""
    return Cost(
        statistics.median(cost.seconds for cost in costs),
        statistics.median(cost.cpu_seconds for cost in costs),
        max(cost.megabytes for cost in costs),
    )


def in_turn(sides, rounds):
    """The typical cost of each side. A side is a function that runs once, and is told whether to count requests.

    The first round counts them and warms caches, and is not timed. After it the sides take turns to go first.
    """
    counted = [side(True).succeeded() for side in sides]
    timed = {side: [] for side in sides}
    for number in range(rounds):
        for side in sides[:: -1 if number % 2 else 1]:
            timed[side].append(side(False).succeeded())
    for costs in timed.values():
        say("  seconds: " + " ".join(f"{cost.seconds:.3f}" for cost in costs))
    return [
        replace(typical(timed[side]), requests=first.requests, connections=first.connections)
        for side, first in zip(sides, counted, strict=True)
    ]


def say(line):
    print(line, file=sys.stderr, flush=True)
