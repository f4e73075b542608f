import pytest


@pytest.fixture
def bosh(project):
    """A simulated director with the shop's releases, and the project pointed at it."""
    from integration.bosh import shop
    from integration.bosh.simulator import Simulator

    with Simulator() as simulator:
        shop.stock(simulator.director)
        project.env.update(simulator.env)
        yield simulator
