import pytest

from integration.health.steps import MANIFESTS, Step


@pytest.fixture
def step(kube, request):
    """On manifests, unless the test is marked `everywhere` or `on_both_targets`."""
    return Step(kube, getattr(request, "param", MANIFESTS))
