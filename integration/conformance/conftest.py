"""`subject` is each built-in target and the example package in turn, or those named with --platform."""

import runpy
import shutil
import subprocess
import sys

import pytest

from integration.platforms.fixtures import NAMES
from testkit.harness import ROOT

EXAMPLE = ROOT / "docs/example-target"


def pytest_generate_tests(metafunc):
    if "subject" in metafunc.fixturenames:
        metafunc.parametrize("subject", metafunc.config.getoption("platform") or [*NAMES, "example"], indirect=True)


@pytest.fixture(scope="session")
def installed_example(tmp_path_factory):
    """The folder that pip installed the example package into."""
    folder = tmp_path_factory.mktemp("example")
    source = shutil.copytree(EXAMPLE, folder / "source")  # a build writes beside its source
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", folder / "site", source], check=True)
    return folder / "site"


@pytest.fixture
def subject(request, open_platform):
    if request.param in NAMES:
        return open_platform(request.param)
    example = request.param == "example"
    file, _, name = (f"{EXAMPLE}/symlink_platform.py:Symlink" if example else request.param).rpartition(":")
    platform = open_platform(runpy.run_path(file)[name])
    if example:
        platform.project.env["PYTHONPATH"] = str(request.getfixturevalue("installed_example"))
    return platform
