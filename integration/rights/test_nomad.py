"""The policies in templates/nomad are enough, and something is lost with each capability."""

import pytest

from integration.nomad.jobs import CRASH, deploy, jobspec, quick
from integration.rights.accounts import nomad_token

WAIT = {"stable_for": "0s"}


@pytest.fixture
def nomad(use_nomad):
    return use_nomad(acl=True)


def test_a_read_only_token_sees_everything_and_changes_nothing(project, nomad, job_id):
    deploy(project, quick(job_id), wait=WAIT).expect(0)
    project.env["NOMAD_TOKEN"] = nomad_token(nomad, "read-only")
    for command in ("status", "history"):
        assert project.deployer(command, "plan.yaml").expect(0).step["warnings"] == []
    assert job_id in project.deployer("list", "--target", "nomad").expect(0).text

    project.write("job.hcl", quick(job_id, version="2"))
    project.deployer("diff", "plan.yaml").expect(3, "refused")
    project.env["NOMAD_TOKEN"] = nomad_token(nomad, "read-only", "diff")
    step = project.deployer("diff", "plan.yaml").expect(0, "would-change").step
    assert '"1" -> "2"' in "\n".join(step["diff"]) and step["warnings"] == []
    project.run().expect(3, "refused")
    assert nomad.serving(job_id) == ["1"]


def test_each_capability_is_needed(project, nomad, job_id):
    """`write` and `list-jobs` are taken away in integration/nomad."""

    def without(*capabilities):
        project.env["NOMAD_TOKEN"] = nomad_token(nomad, "deploy", without=capabilities)

    for capability in ("read-job", "submit-job", "read"):
        without(capability)
        assert deploy(project, quick(job_id), wait=WAIT).expect(3).result["reason"] == "permission", capability

    without("read-logs")
    assert "DATABASE_URL" not in deploy(project, jobspec(job_id, count=1, script=CRASH)).expect(1).text

    without()
    deploy(project, quick(job_id, count=2), wait=WAIT).expect(0, "deployed")
    first, _ = nomad.running(job_id)
    recover = "recover", "plan.yaml", "--instance", first["ID"][:8], "--yes"
    without("alloc-lifecycle")
    assert "alloc-lifecycle" in project.deployer(*recover).text and first["ID"] in str(nomad.running(job_id))
    without()
    project.deployer(*recover).expect(0, "recovered")

    without("destroy")
    project.run()
    assert nomad.locks()
