"""One cluster for the whole test run, and a namespace for each test."""

import os
import secrets
from pathlib import Path

import filelock
import pytest

from integration.kubernetes.cluster import Cluster
from integration.kubernetes.gateway import Gateway, install
from integration.kubernetes.namespace import Namespace
from testkit.tools import Unavailable

_GIVEN = "DEPLOYER_TEST_CLUSTER"  # the state folder of a cluster that is running already
_OWNER = "DEPLOYER_TEST_CLUSTER_OWNER"  # the pytest process that xdist's workers belong to


def _own_cluster(owner):
    return Cluster(f"/var/tmp/deployer-cluster-{owner}")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        os.environ[_OWNER] = owner = f"{os.getpid()}-{secrets.token_hex(3)}"
        cluster = _own_cluster(owner)
        config.add_cleanup(cluster.stop)
        config.add_cleanup(lambda: Path(f"{cluster.state}.lock").unlink(missing_ok=True))


@pytest.fixture(scope="session")
def kube_cluster():
    if given := os.environ.get(_GIVEN):
        assert Cluster(given).running, f"{_GIVEN} names no running cluster"
        return Cluster(given)
    owner = os.environ[_OWNER]
    cluster = _own_cluster(owner)
    with filelock.FileLock(f"{cluster.state}.lock"):
        if not cluster.state.exists():
            cluster.start(owner.partition("-")[0])
    if not cluster.running:
        raise Unavailable("the Kubernetes test cluster did not start")
    return cluster


@pytest.fixture
def kube(kube_cluster, project):
    """A fresh namespace. `project` runs on the cluster's network, with this as its default namespace."""
    namespace = Namespace(kube_cluster, project)
    yield namespace
    namespace.close()


@pytest.fixture
def gateway(kube):
    """Traefik and the Gateway API's kinds, which the first test that asks for them adds to the cluster."""
    install(kube)
    return Gateway(kube)
