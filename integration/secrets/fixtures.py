import pytest

from integration.secrets.managers import Sops, vault_server
from integration.secrets.traces import Traces


@pytest.fixture
def sops(project):
    """`project` has the sops program, and an age key of its own."""
    return Sops(project)


@pytest.fixture
def vault(project):
    """A Vault in development mode, to which `project` is logged in."""
    with vault_server(project) as server:
        yield server


@pytest.fixture
def traces(project):
    return Traces(project)
