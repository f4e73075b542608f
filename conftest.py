from pathlib import Path

import pytest

from integration.harness import unavailable
from integration.tools import Unavailable

# Each platform keeps its fixtures in integration/<platform>/fixtures.py.
pytest_plugins = [
    f"integration.{file.parent.name}.fixtures"
    for file in sorted(Path(__file__).parent.glob("integration/*/fixtures.py"))
]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Unavailable as error:
        unavailable("a server", error)


pytest_runtest_setup = pytest_runtest_call


def pytest_addoption(parser):
    what = "a built-in target's name, or FILE:CLASS for a Platform of your own"
    parser.addoption("--platform", action="append", help=f"What the conformance suite runs on: {what}.")
