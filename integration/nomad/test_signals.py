"""What wakes a wait, on a cluster where other jobs change too."""

import pytest

from deployer.clock import Clock
from deployer.retry import Retry
from deployer.targets.nomad import blocking
from deployer.targets.nomad.api import Api
from deployer.targets.nomad.jobs import Jobs
from deployer.web import Session
from integration.harness import eventually
from integration.nomad.jobs import jobspec


@pytest.fixture
def signals(nomad, job_id, monkeypatch):
    """Those of a job that has come to rest."""
    monkeypatch.setattr(blocking, "_LONGEST", 0.2)
    nomad.deploy_by_hand(job_id, jobspec(job_id, count=1))
    found = Jobs(Api(Session(), nomad.address, Retry(Clock()), "default", None)).signals(job_id)
    eventually(lambda: {e["Status"] for e in nomad.get(f"job/{job_id}/evaluations")} <= {"complete", "canceled"})
    eventually(lambda: [signal() for signal in found] == [False] * 3)
    return found


def test_only_a_change_of_the_job_itself_wakes_its_wait(nomad, job_id, signals):
    nomad.deploy_by_hand(f"other-{job_id}", jobspec(f"other-{job_id}", count=1))
    assert [signal() for signal in signals] == [False] * 3

    nomad.deploy_by_hand(job_id, jobspec(job_id, count=1, version="2"))
    assert [signal() for signal in signals] == [True] * 3
