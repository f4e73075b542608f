"""Good and bad deploys get the true verdict, the real cause, and leave the right version running."""

import pytest

from integration.nomad.jobs import CRASH, NO_NODE, deploy, jobspec, task

CANARY = {"canary": 1}
VARIABLE = 'template {\n destination = "secrets/env"\n data = "{{ with nomadVar \\"nomad/jobs/none\\" }}x{{ end }}"\n}'
ONCE = "[ -e local/up ] && exec sleep 3600; touch local/up; exit 1"
SERVICE_CHECK = """
network {
  port "http" {}
}
service {
  provider = "nomad"
  port     = "http"
  check {
    name     = "alive"
    type     = "tcp"
    interval = "1s"
    timeout  = "1s"
  }
}"""
BAD = {
    "crash": ({"update": CANARY, "script": CRASH}, "crashed", "no DATABASE_URL"),
    "crash-beside-auto-revert": (
        {
            "update": {"auto_revert": True, "progress_deadline": "0s"},
            "script": CRASH,
            "restart": "restart {\n attempts = 0\n}",
        },
        "deployment-failed",
        "no DATABASE_URL",
    ),
    "crash-after-start": (
        {"update": {"min_healthy_time": "30s"}, "script": f"sleep 2; {CRASH}"},
        "crashed",
        "no DATABASE_URL",
    ),
    "missing-binary": ({"command": "/bin/no-such-binary"}, "cannot-start", "no-such-binary"),
    "missing-artifact": (
        {"extra": 'artifact {\n source = "http://127.0.0.1:9/app.tar.gz"\n}'},
        "crashed",
        "app.tar.gz",
    ),
    "missing-variable": ({"update": CANARY, "extra": VARIABLE}, "missing-data", "nomad/jobs/none"),
    "no-node": ({"update": CANARY, "group": NO_NODE}, "no-node", "plan9"),
    "no-room": ({"memory": 900000}, "no-room", "memory exhausted"),
    "prestart-fails": (
        {"update": CANARY, "group": task("setup", CRASH, extra='lifecycle {\n hook = "prestart"\n}')},
        "crashed",
        "no DATABASE_URL",
    ),
    "service-check-fails": (
        {"update": {"healthy_deadline": "6s"}, "group": SERVICE_CHECK},
        "unhealthy",
        "deadline",
    ),
    "template-does-not-parse": (
        {"extra": 'template {\n destination = "local/x"\n data = "{{ nonsense }}"\n}'},
        "cannot-start",
        "nonsense",
    ),
    "poststart-fails": (
        {"group": task("warm", CRASH, extra='lifecycle {\n hook = "poststart"\n}')},
        "crashed",
        "no DATABASE_URL",
    ),
}
GOOD = {
    "check-ignored-on-update": {"group": SERVICE_CHECK.replace("  check {", '  check {\n on_update = "ignore"')},
    "canary": {"update": CANARY},
    "auto-promote": {"update": {**CANARY, "auto_promote": True}},
    "after-one-crash": {"update": CANARY, "script": ONCE},
    "all-at-once": {"update": {"max_parallel": 0}},
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_version_is_explained_and_a_hand_deployed_one_restored(project, nomad, job_id, case):
    changes, reason, evidence = BAD[case]
    nomad.deploy_by_hand(job_id, jobspec(job_id))
    step = {"wait": {"blocked_for": "3s"}, "allow": ["would-fail"]}
    run = deploy(project, jobspec(job_id, version="2", **changes), **step).expect(1, "rolled-back")
    assert (run.step["reason"], run.step["verified"]) == (reason, True)
    assert evidence in run.step["cause"] + str(run.step["evidence"])
    assert nomad.serving(job_id) == ["1", "1"]
    assert nomad.get(f"job/{job_id}")["Version"] == 2, "one revert, by Nomad or by deployer, and never both"
    assert not nomad.locks()


@pytest.mark.parametrize("case", GOOD)
def test_a_good_version_ends_fully_live(project, nomad, job_id, case):
    nomad.deploy_by_hand(job_id, jobspec(job_id))
    run = deploy(project, jobspec(job_id, version="2", **GOOD[case])).expect(0, "deployed")
    assert run.step["verified"]
    assert nomad.serving(job_id) == ["2", "2"]


def test_a_crash_with_no_deployment_is_caught(project, nomad, job_id):
    nomad.deploy_by_hand(job_id, jobspec(job_id))
    spec = jobspec(job_id, version="2", update={"max_parallel": 0, "min_healthy_time": "20s"}, script=CRASH)
    deploy(project, spec).expect(1, "rolled-back")
    assert nomad.serving(job_id) == ["1", "1"]


def test_unchanged_restarts_nothing_and_force_replaces_everything(project, nomad, job_id):
    deploy(project, jobspec(job_id)).expect(0, "deployed")
    first = {a["ID"] for a in nomad.running(job_id)}
    assert project.run().expect(0, "unchanged").result["release"] is None
    assert ({a["ID"] for a in nomad.running(job_id)}, nomad.get(f"job/{job_id}")["Version"]) == (first, 0)
    project.run("--force").expect(0, "deployed")
    assert first.isdisjoint(a["ID"] for a in nomad.running(job_id))
    project.run().expect(0, "unchanged")


def test_a_count_of_zero_is_a_success(project, nomad, job_id):
    deploy(project, jobspec(job_id, count=0)).expect(0, "deployed")
    deploy(project, jobspec(job_id, count=1)).expect(0, "deployed")
    deploy(project, jobspec(job_id, count=0)).expect(0, "deployed")
    assert all(a["ClientStatus"] == "complete" for a in nomad.get(f"job/{job_id}/allocations"))


def test_a_failed_first_deploy_is_stopped_and_not_purged(project, nomad, job_id):
    run = deploy(project, jobspec(job_id, script=CRASH)).expect(1, "failed")
    assert run.step["live"] is None
    assert nomad.get(f"job/{job_id}")["Stop"]
    deploy(project, jobspec(job_id)).expect(0, "deployed")


def test_an_empty_on_failure_touches_nothing_and_the_next_failure_goes_to_the_good_version(project, nomad, job_id):
    deploy(project, jobspec(job_id)).expect(0)
    run = deploy(project, jobspec(job_id, version="2", script=CRASH), on_failure=[]).expect(4, "needs-attention")
    assert run.result["next"] == "deployer rollback plan.yaml"
    assert nomad.get(f"job/{job_id}")["Version"] == 1
    project.deployer("status", "plan.yaml").expect(4)
    run = deploy(project, jobspec(job_id, version="3", script=CRASH)).expect(1, "rolled-back")
    assert run.step["earlier_faults"]
    assert nomad.serving(job_id) == ["1", "1"]


def test_a_newer_version_from_someone_else_is_reported_and_left_alone(project, nomad, job_id):
    nomad.deploy_by_hand(job_id, jobspec(job_id))
    project.write("job.hcl", jobspec(job_id, version="2", update={"min_healthy_time": "4m"}))
    project.plan({"nomad": {"job": "job.hcl"}})
    running = project.start("run", "plan.yaml").await_output("of 2 allocations")
    nomad.register(jobspec(job_id, version="theirs"))
    assert running.finish().expect(4, "needs-attention").step["reason"] == "superseded"
    job = nomad.get(f"job/{job_id}")
    assert (job["Version"], job["TaskGroups"][0]["Tasks"][0]["Env"]["VERSION"]) == (2, "theirs")
    assert project.deployer("rollback", "plan.yaml").expect(3).result["reason"] == "newer-change"


def test_scaled_counts_survive_a_deploy_and_a_rollback_on_request(project, nomad, job_id):
    nomad.deploy_by_hand(job_id, jobspec(job_id, count=3))
    project.plan({"nomad": {"job": "job.hcl", "keep_counts": True}})
    project.write("job.hcl", jobspec(job_id, count=1))
    project.run().expect(0, "unchanged")
    project.write("job.hcl", jobspec(job_id, count=1, version="2", update={"max_parallel": 3}))
    project.run().expect(0, "deployed")
    assert nomad.serving(job_id) == ["2"] * 3
    nomad.call("POST", f"job/{job_id}/scale", {"Count": 2, "Target": {"Group": "app"}})
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert nomad.serving(job_id) == ["1"] * 2
