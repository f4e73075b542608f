import pytest

from testkit.harness import ROOT, unavailable
from testkit.tools import Unavailable

# Each platform keeps its fixtures in integration/<platform>/fixtures.py.
_PLATFORMS = [file.parent.name for file in sorted(ROOT.glob("integration/*/fixtures.py"))]
pytest_plugins = ["testkit.cli", "testkit.webhooks", *(f"integration.{name}.fixtures" for name in _PLATFORMS)]


def pytest_itemcollected(item):
    if item.path.is_relative_to(ROOT / "integration"):
        item.add_marker("server")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Unavailable as error:
        unavailable("a server", error)


pytest_runtest_setup = pytest_runtest_call


def pytest_configure(config):
    if config.getoption("no_server"):
        config.option.markexpr = "not server"


def pytest_addoption(parser):
    parser.addoption("--no-server", action="store_true", help="Only the tests that start no server or simulator.")
    what = "a built-in target's name, or FILE:CLASS for a Platform of your own"
    parser.addoption("--platform", action="append", help=f"What the conformance suite runs on: {what}.")
