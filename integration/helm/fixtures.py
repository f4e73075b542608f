import pytest

from integration.helm.releases import HELM_4, Releases


@pytest.fixture
def helm(kube, request):
    """The release `shop` in a fresh namespace. Helm 4, unless the test is marked with `using`."""
    return Releases(kube, getattr(request, "param", HELM_4))
