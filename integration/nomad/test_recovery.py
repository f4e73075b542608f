"""Recreating one sick allocation, from a plan and with none."""

import signal

import pytest

from integration.nomad.jobs import jobspec
from integration.rights.accounts import nomad_token
from testkit.waiting import eventually

SLOW_RESTARTS = 'restart {\n attempts = 5\n delay = "10m"\n interval = "1h"\n}'
NO_RESTARTS = 'restart {\n attempts = 0\n}\nreschedule {\n delay = "1h"\n delay_function = "constant"\n}'


def kill(nomad, allocation):
    nomad.kill_task(allocation["ID"])
    eventually(lambda: nomad.get(f"allocation/{allocation['ID']}")["ClientStatus"] != "running")


def eligibility(nomad):
    return nomad.get("nodes")[0]["SchedulingEligibility"]


@pytest.mark.parametrize("restart", [SLOW_RESTARTS, NO_RESTARTS], ids=["waiting-to-restart", "failed"])
def test_recover_with_no_plan_replaces_only_the_sick_allocation(project, nomad, job_id, restart):
    nomad.deploy_by_hand(job_id, jobspec(job_id, restart=restart))
    sick, well = nomad.running(job_id)
    named = ["--target", "nomad", "--name", job_id]
    kill(nomad, sick)
    project.deployer("status", *named).expect(4)
    assert (
        project.deployer("recover", *named, "--instance", well["ID"][:8]).expect(3).result["reason"] == "last-healthy"
    )
    assert sick["ID"][:8] in str(project.deployer("recover", *named, "--dry-run").expect(0).step["details"]["actions"])
    assert len(nomad.running(job_id)) == 1
    project.deployer("recover", *named).expect(0, "recovered")
    now = {a["ID"] for a in nomad.running(job_id)}
    assert (len(now), well["ID"] in now, sick["ID"] in now) == (2, True, False)


def test_a_system_jobs_allocation_comes_back_on_its_node(project, nomad, job_id):
    nomad.register(jobspec(job_id, kind="system", restart=SLOW_RESTARTS))
    (sick,) = eventually(lambda: nomad.running(job_id))
    kill(nomad, sick)
    project.deployer("recover", "--target", "nomad", "--name", job_id).expect(0, "recovered")
    (new,) = nomad.running(job_id)
    assert new["ID"] != sick["ID"]


def test_an_unchanged_sick_step_is_cured_by_recreate_and_otherwise_needs_attention(project, nomad, job_id):
    project.write("job.hcl", jobspec(job_id, restart=SLOW_RESTARTS))
    step = {"nomad": {"job": "job.hcl"}, "wait": {"blocked_for": "2s"}}
    project.plan(step)
    project.run().expect(0)
    kill(nomad, nomad.running(job_id)[0])
    assert project.run().expect(4, "needs-attention").result["next"] == "deployer recover plan.yaml"
    project.plan({**step, "on_failure": ["recreate", "rollback"]})
    project.run().expect(0, "deployed")
    assert (nomad.serving(job_id), nomad.get(f"job/{job_id}")["Version"]) == (["1", "1"], 0)

    for allocation in nomad.running(job_id):
        kill(nomad, allocation)
    assert project.deployer("recover", "plan.yaml").expect(4).step["reason"] == "bad-version"


@pytest.mark.parametrize("ending", ["failure", signal.SIGTERM, signal.SIGKILL])
def test_a_nodes_fence_is_lifted_on_every_way_out(project, use_nomad, job_id, ending):
    """With a single node the replacement has nowhere to go, so the fence stays up until the run ends."""
    nomad = use_nomad(acl=True)
    project.env["NOMAD_TOKEN"] = nomad_token(nomad, "deploy", "fence-node")
    nomad.deploy_by_hand(job_id, jobspec(job_id, restart=SLOW_RESTARTS))
    project.write("job.hcl", jobspec(job_id, restart=SLOW_RESTARTS))
    wait = {"blocked_for": "2s" if ending == "failure" else "5m"}
    project.plan({"nomad": {"job": "job.hcl", "fence_node": True}, "wait": wait})
    kill(nomad, nomad.running(job_id)[0])
    running = project.start("recover", "plan.yaml")
    if ending == "failure":
        assert "setting the ineligible flag" in running.finish().expect(4).text
    else:
        running.await_output("cannot place group")  # any sooner, the next `recover` would set the fence again
        assert eligibility(nomad) == "ineligible"
        running.process.send_signal(ending)
        assert running.finish().code == (143 if ending == signal.SIGTERM else -9)
    if ending == signal.SIGKILL:
        project.new_machine()
        assert "an interrupted run left" in project.deployer("status", "plan.yaml").expect(4).text
        project.deployer("recover", "plan.yaml").expect(0, "recovered")
    assert (eligibility(nomad), nomad.locks()) == ("eligible", [])
