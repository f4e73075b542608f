"""Runs that start as a fork of a Python which has imported deployer already, for tests that need thousands.

Each is still a process of its own that runs the real command line, with its own environment, signals and exit code.
"""

import ctypes
import gc
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from integration.harness import Project, Started, clean_environment

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "integration.platforms.preloaded"])


@dataclass
class ForkingProject(Project):
    def start(self, *args, env=None, json=True, prepare=None):
        """`prepare` is called in the new process, before the command."""
        argv = [*map(str, args), *(["--output", "json"] * json)]
        own = {**clean_environment(self.home), "DEPLOYER_STATE_DIR": str(self.home / "state")}
        log = self.path.parent / f"{self.path.name}-run{len(self.started)}"
        self.started.append(_Forked(log, argv, self.path, {**own, **self.env, **(env or {})}, self.prefix, prepare))
        return self.started[-1]


class _Forked(Started):
    def __init__(self, log, *run):
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        self._out.touch()
        self._err.touch()
        self.process = _Process(_FORKS.Process(target=_run, args=(self._out, self._err, *run)))


class _Process:
    """As much of `subprocess.Popen` as tests use, from any thread."""

    def __init__(self, child):
        child.start()
        self._child, self._lock = child, threading.Lock()
        self.pid, self.returncode = child.pid, None

    def poll(self):
        with self._lock:
            if self.returncode is None and (code := self._child.exitcode) is not None:
                self.returncode = code
                self._child.close()
        return self.returncode

    def wait(self, timeout=600):
        end = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > end:
                raise subprocess.TimeoutExpired("deployer", timeout)
            time.sleep(0.02)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(out, err, argv, folder, env, prefix, prepare):
    for network in (word.removeprefix("--net=") for word in prefix if word.startswith("--net=")):
        with Path(network).open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    for stream, file in ((sys.stdout, out), (sys.stderr, err)):
        with file.open("w") as opened:
            os.dup2(opened.fileno(), stream.fileno())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    gc.freeze()  # or the collector would copy every page of the parent
    if prepare:
        prepare()
    importlib.import_module("deployer.cli").main(argv)
