"""Deploys and rollbacks of a job that someone else scales."""

import pytest

from integration.nomad.jobs import CRASH, PORT, SERVE, deploy, gate, other_group, quick
from integration.nomad.relay import Relay
from testkit.waiting import eventually


def scaling(most=9, least="min = 1"):
    return f"scaling {{\n {least}\n max = {most}\n}}"


def start(project, spec, **step):
    project.write("job.hcl", spec)
    project.plan({"nomad": {"job": "job.hcl"}, **step})
    return project.start("run", "plan.yaml")


def test_a_scaled_count_lasts_until_the_jobspecs_own_changes(project, nomad, job_id):
    deploy(project, quick(job_id, group=scaling(least=""))).expect(0)
    nomad.scale(job_id, 3)
    project.run().expect(0, "unchanged")
    deploy(project, quick(job_id, version="2", group=scaling(least=""))).expect(0, "deployed")
    assert nomad.serving(job_id) == ["2"] * 3
    assert nomad.get(f"job/{job_id}")["TaskGroups"][0]["Scaling"]["Min"] == 1
    nomad.scale(job_id, 4)
    project.new_machine()
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert nomad.serving(job_id) == ["1"] * 4

    deploy(project, quick(job_id, group=scaling(most=3))).expect(0, "deployed")
    assert nomad.counts(job_id) == [3]
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert (nomad.counts(job_id), nomad.get(f"job/{job_id}")["TaskGroups"][0]["Scaling"]["Max"]) == ([4], 9)
    deploy(project, quick(job_id, count=2, group=scaling())).expect(0, "deployed")
    assert nomad.counts(job_id) == [2]


def test_a_change_deep_in_a_scaling_policy_is_deployed_and_rolled_back(project, nomad, job_id):
    def spec(target):
        policy = f'policy {{\n check "cpu" {{\n strategy "target-value" {{\n target = {target}\n }}\n }}\n }}'
        return quick(job_id, group=scaling(least=policy))

    deploy(project, spec(70)).expect(0)
    project.run().expect(0, "unchanged")
    deploy(project, spec(85)).expect(0, "deployed")
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert "'target': 70" in str(nomad.get(f"job/{job_id}")["TaskGroups"][0]["Scaling"]["Policy"])


def test_a_count_that_the_jobspec_caught_up_with_is_not_new_a_second_time(project, nomad, job_id):
    deploy(project, quick(job_id)).expect(0)
    nomad.scale(job_id, 2)
    deploy(project, quick(job_id, count=2)).expect(0)
    nomad.scale(job_id, 1)
    project.run().expect(0, "unchanged")
    project.plan({"nomad": {"job": "job.hcl", "keep_counts": False}})
    project.run().expect(0, "deployed")
    assert nomad.counts(job_id) == [2]


def test_a_rollback_with_no_plan_follows_keep_counts(project, nomad, job_id):
    deploy(project, quick(job_id, count=2)).expect(0)
    project.write("job.hcl", quick(job_id, version="2", count=2))
    project.plan({"nomad": {"job": "job.hcl", "keep_counts": False}})
    project.run().expect(0)
    nomad.scale(job_id, 1)
    project.deployer("rollback", "--target", "nomad", "--name", job_id, "--yes").expect(0, "rolled-back")
    assert nomad.serving(job_id) == ["1", "1"]


@pytest.mark.parametrize("by", ["hand", "the first release"])
def test_a_job_that_was_deployed_otherwise_keeps_its_scaled_count(project, nomad, job_id, by):
    first = quick(job_id, group=scaling(), top=other_group("worker", count=2))
    project.write("job.hcl", first)
    project.plan({"nomad": {"job": "job.hcl"}})
    if by == "hand":
        nomad.deploy_by_hand(job_id, first)
    else:
        project.released("run", "plan.yaml").expect(0)
    nomad.scale(job_id, 2)
    project.run().expect(0, "unchanged")
    deploy(project, quick(job_id, version="2", group=scaling(), top=other_group("worker"))).expect(0, "deployed")
    assert nomad.counts(job_id) == [1, 2]
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert (nomad.counts(job_id), nomad.serving(job_id)) == ([2, 2], ["1"] * 4)


@pytest.mark.parametrize("count", [2, 9], ids=["fits", "does-not-fit"])
@pytest.mark.parametrize("passes", [True, False], ids=["good", "bad"])
def test_scaling_during_a_check(project, nomad, job_id, passes, count):
    nomad.deploy_by_hand(job_id, quick(job_id, memory=20000))
    running = start(project, quick(job_id, version="2", memory=20000), checks=[gate(project, passes)])
    running.await_output("checking")
    nomad.scale(job_id, count)
    eventually(lambda: len(nomad.running(job_id)) == min(count, 3))
    project.write("go", "")
    running.finish().expect(*((0, "deployed") if passes else (1, "rolled-back")))
    assert nomad.serving(job_id) == ["2" if passes else "1"] * min(count, 3)


