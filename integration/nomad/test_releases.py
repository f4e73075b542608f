"""Promotion, rollback, history and pruning across releases."""

from integration.nomad.jobs import PORT, SERVE, jobspec
from testkit.harness import ROOT


def test_manual_promotion_from_a_second_machine_with_the_shipped_plan(project, nomad):
    plan = ROOT / "plans/nomad-migrate-and-promote.yaml"
    project.deployer("run", plan, "--var", "version=1").expect(0, "deployed")
    project.deployer("promote", plan).expect(0, "unchanged")
    run = project.deployer("run", plan, "--var", "version=1.10").expect(0, "awaiting-promotion")
    assert "--release 2" in run.result["next"]
    assert nomad.serving("web") == ["1", "1", "1.10"]

    project.new_machine()
    project.deployer("status", plan).expect(0, "awaiting-promotion")
    assert project.deployer("promote", plan, "--release", 1).expect(3).result["reason"] == "other-release"
    assert project.deployer("promote", plan, "--var", "version=3").expect(3).result["reason"] == "other-release"
    project.deployer("promote", plan, "--release", 2).expect(0, "deployed")
    assert nomad.serving("web") == ["1.10", "1.10"]
    assert nomad.get("job/migrate")["Version"] == 1, "the migration ran once for each release"

    project.deployer("run", plan, "--var", "version=3").expect(0, "awaiting-promotion")
    project.new_machine()
    rejected = project.deployer("rollback", plan).expect(0, "rolled-back")
    assert rejected.steps["migrate"]["not_undone"]
    assert nomad.serving("web") == ["1.10", "1.10"]
    project.deployer("promote", plan).expect(3)
    history = project.deployer("history", plan).expect(0).steps["web"]["details"]["releases"]
    assert [(r["number"], r["kind"], r["status"]) for r in history] == [
        (4, "rollback", "deployed"),
        (3, "run", "rolled-back"),
        (2, "run", "deployed"),
        (1, "run", "deployed"),
    ]
    project.deployer("destroy", plan, "--yes").expect(0)


def test_a_canary_that_fails_its_check_is_never_promoted_even_with_auto_promote(project, nomad, job_id):
    update = {"canary": 1, "auto_promote": True}
    project.write("job.hcl.j2", jobspec(job_id, version="[[ v ]]", script=SERVE, group=PORT, update=update))
    check = {"http": {"port": "http", "body": "^good", "retry_for": "5s"}}
    project.plan({"nomad": {"job": "job.hcl.j2"}, "checks": [{"tcp": "http"}, check]}, vars={"v": None})
    project.run(v="good").expect(0)
    before = {a["ID"] for a in nomad.running(job_id)}
    assert project.run(v="bad").expect(1, "rolled-back").step["reason"] == "check-failed"
    assert {a["ID"] for a in nomad.running(job_id)} == before


def test_earlier_steps_are_rolled_back_when_a_later_one_fails(project, nomad, job_id):
    project.write("job.hcl.j2", jobspec(job_id, version="[[ v ]]", count=1))
    project.plan(
        {"nomad": {"job": "job.hcl.j2"}}, {"command": {"run": ["test", "{{ v }}", "=", "1"]}}, vars={"v": None}
    )
    project.run(v=1).expect(0)
    run = project.run(v=2).expect(1, "rolled-back")
    assert (run.steps["nomad"]["outcome"], run.steps["command"]["outcome"]) == ("rolled-back", "failed")
    assert nomad.serving(job_id) == ["1"]


def test_tags_keep_good_versions_ready_and_only_ours_are_pruned(project, nomad, job_id):
    def tags():
        versions = nomad.get(f"job/{job_id}/versions")["Versions"]
        return {v["TaskGroups"][0]["Tasks"][0]["Env"]["VERSION"] for v in versions if v["VersionTag"]}

    project.write("job.hcl.j2", jobspec(job_id, version="[[ v ]]", count=0))
    project.plan({"nomad": {"job": "job.hcl.j2"}, "prune": {"keep": 1}}, vars={"v": None})
    nomad.register(jobspec(job_id, version="theirs", count=0))
    nomad.call("POST", f"job/{job_id}/versions/golden/tag", {"Version": 0})
    for version in "ab":
        project.run(v=version).expect(0)
    preview = project.deployer("diff", "plan.yaml", "--var", "v=c", "--exit-code").expect(1, "would-change")
    assert preview.step["details"]["would_prune"] == project.run(v="c").expect(0).step["pruned"] != []
    assert tags() == {"theirs", "b", "c"}
    project.deployer("rollback", "plan.yaml", "--to", 2).expect(0)
    assert nomad.get(f"job/{job_id}")["TaskGroups"][0]["Tasks"][0]["Env"]["VERSION"] == "b"
    project.plan({"nomad": {"job": "job.hcl.j2"}}, vars={"v": None}, name="another")
    assert project.run(v="d").expect(3).result["reason"] == "other-owner"


def test_one_job_id_for_each_release_with_the_shipped_plan(project, nomad):
    def jobs():
        return {job["ID"]: "stopped" if job["Stop"] else "live" for job in nomad.get("jobs")}

    plan = ROOT / "plans/nomad-job-per-release.yaml"
    nomad.register(jobspec("worker-of-someone-else", count=0))
    bystander = {"worker-of-someone-else": "live"}
    for version in (1, 2, 3):
        project.deployer("run", plan, "--var", f"version={version}").expect(0, "deployed")
    assert jobs() == {"worker-2": "stopped", "worker-3": "live", **bystander}
    project.new_machine()
    project.deployer("rollback", plan).expect(0, "rolled-back")
    assert jobs() == {"worker-2": "live", "worker-3": "stopped", **bystander}
    project.deployer("prune", plan).expect(0)
    assert jobs() == {"worker-2": "live", **bystander}
    project.deployer("destroy", plan, "--yes").expect(0)
    assert jobs() == bystander


def test_a_failed_release_of_a_family_leaves_the_old_job_running_and_a_changed_job_is_not_pruned(
    project, nomad, job_id
):
    project.write("job.hcl.j2", jobspec(f"{job_id}-[[ v ]]", count=1, command="[[ program ]]"))
    project.plan({"nomad": {"job": "job.hcl.j2", "family": job_id}}, vars={"v": None, "program": "/bin/sh"})
    project.run(v=1).expect(0)
    (before,) = nomad.running(f"{job_id}-1")
    project.run(v=2, program="/bin/nothing").expect(1, "rolled-back")
    assert nomad.get(f"job/{job_id}-2")["Stop"]
    assert [a["ID"] for a in nomad.running(f"{job_id}-1")] == [before["ID"]]
    project.run(v=3).expect(0)
    assert nomad.get(f"job/{job_id}-1")["Stop"]
    nomad.deploy_by_hand(f"{job_id}-1", jobspec(f"{job_id}-1", count=1, version="revived"))
    project.run(v=4).expect(0)
    assert nomad.serving(f"{job_id}-1") == ["revived"]
