import pytest

from deployer.targets.registry import installed
from tests.engine.driver import Driver
from tests.engine.world import ENTRY_POINT


@pytest.fixture(autouse=True)
def fake_target(monkeypatch):
    monkeypatch.setitem(installed("targets"), "fake", ENTRY_POINT)


@pytest.fixture
def driver(tmp_path):
    return Driver(tmp_path)


@pytest.fixture
def world(driver):
    return driver.world
