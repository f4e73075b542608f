"""Installing the programs that the tests and the demo need, once, into a cache."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import filelock

CACHE = Path(os.environ.get("DEPLOYER_TEST_CACHE") or Path.home() / ".cache/deployer-tests")


class Unavailable(Exception):
    """A server cannot be had on this machine. A test that raises it is skipped, or in CI failed."""


@contextmanager
def installing(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(CACHE / f"{name}.lock"):
        yield


def conda():
    return next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)


def conda_bin(name, *specs):
    """The bin folder of a cached environment with these conda-forge packages."""
    prefix = CACHE / name
    done = prefix / ".complete"
    if not done.exists():
        with installing("conda"):
            if not done.exists():
                if not (program := conda()):
                    raise Unavailable(f"{name} comes from conda-forge, and there is no micromamba, mamba or conda")
                shutil.rmtree(prefix, ignore_errors=True)
                _run(program, "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", *specs)
                done.touch()
    return prefix / "bin"


def debian(*packages):
    """Install Debian packages that are missing, without starting their services."""
    if not shutil.which("dpkg-query"):
        raise Unavailable(f"{', '.join(packages)} must come from Debian's packages")
    with installing("apt"):
        if missing := [package for package in packages if not _installed(package)]:
            if os.geteuid() != 0:
                raise Unavailable(f"install these first, or run as root: apt-get install {' '.join(missing)}")
            _run("apt-get", "update", "-qq")
            with _no_services():
                _run("apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing)


@contextmanager
def _no_services():
    policy = Path("/usr/sbin/policy-rc.d")
    if policy.exists():
        yield
        return
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)
    try:
        yield
    finally:
        policy.unlink()


def _installed(package):
    query = subprocess.run(["dpkg-query", "-W", "-f=${Status}", package], capture_output=True, text=True)
    return query.stdout.endswith("ok installed")


def _run(*argv):
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{' '.join(map(str, argv))} failed: {(done.stdout + done.stderr)[-1500:]}")
