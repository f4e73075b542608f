"""Jobs that someone stopped, purged, mended or launched by hand."""

import pytest

from integration.nomad.jobs import SLEEP, deploy, gate, jobspec, quick
from integration.nomad.relay import Relay
from integration.rights.accounts import nomad_token
from testkit.waiting import eventually


def variables(nomad):
    return [nomad.get(f"var/{variable['Path']}") for variable in nomad.get("vars") or []]


@pytest.mark.parametrize("purge", ["false", "true"])
def test_a_rollback_after_a_stop_by_hand_and_a_new_run(project, nomad, job_id, purge):
    deploy(project, quick(job_id)).expect(0)
    nomad.call("DELETE", f"job/{job_id}", purge=purge)
    deploy(project, quick(job_id, version="2")).expect(0)
    project.new_machine()
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert nomad.serving(job_id) == ["1"]
    project.deployer("destroy", "plan.yaml", "--yes").expect(0)
    assert "VERSION" not in str(variables(nomad))


def test_no_copy_is_kept_of_a_job_that_holds_a_secret(project, nomad, job_id):
    project.write("job.hcl.j2", quick(job_id, version="[[ v ]]-[[ pw ]]"))
    project.plan({"nomad": {"job": "job.hcl.j2"}}, vars={"v": None}, secrets={"pw": {"env": "PW"}})
    project.env["PW"] = "hunter2-hunter2"
    project.run(v=1).expect(0)
    nomad.call("DELETE", f"job/{job_id}", purge="true")
    project.run(v=2).expect(0)
    assert [v["Path"].rpartition("/")[2] for v in variables(nomad)] == ["record"]
    assert project.deployer("rollback", "plan.yaml", "--to", 1).expect(3).result["reason"] == "version-gone"


def test_nor_of_one_with_a_password_that_the_plan_does_not_declare(project, nomad, job_id):
    spec = 'variable "stripe" {}\n' + quick(job_id, version="${var.stripe}")
    project.env["NOMAD_VAR_stripe"] = "sk_live_4242"
    deploy(project, spec).expect(0)
    deploy(project, quick(job_id, top='meta {\n db_password = "hunter2"\n}')).expect(0)
    assert [v["Path"].rpartition("/")[2] for v in variables(nomad)] == ["record"]
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert nomad.serving(job_id) == ["sk_live_4242"]


def kill_at_the_registration(project, nomad, moment, command="run"):
    """Just `before` or `after` it, or once the release is `opened` in the record."""

    def kill(method, path):
        writes.extend([path] if method == "PUT" and path.endswith("/record") else [])
        if (method, path) == ("POST", "/v1/jobs") or (moment == "opened" and writes):
            project.started[-1].process.kill()
            return 500, {}
        return None

    writes = []
    with Relay(nomad, **{"before" if moment == "before" else "after": kill}) as relay:
        assert project.deployer(command, "plan.yaml", env={"NOMAD_ADDR": relay.address}).code == -9


@pytest.mark.parametrize("moment", ["opened", "before", "after"])
def test_a_hotfix_after_a_kill_at_the_registration_is_not_rolled_over(project, nomad, job_id, moment):
    deploy(project, quick(job_id)).expect(0)
    project.write("job.hcl", quick(job_id, version="2", command="/bin/nothing"))
    kill_at_the_registration(project, nomad, moment)
    nomad.deploy_by_hand(job_id, quick(job_id, version="hotfix"))
    assert project.deployer("rollback", "plan.yaml").expect(3).result["reason"] == "newer-change"
    project.run().expect(1, "rolled-back")
    assert nomad.serving(job_id) == ["hotfix"]


def test_our_own_version_is_known_after_such_a_kill_although_it_was_scaled(project, nomad, job_id):
    deploy(project, quick(job_id)).expect(0)
    project.write("job.hcl", quick(job_id, version="2"))
    kill_at_the_registration(project, nomad, "after")
    nomad.scale(job_id, 2)
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert nomad.serving(job_id) == ["1", "1"]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_promotion_that_was_killed_at_the_registration_is_finished(project, nomad, job_id, moment):
    deploy(project, quick(job_id)).expect(0)
    deploy(project, quick(job_id, version="2"), promote="manual").expect(0, "awaiting-promotion")
    kill_at_the_registration(project, nomad, moment, "promote")
    assert project.deployer("promote", "plan.yaml").expect(0, "deployed").result["release"] == 2
    assert (nomad.serving(job_id), nomad.get(f"job/{job_id}")["Version"]) == (["2"], 1)


