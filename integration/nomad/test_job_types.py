"""Each type of job has its own meaning of success."""

import signal

import pytest

from integration.nomad.jobs import CRASH, NO_NODE, deploy, jobspec, task

VERSIONS = ["1.3.14", "1.11.3"]
QUICK = {"stable_for": "2s", "blocked_for": "2s"}


@pytest.mark.parametrize("kind", ["batch", "sysbatch"])
def test_work_runs_once_for_each_input_even_after_nomad_forgets_it(project, nomad, job_id, kind):
    log = project.path / "ran"
    spec = jobspec(job_id, kind=kind, count=1, script=f"echo $VERSION >> {log}")
    deploy(project, spec).expect(0, "deployed")
    nomad.call("DELETE", f"job/{job_id}", purge="true")
    project.new_machine()
    project.run().expect(0, "unchanged")
    project.deployer("status", "plan.yaml").expect(0, "healthy")
    deploy(project, spec, when="always").expect(0, "deployed")
    project.run().expect(0, "deployed")
    assert log.read_text().split() == ["1"] * 3


def test_a_failed_batch_job_is_not_reverted_or_retried_behind_our_back_but_can_be_run_again(project, nomad, job_id):
    log, mended = project.path / "ran", project.path / "mended"
    deploy(project, jobspec(job_id, kind="batch", count=1, script=f"echo 1 >> {log}")).expect(0)
    spec = jobspec(job_id, kind="batch", count=1, script=f"[ -e {mended} ] && exec echo 2 >> {log}; {CRASH}")
    run = deploy(project, spec).expect(1, "failed")
    assert "no DATABASE_URL" in str(run.step["evidence"])
    assert run.step["not_undone"]
    assert nomad.get(f"job/{job_id}")["Stop"]
    mended.touch()
    project.run().expect(0, "deployed")
    assert log.read_text().split() == ["1", "2"]


def test_a_running_batch_job_is_never_killed_or_repeated(project, nomad, job_id):
    log, go = project.path / "ran", project.path / "go"
    script = f"echo started >> {log}; until [ -e {go} ]; do sleep 0.2; done; echo done >> {log}"
    run = deploy(
        project, jobspec(job_id, kind="batch", count=1, script=script), wait={"timeout": "6s", "blocked_for": "1s"}
    )
    assert "still running" in run.expect(4, "needs-attention").step["cause"]
    project.plan({"nomad": {"job": "job.hcl"}})
    interrupted = project.start("run", "plan.yaml").await_output("still running")
    interrupted.process.send_signal(signal.SIGTERM)
    interrupted.finish().expect(143, "interrupted")
    go.touch()
    assert project.run().expect(0, "deployed").result["release"] == 1
    assert log.read_text().split() == ["started", "done"]


@pytest.mark.parametrize("version", VERSIONS)
def test_system_jobs(project, use_nomad, job_id, version):
    nomad = use_nomad(version)
    nowhere = jobspec(job_id, kind="system", group=NO_NODE)
    run = deploy(project, nowhere, wait=QUICK, allow=["would-fail"]).expect(1, "failed")
    assert run.step["reason"] == "no-node"
    healthy_soon = {"update": {"min_healthy_time": "1s"}}
    deploy(project, jobspec(job_id, kind="system", **healthy_soon), wait=QUICK).expect(0, "deployed")
    deploy(project, jobspec(job_id, kind="system", version="2", script=CRASH), wait=QUICK).expect(1, "rolled-back")
    assert nomad.serving(job_id) == ["1"]


def test_going_back_to_a_job_that_never_ran_is_not_called_verified(project, nomad, job_id):
    nomad.register(jobspec(job_id, kind="system", group=NO_NODE))
    run = deploy(project, jobspec(job_id, kind="system", version="2", script=CRASH), wait=QUICK)
    assert "going back failed (no-node)" in run.expect(4, "needs-attention").step["cause"]
    assert nomad.get(f"job/{job_id}")["TaskGroups"][0]["Tasks"][0]["Env"]["VERSION"] == "1"


@pytest.mark.parametrize("block", ['periodic {\n cron = "0 0 1 1 *"\n}', "parameterized {}"])
def test_a_job_that_launches_others_is_deployed_once_registered(project, nomad, job_id, block):
    deploy(project, jobspec(job_id, kind="batch", top=block)).expect(0, "deployed")
    project.run().expect(0, "unchanged")
    spec = jobspec(job_id, kind="batch", top=block, version="2")
    deploy(project, spec, checks=[{"command": ["false"]}]).expect(1, "rolled-back")
    assert nomad.get(f"job/{job_id}")["TaskGroups"][0]["Tasks"][0]["Env"]["VERSION"] == "1"
    assert deploy(project, jobspec(job_id)).expect(3, "refused").result["reason"] == "job-type"


def test_a_migration_that_completes_just_after_its_timeout_is_not_run_again(project, nomad, job_id):
    log, go = project.path / "ran", project.path / "go"
    script = f"echo started >> {log}; until [ -e {go} ]; do sleep 0.2; done"
    project.write("job.hcl", jobspec(job_id, kind="batch", count=1, script=script))
    project.plan({"nomad": {"job": "job.hcl"}, "wait": {"timeout": "6s"}})
    late = project.start("run", "plan.yaml").await_output("a task is still running")
    go.touch()
    assert "completed after all" in late.finish().expect(4, "needs-attention").step["cause"]
    project.run().expect(0, "deployed")
    assert log.read_text().split() == ["started"]


def test_a_sidecar_does_not_keep_a_failing_batch_job_going(project, nomad, job_id):
    sidecar = task("proxy", extra='lifecycle {\n hook = "prestart"\n sidecar = true\n}')
    restart = 'restart {\n attempts = 100\n delay = "2s"\n}'
    deploy(project, jobspec(job_id, kind="batch", count=1, script=CRASH, group=sidecar, restart=restart)).expect(1)
    assert nomad.get(f"job/{job_id}")["Stop"]


def test_a_release_is_complete_for_promote_although_its_jobspec_differs_at_each_parse(project, nomad, job_id):
    deploy(project, jobspec(job_id, count=1, top="meta {\n run = uuidv4()\n}"), promote="manual").expect(0, "deployed")
    project.deployer("promote", "plan.yaml").expect(0, "unchanged")