@pytest.mark.parametrize("count", [1, 0])
def test_scaling_down_removes_an_instance_that_is_about_to_be_checked(project, nomad, job_id, count):
    spec = quick(job_id, count=2, script=SERVE, group=PORT)
    running = start(
        project, spec, checks=[{"tcp": "http"}, gate(project), {"http": {"port": "http", "retry_for": "3s"}}]
    )
    running.await_output("sleep 0.1")
    nomad.scale(job_id, count)
    eventually(lambda: sum(a["ClientStatus"] == "running" for a in nomad.get(f"job/{job_id}/allocations")) == count)
    project.write("go", "")
    assert running.finish().expect(0, "deployed").step["verified"] is bool(count)


def test_a_rollback_outlasts_more_scalings_than_nomad_keeps_versions(project, nomad, job_id):
    def spec(version):
        return quick(job_id, {"max_parallel": 0}, version=version, group=scaling())

    nomad.register(spec("1"))
    eventually(lambda: nomad.running(job_id))
    deploy(project, spec("2")).expect(0)
    for count in (2, 1) * 5:
        nomad.scale(job_id, count)
    assert len(nomad.get(f"job/{job_id}/versions")["Versions"]) <= 8, "scaling has copied a tag"
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert nomad.serving(job_id) == ["1"]


def test_scaling_just_before_each_write_and_just_after_the_rollbacks(project, nomad, job_id):
    """With no deployment, Nomad accepts it at any moment."""
    deploy(project, quick(job_id, {"max_parallel": 0})).expect(0)
    counts = [2, 3, 2]

    def before(method, path):
        if method == "POST" and path.endswith(("/jobs", "/revert")):
            writes.append(path)
            if len(writes) in (1, 3):
                nomad.scale(job_id, counts.pop(0))
        elif len(writes) == 4 and counts and path.endswith("/allocations"):
            nomad.scale(job_id, counts.pop(0))

    writes = []
    with Relay(nomad, before) as relay:
        project.env["NOMAD_ADDR"] = relay.address
        spec = quick(job_id, {"max_parallel": 0}, version="2")
        deploy(project, spec, checks=[{"command": ["false"]}]).expect(1, "rolled-back")
    assert (counts, nomad.serving(job_id)) == ([], ["1", "1"])


def test_a_new_count_at_the_canaries_and_one_before_an_auto_revert(project, nomad, job_id):
    """Nomad refuses `job scale` during a deployment, but takes the same job with another count."""
    deploy(project, quick(job_id, {"canary": 1})).expect(0)
    running = start(project, quick(job_id, {"canary": 1}, version="2"), checks=[gate(project)]).await_output("checking")
    nomad.register(quick(job_id, {"canary": 1}, version="2", count=2))
    project.write("go", "")
    running.finish().expect(0, "deployed")
    assert nomad.serving(job_id) == ["2", "2"]

    update = {"auto_revert": True, "progress_deadline": "0s", "min_healthy_time": "1m"}
    bad = quick(job_id, update, version="3", script=CRASH, restart="restart {\n attempts = 0\n}")
    deploy(project, bad).expect(1, "rolled-back")
    assert nomad.serving(job_id) == ["2", "2"]


def test_a_job_scaled_to_nothing_is_not_healthy_and_proves_no_version(project, nomad, job_id):
    deploy(project, quick(job_id)).expect(0)
    nomad.scale(job_id, 0)
    eventually(lambda: {a["ClientStatus"] for a in nomad.get(f"job/{job_id}/allocations")} == {"complete"})
    status = project.deployer("status", "plan.yaml").expect(4)
    assert "scaled the job" in status.text
    assert ("nomad job scale" in status.text, status.result["next"]) == (True, None)
    run = deploy(project, quick(job_id, version="2")).expect(0, "deployed")
    assert (run.step["verified"], nomad.counts(job_id)) == (False, [0])


def test_a_familys_next_job_takes_the_scaled_count_and_gives_it_back(project, nomad, job_id):
    project.write("job.hcl.j2", quick(f"{job_id}-[[ v ]]"))
    project.plan({"nomad": {"job": "job.hcl.j2", "family": job_id}}, vars={"v": None})
    project.run(v=1).expect(0)
    nomad.scale(f"{job_id}-1", 3)
    project.run(v=2).expect(0)
    assert nomad.counts(f"{job_id}-2") == [3]
    nomad.scale(f"{job_id}-2", 2)
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert (len(nomad.running(f"{job_id}-1")), nomad.running(f"{job_id}-2")) == (2, [])
