import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from filelock import FileLock

from testkit.harness import unavailable

VENDOR_CLIENT = "cloudify-common==7.0.5"


@pytest.fixture(scope="session")
def cloudify_vendor_python():
    """A Python with the vendor's REST client, in a venv of its own because of what it pins."""
    cache = Path(os.environ.get("DEPLOYER_TEST_CACHE") or Path.home() / ".cache" / "deployer-tests")
    venv = cache / VENDOR_CLIENT.replace("==", "-")
    python = venv / "bin" / "python"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{venv}.lock"):
        if not (venv / "ready").exists():
            install = [python, "-m", "pip", "install", "--quiet", "--no-compile", VENDOR_CLIENT]
            for command in ([sys.executable, "-m", "venv", "--clear", venv], install):
                done = subprocess.run(command, capture_output=True, text=True, timeout=500)
                if done.returncode:
                    unavailable(VENDOR_CLIENT, done.stderr[-1000:])
            (venv / "ready").touch()
    return python


@pytest.fixture
def cloudify_manager(tmp_path):
    """Starts a simulated manager of the given version."""
    from integration.cloudify.simulator import Simulator

    with ExitStack() as running:
        yield lambda *args, **options: running.enter_context(Simulator(tmp_path / "manager", *args, **options))


@pytest.fixture
def cloudify_shop(cloudify_manager, project):
    """Starts a manager, and gives the project a blueprint and a plan for it."""
    from integration.cloudify.shop import Shop

    return lambda *args, **options: Shop(project, cloudify_manager(*args, **options))
