"""What an operator sees and can do from the records alone."""

from integration.nomad.jobs import deploy, quick
from integration.rights.accounts import nomad_token


def test_list_and_rollback_of_a_family_and_a_job_with_the_shipped_policy(project, use_nomad, job_id):
    nomad = use_nomad(acl=True)
    nomad.call("POST", "namespace/apps", {"Name": "apps"})
    project.env["NOMAD_TOKEN"] = nomad_token(nomad, "deploy", namespace="apps")
    project.write("worker.hcl.j2", quick(f"{job_id}-[[ v ]]", version="[[ v ]]"))
    project.write("web.hcl.j2", quick("web.example.com", version="v[[ v ]]"))
    project.plan(
        {"name": "note", "command": {"run": ["true", "{{ v }}"]}},
        {"name": "worker", "nomad": {"job": "worker.hcl.j2", "family": job_id, "namespace": "apps"}},
        {"name": "web", "nomad": {"job": "web.hcl.j2", "namespace": "apps"}},
        vars={"v": None},
    )
    for version in (1, 2):
        project.run(v=version).expect(0)
    assert [v for v in nomad.get("vars", namespace="apps") if v["Path"].startswith("deployer/step/")]
    (project.path / "plan.yaml").unlink()
    project.new_machine()

    listed = project.deployer("list", "--target", "nomad").expect(0).step["details"]["deployed"]
    assert {(row["name"], row["namespace"]) for row in listed} == {(job_id, "apps"), ("web.example.com", "apps")}

    def rollback(name, *flags):
        return project.deployer("rollback", "--target", "nomad", "--namespace", "apps", "--name", name, *flags)

    assert '"v2" -> "v1"' in str(rollback("web.example.com", "--dry-run").expect(0).step["diff"])
    assert f"- job {job_id}-2 (stop)" in rollback(f"{job_id}-2", "--dry-run").expect(0).step["diff"]
    assert nomad.serving("web.example.com", namespace="apps") == ["v2"]
    for name in (job_id, "web.example.com"):
        rollback(name, "--yes").expect(0, "rolled-back")
    jobs = (f"{job_id}-1", f"{job_id}-2", "web.example.com")
    assert [nomad.serving(job, namespace="apps") for job in jobs] == [["1"], [], ["v1"]]


def test_status_names_what_was_done_by_hand_but_not_scaling(project, nomad, job_id):
    def changes():
        return "; ".join(project.deployer("status", "plan.yaml").step["details"]["outside_changes"])

    for version in "12":
        deploy(project, quick(job_id, version=version)).expect(0)
    nomad.scale(job_id, 2)
    assert changes() == ""
    nomad.register(quick(job_id, version="a-password"))
    assert changes() == f"the job {job_id} was changed, in version 3: Env of task app"
    nomad.call("POST", f"job/{job_id}/revert", {"JobID": job_id, "JobVersion": 0})
    assert changes() == f"the job {job_id} was reverted to version 0, as version 4"
    nomad.call("POST", f"job/{job_id}/revert", {"JobID": job_id, "JobVersion": 1})
    nomad.scale(job_id, 0)
    assert changes() == f"someone scaled the job {job_id} to 0"
    nomad.call("DELETE", f"job/{job_id}")
    assert changes() == f"the job {job_id} was stopped"
    nomad.call("DELETE", f"job/{job_id}", purge="true")
    assert changes() == f"the job {job_id} was purged"


def test_an_unrelated_plan_of_the_same_name_does_not_take_over_a_family(project, nomad, job_id):
    for folder in ("ours", "theirs"):
        project.write(f"{folder}/job.hcl.j2", quick(f"{job_id}-{folder}-[[ v ]]"))
        project.plan({"nomad": {"job": "job.hcl.j2", "family": job_id}}, file=f"{folder}/plan.yaml", vars={"v": 1})
    project.deployer("run", "ours/plan.yaml").expect(0)
    assert project.deployer("run", "theirs/plan.yaml").expect(3).result["reason"] == "other-plan"
    assert nomad.running(f"{job_id}-ours-1")
    project.deployer("run", "ours/plan.yaml", "--var", "v=2").expect(0, "deployed")


def test_canaries_that_the_first_release_left_waiting_are_promoted(project, nomad, job_id):
    project.plan({"nomad": {"job": "job.hcl"}, "promote": "manual"})
    for version, outcome in (("1", "deployed"), ("2", "awaiting-promotion")):
        project.write("job.hcl", quick(job_id, {"canary": 1}, version=version))
        project.released("run", "plan.yaml").expect(0, outcome)
    project.deployer("promote", "plan.yaml").expect(0, "deployed")
    project.run().expect(0, "unchanged")
    assert (nomad.serving(job_id), nomad.get(f"job/{job_id}")["Version"]) == (["2"], 1)
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert nomad.serving(job_id) == ["1"]


def test_status_names_an_earlier_job_of_a_family_that_was_started_again(project, nomad, job_id):
    def changes():
        return project.deployer("status", "plan.yaml").step["details"]["outside_changes"]

    project.write("job.hcl.j2", quick(f"{job_id}-[[ v ]]"))
    step = {"nomad": {"job": "job.hcl.j2", "family": job_id}, "wait": {"stable_for": "0s"}}
    project.plan(step, vars={"v": 1})
    for version in (1, 2):
        project.run(v=version).expect(0, "deployed")
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert changes() == []
    project.plan({**step, "prune": False}, vars={"v": 1})
    project.run(v=3).expect(0, "deployed")
    assert nomad.running(f"{job_id}-1") and changes() == []
    project.plan(step, vars={"v": 1})
    project.run(v=3).expect(0)
    assert changes() == []
    nomad.register(quick(f"{job_id}-1"))
    assert changes() == [f"the earlier job {job_id}-1 was started again"]
