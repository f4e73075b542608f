from contextlib import ExitStack

import pytest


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
