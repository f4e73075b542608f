"""A tool said "down" right after registering, failed where there was no canary to promote or Nomad had
promoted it already, and on the third deploy pruned "version 1" by deleting the ID that all versions share."""

import threading
from contextlib import contextmanager

import pytest
import requests

from integration.nomad.jobs import PORT, SERVE, jobspec
from testkit.waiting import eventually


def answers(nomad, job_id):
    """Whether any allocation answers, as it would behind a load balancer."""
    for allocation in nomad.running(job_id):
        (port,) = nomad.get(f"allocation/{allocation['ID']}")["AllocatedResources"]["Shared"]["Ports"]
        try:
            if nomad.http.get(f"http://127.0.0.1:{port['Value']}/", timeout=10).ok:
                return True
        except requests.ConnectionError:
            continue
    return False


@contextmanager
def calling(nomad, job_id):
    results, stop = [], threading.Event()

    def call():
        while not stop.wait(0.25):
            results.append(answers(nomad, job_id))

    thread = threading.Thread(target=call)
    thread.start()
    try:
        yield results
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("version", ["1.3.14", "1.11.3"])
@pytest.mark.parametrize(("auto_promote", "promote"), [(False, "auto"), (True, "auto"), (False, "manual")])
def test_five_deploys_in_a_row_succeed_and_the_service_answers_throughout(
    project, use_nomad, job_id, version, auto_promote, promote
):
    nomad = use_nomad(version)
    update = {"canary": 1, "auto_promote": auto_promote, "health_check": "task_states", "min_healthy_time": "2s"}
    project.write("job.hcl.j2", jobspec(job_id, version="[[ v ]]", update=update, script=SERVE, group=PORT))
    # With no checks the promotion is left to Nomad, which is the race of the incident.
    checks = [] if auto_promote else [{"http": {"port": "http", "body": "{{ v }}", "retry_for": "1m"}}]
    step = {"nomad": {"job": "job.hcl.j2"}, "promote": promote, "checks": checks, "prune": {"keep": 1}}
    project.plan(step, vars={"v": None})

    def release(number):
        project.run(v=number).expect(0)
        if promote == "manual":
            project.deployer("promote", "plan.yaml").expect(0)
        assert nomad.serving(job_id) == [str(number)] * 2

    release(1)
    created = nomad.get(f"job/{job_id}")["CreateIndex"]
    eventually(lambda: answers(nomad, job_id))
    with calling(nomad, job_id) as results:
        for number in (2, 3, 4, 5):
            release(number)
    assert len(results) > 10
    assert all(results)
    assert nomad.get(f"job/{job_id}")["CreateIndex"] == created
