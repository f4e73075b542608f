"""Runs that start as a fork of a Python which has imported deployer already, which saves most of the cost of each.

Each is still a process of its own that runs the real command line, with its own environment, signals and exit code.
"""

import atexit
import ctypes
import gc
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "testkit.preloaded"])


class Forked:
    """As much of `subprocess.Popen` as tests use, from any thread."""

    def __init__(self, *run):
        child = _FORKS.Process(target=_run, args=run)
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

    def terminate(self):
        self.send_signal(signal.SIGTERM)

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
    sys.argv, tempfile.tempdir = ["deployer", *argv], None
    try:
        importlib.import_module("deployer.__main__").program()
    except SystemExit:
        # A forked child skips what Python does as it exits, such as removing temporary files.
        weakref.finalize._exitfunc()
        atexit._run_exitfuncs()
        raise
