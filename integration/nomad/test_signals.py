"""What wakes a wait, on a cluster where other jobs change too."""

import pytest

from deployer.clock import Clock
from deployer.retry import Retry
from deployer.targets.nomad import blocking, events
from deployer.targets.nomad.api import Api
from deployer.targets.nomad.jobs import Jobs
from deployer.web import Session
from integration.benchmark.tap import Tap
from integration.nomad.jobs import CRASH, jobspec, quick
from integration.nomad.relay import Relay
from integration.rights.accounts import nomad_token
from testkit.waiting import eventually


@pytest.fixture
def signals(nomad, job_id, monkeypatch):
    """Those of a job that has come to rest."""
    monkeypatch.setattr(blocking, "_LONGEST", 0.2)
    nomad.deploy_by_hand(job_id, jobspec(job_id, count=1))
    monkeypatch.setattr(events, "_streams", {})
    found = Jobs(Api(Session(), nomad.address, Retry(Clock()), "default", None)).signals(job_id)
    eventually(lambda: {e["Status"] for e in nomad.get(f"job/{job_id}/evaluations")} <= {"complete", "canceled"})
    eventually(lambda: [signal() for signal in found] == [False] * 3)
    return found


def test_only_a_change_of_the_job_itself_wakes_its_wait(nomad, job_id, signals):
    nomad.deploy_by_hand(f"other-{job_id}", jobspec(f"other-{job_id}", count=1))
    assert [signal() for signal in signals] == [False] * 3

    nomad.deploy_by_hand(job_id, jobspec(job_id, count=1, version="2"))
    assert [signal() for signal in signals] == [True] * 3


def write_fleet(project, job_id, state=None, **last):
    names = [f"{job_id}-{number}" for number in range(4)]
    for name in names:
        project.write(f"{name}.hcl", quick(name, **(last if name == names[-1] else {})))
    project.plan({"for_each": names, "nomad": {"job": "{{ item }}.hcl"}}, **({"state": state} if state else {}))


def test_a_fleet_shares_one_event_stream_with_no_more_rights(project, use_nomad, job_id):
    nomad = use_nomad(acl=True)
    tap = Tap("127.0.0.1", nomad.port)
    project.env |= {"NOMAD_ADDR": tap.url, "NOMAD_TOKEN": nomad_token(nomad, "deploy")}
    write_fleet(project, job_id, "local", script=CRASH, update={"min_healthy_time": "1m"})
    assert "crashed" in project.run().expect(1).text
    tap.close()
    paths = [request.path for request in tap.requests]
    assert sum("/event/stream" in path for path in paths) == 1
    assert not [path for path in paths if "&wait=" in path]


def test_a_fleet_is_deployed_through_a_proxy_that_refuses_the_stream(project, nomad, job_id):
    write_fleet(project, job_id)
    with Relay(nomad, lambda method, path: (501, {}) if path.endswith("/stream") else None) as relay:
        project.run(env={"NOMAD_ADDR": relay.address}).expect(0, "deployed")
