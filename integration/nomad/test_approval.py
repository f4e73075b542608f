"""`promote: manual` holds every change to what runs, and `canary.pause` holds the canaries."""

import pytest

from integration.nomad.jobs import deploy, other_group, quick
from testkit.waiting import eventually

CANARY = "update {\n canary = 1\n}"
HELD = {  # the jobspec before, and what changes
    "no canaries": ({}, {"version": "2"}),
    "a system job": ({"kind": "system"}, {"version": "2"}),
    "in place": ({"group": CANARY}, {"restart": "restart {\n attempts = 7\n}"}),
    "a periodic job": ({"kind": "batch", "top": 'periodic {\n cron = "0 0 1 1 *"\n}'}, {"version": "2"}),
    "only the group with no canaries": (
        {"group": CANARY, "top": other_group("worker")},
        {"top": other_group("worker", "2")},
    ),
    "the meta of all groups": (
        {"group": CANARY, "top": other_group("worker")},
        {"top": other_group("worker") + '\nmeta {\n release = "2"\n}'},
    ),
}


def ids(nomad, job_id):
    return {allocation["ID"] for allocation in nomad.running(job_id)}


@pytest.mark.parametrize("case", HELD)
def test_what_has_no_canary_is_not_registered_until_another_machine_promotes(project, nomad, job_id, case):
    before, change = HELD[case]
    deploy(project, quick(job_id, **before), promote="manual").expect(0, "deployed")
    running = ids(nomad, job_id)
    deploy(project, quick(job_id, **before | change), promote="manual").expect(0, "awaiting-promotion")
    assert (nomad.get(f"job/{job_id}")["Version"], ids(nomad, job_id)) == (0, running)
    project.new_machine()
    project.deployer("promote", "plan.yaml").expect(0, "deployed")
    assert nomad.get(f"job/{job_id}")["Version"] == 1
    project.deployer("diff", "plan.yaml").expect(0, "unchanged")


def test_a_held_change_is_shown_rejected_and_undone_if_it_fails_once_promoted(project, nomad, job_id):
    deploy(project, quick(job_id)).expect(0)
    running = ids(nomad, job_id)
    deploy(project, quick(job_id, version="2"), promote="manual").expect(0, "awaiting-promotion")
    project.run().expect(0, "awaiting-promotion")
    project.new_machine()
    project.deployer("status", "plan.yaml").expect(0, "awaiting-promotion")
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    project.deployer("promote", "plan.yaml").expect(3)
    assert (nomad.get(f"job/{job_id}")["Version"], ids(nomad, job_id)) == (0, running)

    deploy(project, quick(job_id, command="/bin/nothing"), promote="manual").expect(0, "awaiting-promotion")
    project.deployer("promote", "plan.yaml").expect(1, "rolled-back")
    project.run("--force").expect(0, "awaiting-promotion")
    assert nomad.get(f"job/{job_id}")["TaskGroups"][0]["Tasks"][0]["Config"]["command"] == "/bin/sh"


def test_canaries_start_while_the_other_group_and_a_lower_count_wait(project, nomad, job_id):
    def spec(version, count):
        return quick(job_id, version=version, count=count, group=CANARY, top=other_group("worker", version))

    deploy(project, spec("1", 2)).expect(0)
    running = ids(nomad, job_id)
    deploy(project, spec("2", 1), promote="manual").expect(0, "awaiting-promotion")
    assert (len(ids(nomad, job_id)), running <= ids(nomad, job_id)) == (4, True)
    project.new_machine()
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert ids(nomad, job_id) == running
    project.run().expect(0, "awaiting-promotion")
    project.deployer("promote", "plan.yaml").expect(0, "deployed")
    assert (nomad.serving(job_id), running & ids(nomad, job_id)) == (["2", "2"], set())


def test_a_familys_next_job_waits(project, nomad, job_id):
    project.write("job.hcl.j2", quick(f"{job_id}-[[ v ]]"))
    project.plan({"nomad": {"job": "job.hcl.j2", "family": job_id}, "promote": "manual"}, vars={"v": None})
    project.run(v=1).expect(0, "deployed")
    project.run(v=2).expect(0, "awaiting-promotion")
    assert nomad.get(f"job/{job_id}-2") is None
    project.new_machine()
    project.deployer("promote", "plan.yaml").expect(0, "deployed")
    assert (nomad.running(f"{job_id}-1"), len(nomad.running(f"{job_id}-2"))) == ([], 1)


def test_a_pause_outlasts_auto_promote_and_the_progress_deadline_and_sees_a_canary_die(project, nomad, job_id):
    def start(version, pause):
        update = {"canary": 1, "auto_promote": True, "healthy_deadline": "14s", "progress_deadline": "15s"}
        project.write("job.hcl", quick(job_id, update, version=version))
        project.plan({"nomad": {"job": "job.hcl", "canary": {"pause": pause}}, "wait": {"restarts": 0}})
        return project.start("run", "plan.yaml")

    start("1", "1h").finish().expect(0, "deployed")
    start("2", "17s").finish().expect(0, "deployed")
    (promoted,) = nomad.running(job_id)
    (old,) = [a for a in nomad.get(f"job/{job_id}/allocations") if a["ID"] != promoted["ID"]]
    assert old["ModifyTime"] - promoted["CreateTime"] >= 17e9

    running = start("3", "1h").await_output("canaries are healthy")
    (canary,) = eventually(lambda: ids(nomad, job_id) - {promoted["ID"]})
    nomad.kill_task(canary)
    running.finish().expect(1, "rolled-back")
    assert ids(nomad, job_id) == {promoted["ID"]}

    project.write("job.hcl", quick(job_id, version="4"))
    assert project.run().expect(3).result["reason"] == "no-canaries"
