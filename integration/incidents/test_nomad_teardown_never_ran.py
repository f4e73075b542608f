"""A poststop task never ran, because its template read `nomadVar` after the allocation had become terminal."""

import pytest

from integration.nomad.jobs import CRASH, deploy, jobspec, task
from integration.rights.accounts import nomad_token
from testkit.harness import ROOT

POSTSTOP = 'lifecycle {\n hook = "poststop"\n}\n'


def reading_a_variable(job_id, log):
    data = f'TOKEN={{{{ with nomadVar \\"nomad/jobs/{job_id}\\" }}}}{{{{ .token }}}}{{{{ end }}}}'
    template = f'template {{\n destination = "secrets/env"\n env = true\n data = "{data}"\n}}'
    return jobspec(
        job_id, count=1, group=task("deregister", f"sleep 1; echo $TOKEN > {log}", extra=POSTSTOP + template)
    )


@pytest.mark.parametrize("limited", [False, True], ids=["management-token", "token-that-may-not-ask-the-version"])
def test_a_server_on_which_it_cannot_work_is_refused_with_the_workaround(project, use_nomad, job_id, limited):
    nomad = use_nomad("1.6.3", acl=True)
    if limited:
        project.env["NOMAD_TOKEN"] = nomad_token(nomad, "deploy")
    result = deploy(project, reading_a_variable(job_id, "/dev/null")).expect(3, "refused").result
    assert result["reason"] == "poststop-variables"
    assert "app/deregister" in result["cause"]
    assert "templates/nomad/teardown.nomad.hcl" in result["cause"]
    assert nomad.get(f"job/{job_id}") is None


@pytest.mark.parametrize("version", ["1.6.3", "1.11.3"])
def test_the_shipped_workaround_runs_its_teardown(project, use_nomad, version):
    nomad = use_nomad(version, acl=True)
    nomad.call("PUT", "var/nomad/jobs/teardown", {"Items": {"token": "s3cret"}})
    plan, log = ROOT / "plans/nomad-teardown.yaml", project.path / "log"
    assert not project.deployer("run", plan, "--var", f"log={log}").expect(0, "deployed").step["warnings"]
    assert not project.deployer("destroy", plan, "--yes").expect(0, "destroyed").step["warnings"]
    assert log.read_text() == "torn down\n"


def test_a_newer_server_warns_and_destroy_waits_for_the_teardown_before_it_purges(project, use_nomad, job_id):
    nomad = use_nomad("1.11.3", acl=True)
    nomad.call("PUT", f"var/nomad/jobs/{job_id}", {"Items": {"token": "s3cret"}})
    project.env["NOMAD_TOKEN"] = nomad_token(nomad, "deploy")
    log = project.path / "log"
    assert "crashed" in str(deploy(project, reading_a_variable(job_id, log)).expect(0, "deployed").step["warnings"])
    project.deployer("destroy", "plan.yaml", "--yes").expect(0)
    assert (log.read_text(), nomad.get(f"job/{job_id}")) == ("s3cret\n", None)


def with_teardown(project, nomad, job_id, script, canary, **step):
    """Version 1 is live, with this teardown; the plan deploys version 2."""
    teardown = task("deregister", script, extra=POSTSTOP + "restart {\n attempts = 0\n}")
    quick = {"count": 1, "extra": 'kill_timeout = "1s"'}
    nomad.deploy_by_hand(job_id, jobspec(job_id, group=teardown, **quick))
    project.write("job.hcl", jobspec(job_id, version="2", update={"canary": canary}, **quick))
    project.plan({"nomad": {"job": "job.hcl", "teardown_timeout": "3s"}, **step})


def until(file):
    """Hangs until the file exists, or its folder is gone."""
    return f"while [ ! -e {file} ] && [ -d {file.parent} ]; do sleep 0.3; done"


@pytest.fixture
def gate(project):
    yield project.path / "gate"
    (project.path / "gate").touch()


@pytest.mark.parametrize("version", ["1.6.3", "1.11.3"])
@pytest.mark.parametrize(("canary", "told"), [(0, "no DATABASE_URL"), (1, "not finished")], ids=["fails", "hangs"])
def test_a_bad_teardown_is_reported_and_rolls_nothing_back(project, use_nomad, job_id, gate, version, canary, told):
    nomad = use_nomad(version, acl=True)
    with_teardown(project, nomad, job_id, until(gate) if canary else CRASH, canary)
    warnings = str(project.run().expect(0, "deployed").step["warnings"])
    assert "deregister" in warnings
    assert told in warnings
    assert nomad.serving(job_id) == ["2"]


def test_a_teardown_that_keeps_the_replacement_from_starting_is_not_blamed_on_it(project, nomad, job_id, gate):
    with_teardown(project, nomad, job_id, until(gate), canary=0, wait={"timeout": "8s"})
    step = project.run().expect(4, "needs-attention").step
    assert step["reason"] == "teardown-stuck"
    assert "deregister" in step["cause"]
    gate.touch()
    project.plan({"nomad": {"job": "job.hcl", "teardown_timeout": "3s"}})
    assert "hung" in str(project.run().expect(0, "deployed").step["warnings"])
    assert (nomad.serving(job_id), nomad.get(f"job/{job_id}")["Version"]) == (["2"], 1)


def test_a_hanging_teardown_keeps_destroy_from_purging(project, nomad, job_id, gate):
    project.write("job.hcl", jobspec(job_id, count=1, group=task("deregister", until(gate), extra=POSTSTOP)))
    project.plan({"nomad": {"job": "job.hcl", "teardown_timeout": "1s"}})
    project.run().expect(0)
    assert project.deployer("destroy", "plan.yaml", "--yes").expect(4).step["reason"] == "teardown-stuck"
    assert nomad.get(f"job/{job_id}")["Stop"]