def test_a_registration_that_nomad_refuses_touches_nothing(project, nomad, job_id):
    deploy(project, quick(job_id)).expect(0)

    def hotfix(method, path):
        if (method, path) == ("POST", "/v1/jobs"):
            nomad.register(quick(job_id, version="theirs"))

    with Relay(nomad, hotfix) as relay:
        project.env["NOMAD_ADDR"] = relay.address
        assert deploy(project, quick(job_id, version="2")).expect(3).result["reason"] == "newer-change"
    assert nomad.get(f"job/{job_id}")["Version"] == 1


@pytest.mark.parametrize(
    ("block", "launch"), [('periodic {\n cron = "0 0 1 1 *"\n}', "periodic/force"), ("parameterized {}", "dispatch")]
)
def test_destroy_names_and_ends_the_jobs_that_a_job_launched(project, nomad, job_id, block, launch):
    deploy(project, jobspec(job_id, kind="batch", count=1, top=block, script=SLEEP)).expect(0)
    nomad.register(quick(f"{job_id}/bystander", count=0))
    nomad.call("POST", f"job/{job_id}/{launch}", {})
    (child,) = [job["ID"] for job in nomad.get("jobs") if job["ParentID"] == job_id]
    eventually(lambda: nomad.running(child))
    assert child in project.deployer("destroy", "plan.yaml").expect(3).result["cause"]
    project.deployer("destroy", "plan.yaml", "--yes").expect(0, "destroyed")
    assert [job["ID"] for job in nomad.get("jobs")] == [f"{job_id}/bystander"]


def test_destroy_is_refused_if_the_token_cannot_find_a_running_child(project, use_nomad, job_id):
    nomad = use_nomad(acl=True)
    project.env["NOMAD_TOKEN"] = nomad_token(nomad, "deploy", without=["list-jobs"])
    project.write("job.hcl", jobspec(job_id, kind="batch", count=1, top="parameterized {}"))
    project.plan({"nomad": {"job": "job.hcl"}}, state="local")
    project.run().expect(0)
    nomad.call("POST", f"job/{job_id}/dispatch", {})
    assert "list-jobs" in project.deployer("destroy", "plan.yaml", "--yes").expect(3).result["cause"]
    assert not nomad.get(f"job/{job_id}")["Stop"]


def test_recover_with_no_plan_meets_the_lock_of_the_jobs_family(project, nomad, job_id):
    project.write("job.hcl.j2", quick(f"{job_id}-[[ v ]]", count=2, restart='restart {\n delay = "1m"\n}'))
    step = {"nomad": {"job": "job.hcl.j2", "family": f"{job_id}.odd name"}}
    project.plan(step, vars={"v": None})
    project.run(v=1).expect(0)
    project.plan({**step, "checks": [gate(project)]}, vars={"v": None})
    running = project.start("run", "plan.yaml", "--var", "v=1").await_output("checking")
    sick = nomad.running(f"{job_id}-1")[0]["ID"]
    nomad.kill_task(sick)
    eventually(lambda: len(nomad.running(f"{job_id}-1")) == 1)
    named = ["recover", "--target", "nomad", "--name", f"{job_id}-1"]
    assert project.deployer(*named).expect(3).result["reason"] == "locked"
    running.process.terminate()
    running.finish()
    project.deployer(*named).expect(0, "recovered")


def test_the_token_does_not_follow_a_redirect(project, nomad, job_id):
    followed = []
    with Relay(nomad, lambda method, path: followed.append(path)) as elsewhere:

        def redirect(method, path):
            return (307, {"Location": elsewhere.address + path}) if method == "PUT" else None

        with Relay(nomad, redirect) as relay:
            project.env |= {"NOMAD_ADDR": relay.address, "NOMAD_TOKEN": "only-for-the-first-address"}
            assert deploy(project, quick(job_id)).expect(3).result["reason"] == "redirect"
    assert followed == []
