"""A poststop task never ran, because its template read `nomadVar` after the allocation had become terminal."""

import pytest

from integration.harness import ROOT
from integration.nomad.jobs import CRASH, deploy, jobspec, task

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
        project.env["NOMAD_TOKEN"] = nomad.token_for("writer", 'namespace "default" {\n policy = "write"\n}')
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
    project.env["NOMAD_TOKEN"] = nomad.token_for("writer", 'namespace "default" {\n policy = "write"\n}')
    log = project.path / "log"
    assert "crashed" in str(deploy(project, reading_a_variable(job_id, log)).expect(0, "deployed").step["warnings"])
    project.deployer("destroy", "plan.yaml", "--yes").expect(0)
    assert (log.read_text(), nomad.get(f"job/{job_id}")) == ("s3cret\n", None)


@pytest.mark.parametrize("version", ["1.6.3", "1.11.3"])
@pytest.mark.parametrize("canary", [0, 1])
@pytest.mark.parametrize(
    ("script", "told"), [(CRASH, "no DATABASE_URL"), ("sleep 100", "not finished")], ids=["fails", "hangs"]
)
def test_a_bad_teardown_is_reported_and_rolls_nothing_back(project, use_nomad, job_id, version, canary, script, told):
    nomad = use_nomad(version, acl=True)
    teardown = task("deregister", script, extra=POSTSTOP + "restart {\n attempts = 0\n}")
    nomad.deploy_by_hand(job_id, jobspec(job_id, count=1, group=teardown, extra='kill_timeout = "1s"'))
    project.write(
        "job.hcl", jobspec(job_id, count=1, version="2", update={"canary": canary}, extra='kill_timeout = "1s"')
    )
    project.plan({"nomad": {"job": "job.hcl", "teardown_timeout": "3s"}})
    warnings = str(project.run().expect(0, "deployed").step["warnings"])
    assert "deregister" in warnings
    assert told in warnings
    assert nomad.serving(job_id) == ["2"]


def test_a_hanging_teardown_keeps_destroy_from_purging(project, nomad, job_id):
    project.write("job.hcl", jobspec(job_id, count=1, group=task("deregister", "sleep 100", extra=POSTSTOP)))
    project.plan({"nomad": {"job": "job.hcl", "teardown_timeout": "1s"}})
    project.run().expect(0)
    assert project.deployer("destroy", "plan.yaml", "--yes").expect(4).step["reason"] == "teardown-stuck"
    assert nomad.get(f"job/{job_id}")["Stop"]
