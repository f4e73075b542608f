"""What wakes a wait, on a cluster where other jobs change too."""

from contextlib import closing

import pytest

from deployer.clock import Clock
from deployer.retry import Retry
from deployer.targets.nomad.client import blocking, events
from deployer.targets.nomad.client.api import Api
from deployer.targets.nomad.client.jobs import Jobs
from deployer.web import Session
from integration.benchmark.tap import Tap
from integration.nomad.binary import NEWEST
from integration.nomad.jobs import CRASH, jobspec, quick
from integration.nomad.relay import Relay
from integration.rights.accounts import nomad_token
from testkit.waiting import eventually


def test_only_a_change_of_the_job_itself_wakes_its_wait(nomad, job_id, monkeypatch):
    monkeypatch.setattr(blocking, "_LONGEST", 0.2)
    monkeypatch.setattr(events, "_streams", {})
    # With a count of 0 there is no allocation, whose late updates would be changes of the job too.
    nomad.register(jobspec(job_id, count=0))
    signals = Jobs(Api(Session(), nomad.address, Retry(Clock()), "default", None)).signals(job_id)
    eventually(lambda: {e["Status"] for e in nomad.get(f"job/{job_id}/evaluations")} <= {"complete", "canceled"})
    eventually(lambda: [signal() for signal in signals] == [False] * 3)

    nomad.deploy_by_hand(f"other-{job_id}", quick(f"other-{job_id}"))
    assert [signal() for signal in signals] == [False] * 3

    nomad.deploy_by_hand(job_id, quick(job_id))
    assert [signal() for signal in signals] == [True] * 3


@pytest.mark.parametrize("version", ["1.6.3", NEWEST])
def test_one_stream_wakes_a_whole_fleet_with_no_more_rights(use_nomad, job_id, monkeypatch, version):
    """With no polling and no time limits, only an event can wake a wait. Nomad may end a stream, which is reopened."""
    for limit in ("_POLL", "_LINGER", "_LONGEST_SILENCE"):
        monkeypatch.setattr(events, limit, 3600.0)
    monkeypatch.setattr(events, "_OPENING", 120.0)
    monkeypatch.setattr(events, "TIMEOUT", (3600.0, 3600.0))
    monkeypatch.setattr(events, "_streams", {})
    nomad, session = use_nomad(version, acl=True), Session()
    session.headers["X-Nomad-Token"] = nomad_token(nomad, "deploy")
    with closing(Tap("127.0.0.1", nomad.port)) as tap:
        fleet = {f"{job_id}-{n}": Jobs(Api(session, tap.url, Retry(Clock()), "default", None)) for n in range(4)}
        for name, jobs in fleet.items():
            jobs.register(nomad.call("POST", "jobs/parse", {"JobHCL": quick(name)}), 0)
        for name, jobs in fleet.items():
            (signal,) = jobs.signals(name)
            eventually(signal, 120)
    assert sum("/event/stream" in request.path for request in tap.requests) < len(fleet)


def write_fleet(project, job_id, state=None, **last):
    names = [f"{job_id}-{number}" for number in range(4)]
    for name in names:
        project.write(f"{name}.hcl", quick(name, **(last if name == names[-1] else {})))
    project.plan({"for_each": names, "nomad": {"job": "{{ item }}.hcl"}}, **({"state": state} if state else {}))


def test_a_crash_in_a_fleet_is_caught_with_no_blocking_query(project, use_nomad, job_id):
    nomad = use_nomad(acl=True)
    write_fleet(project, job_id, "local", script=CRASH, update={"min_healthy_time": "4m"})
    with closing(Tap("127.0.0.1", nomad.port)) as tap:
        project.env |= {"NOMAD_ADDR": tap.url, "NOMAD_TOKEN": nomad_token(nomad, "deploy")}
        assert "crashed" in project.run().expect(1).text
    assert not [request.path for request in tap.requests if "&wait=" in request.path]


def test_a_fleet_is_deployed_through_a_proxy_that_refuses_the_stream(project, nomad, job_id):
    write_fleet(project, job_id)
    with Relay(nomad, lambda method, path: (501, {}) if path.endswith("/stream") else None) as relay:
        project.run(env={"NOMAD_ADDR": relay.address}).expect(0, "deployed")
