"""Verdicts on states that are hard to hold still on a real agent."""

from types import SimpleNamespace

import pytest

from deployer.targets.nomad.delivery.preflight import denies_stopped_allocations
from deployer.targets.nomad.delivery.rollback import last_that_served
from deployer.targets.nomad.health.verdict import judge
from deployer.targets.nomad.model.job import fingerprint
from deployer.targets.nomad.model.snapshot import Snapshot
from deployer.targets.nomad.model.version import JobVersion

STARTED = "2026-01-01T00:00:00.123456789Z"
FILTERED = {"app": {"ConstraintFiltered": {"os = plan9": 1}}}
EXHAUSTED = {"app": {"NodesExhausted": 1, "DimensionExhausted": {"memory": 1}}}


def job(kind="service", count=1, **more):
    group = {"Name": "app", "Count": count, "Tasks": [{"Name": "app"}], "ReschedulePolicy": {"Unlimited": True}}
    indexes = {"Version": 2, "CreateIndex": 10, "JobModifyIndex": 50}
    return {"ID": "web", "Type": kind, "Stop": False, **indexes, "TaskGroups": [group], **more}


def allocation(name="a", version=2, status="running", healthy=None, restarts=0, events=(), **more):
    state = {"running": "running", "pending": "pending"}.get(status, "dead")
    task = {"State": state, "Failed": status == "failed", "Restarts": restarts, "StartedAt": STARTED}
    task["Events"] = [{"Type": kind, "DisplayMessage": "", "ExitCode": 1, "FailsTask": False} for kind in events]
    fixed = {"ID": name, "Name": "web.app[0]", "TaskGroup": "app", "DesiredStatus": "run", "CreateIndex": 1}
    verdict = {"Healthy": healthy, "Canary": more.pop("canary", False)}
    return {
        **fixed,
        "JobVersion": version,
        "ClientStatus": status,
        "TaskStates": {"app": task},
        "DeploymentStatus": verdict,
        **more,
    }


def deployment(status, version=2, created=10, text="", **group):
    groups = {"app": {"DesiredCanaries": 0, "Promoted": False, "AutoPromote": False, **group}}
    indexes = {"JobVersion": version, "JobCreateIndex": created, "CreateIndex": 51}
    return {**indexes, "Status": status, "StatusDescription": text, "TaskGroups": groups}


def evaluation(status, failures=None):
    return {"Status": status, "ModifyIndex": 52, "FailedTGAllocs": failures, "TriggeredBy": "job-register"}


def case(state, current=None, evaluations=(), deployments=(), allocations=(), **checks):
    return Snapshot(current or job(), evaluations, deployments, allocations, checks), state


OTHER = {"Meta": {"spec": "another"}}
WELL = [allocation(healthy=True)]
CANARY = [allocation("old", 1), allocation(healthy=True, canary=True)]
WITH_ROLLING_GROUP = deployment("running", DesiredCanaries=1)
WITH_ROLLING_GROUP["TaskGroups"]["worker"] = {
    "DesiredCanaries": 0,
    "Promoted": False,
    "DesiredTotal": 2,
    "HealthyAllocs": 1,
}
WITH_FAILING_POSTSTART = allocation(healthy=True)
WITH_FAILING_POSTSTART["TaskStates"]["warm"] = allocation(status="pending", restarts=1)["TaskStates"]["app"]
DRAINED = allocation("gone", status="complete", healthy=False, DesiredStatus="stop", NodeName="n2")
DRAINED["DesiredTransition"] = {"Migrate": True}
UNHEALTHY = deployment("failed", text="Failed due to unhealthy allocations")
CASES = {
    "a system deployment that only a drain failed": case(
        "healthy", job("system"), deployments=[UNHEALTHY], allocations=[DRAINED, *WELL]
    ),
    "the same, with nodes that it never reached": case(
        "failed", job("system"), deployments=[UNHEALTHY], allocations=[DRAINED, *WELL, allocation("old", 1)]
    ),
    "the same, beside an allocation that is unhealthy of itself": case(
        "failed", job("system"), deployments=[UNHEALTHY], allocations=[DRAINED, allocation(healthy=False, NodeName="n")]
    ),
    "no allocations yet": case("progressing", evaluations=[evaluation("complete")]),
    "an earlier version's successful deployment": case(
        "progressing", deployments=[deployment("successful", 1)], allocations=[allocation(version=1)]
    ),
    "a purged job's failed deployment": case(
        "healthy", deployments=[deployment("failed", created=3)], allocations=WELL
    ),
    "updated in place before the deployment shows": case(
        "progressing", evaluations=[evaluation("pending")], allocations=[allocation()]
    ),
    "successful, but the task has since died": case(
        "progressing",
        deployments=[deployment("successful")],
        allocations=[allocation(status="pending", healthy=True, restarts=1)],
    ),
    "successful, but Nomad's own check now fails": case(
        "progressing",
        deployments=[deployment("successful")],
        allocations=WELL,
        a=[{"Check": "up", "Status": "failure"}],
    ),
    "healthy allocations of a running deployment": case(
        "progressing", deployments=[deployment("running")], allocations=WELL
    ),
    "healthy canaries": case(
        "canaries-ready", deployments=[deployment("running", DesiredCanaries=1)], allocations=CANARY
    ),
    "too few healthy canaries": case(
        "progressing", deployments=[deployment("running", DesiredCanaries=2)], allocations=CANARY
    ),
    "canaries that Nomad will promote": case(
        "progressing", deployments=[deployment("running", DesiredCanaries=1, AutoPromote=True)], allocations=CANARY
    ),
    "healthy canaries beside a group that is still rolling": case(
        "progressing", deployments=[WITH_ROLLING_GROUP], allocations=CANARY
    ),
    "successful, but a poststart task keeps failing": case(
        "progressing", deployments=[deployment("successful")], allocations=[WITH_FAILING_POSTSTART]
    ),
    "paused": case("blocked", deployments=[deployment("paused")]),
    "no room": case("blocked", evaluations=[evaluation("blocked", EXHAUSTED)]),
    "no room until an old one has stopped": case(
        "progressing",
        evaluations=[evaluation("blocked", EXHAUSTED)],
        allocations=[allocation(version=1, DesiredStatus="stop")],
    ),
    "a blocked evaluation left from before": case(
        "healthy", evaluations=[evaluation("blocked", EXHAUSTED)], allocations=WELL
    ),
    "reverted by Nomad": case(
        "failed", job(Version=3), deployments=[deployment("failed", text="x - rolling back to job version 1")]
    ),
    "reverted by Nomad, then scaled": case(
        "failed", job(Version=4, **OTHER), deployments=[deployment("failed", text="x - rolling back to job version 1")]
    ),
    "failed, then replaced by someone": case("superseded", job(Version=3, **OTHER), deployments=[deployment("failed")]),
    "scaled, and not there yet": case("progressing", job(count=2, Version=3), allocations=[allocation(version=3)]),
    "scaled to more than fits": case(
        "healthy", job(count=9, Version=3), [evaluation("blocked", EXHAUSTED)], allocations=[allocation(version=3)]
    ),
    "scaled, with no room even for its own count": case(
        "blocked", job(count=9, Version=3), [evaluation("blocked", EXHAUSTED)]
    ),
    "stopped by someone": case("superseded", job(Version=3, Stop=True)),
    "purged and registered again": case("superseded", job(CreateIndex=99), allocations=WELL),
    "a system job on the nodes that fit": case(
        "healthy", job("system"), [evaluation("complete", FILTERED)], allocations=WELL
    ),
    "a system job with a full node": case(
        "blocked", job("system"), [evaluation("complete", EXHAUSTED)], allocations=WELL
    ),
    "a system job between two staggered steps": case(
        "progressing", job("system"), [evaluation("pending")], allocations=WELL
    ),
    "a successful system deployment of nothing": case("blocked", job("system"), deployments=[deployment("successful")]),
    "a running batch job": case("progressing", job("batch"), allocations=[allocation()]),
    "a batch job that was stopped, not completed": case(
        "progressing", job("batch"), allocations=[allocation(status="complete", DesiredStatus="stop")]
    ),
    "a batch job with one of two done": case(
        "progressing", job("batch", 2), allocations=[allocation(status="complete")]
    ),
    "an earlier version's completed batch job": case(
        "progressing", job("batch"), allocations=[allocation(version=1, status="complete")]
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_verdict(name):
    snapshot, state = CASES[name]
    assert judge(snapshot, JobVersion.from_job(job())).state == state


def test_crashes_add_up_along_a_reschedule_chain_and_leave_out_restarts_that_were_asked_for():
    earlier = allocation("first", status="failed")
    tracker = {"Events": [{"PrevAllocID": "first"}]}
    later = allocation("second", restarts=2, events=["Restart Signaled"], RescheduleTracker=tracker)
    (instance,) = judge(Snapshot(job(), allocations=[earlier, later]), JobVersion.from_job(job())).instances
    assert (instance.id, instance.crashes) == ("second", 2)


def test_a_change_by_hand_after_an_auto_revert_is_someone_elses():
    versions = [job(Version=4, Meta={"spec": "hotfix"}), job(Version=3, **OTHER)]
    reverted = deployment("failed", text="x - rolling back to job version 1")
    snapshot = Snapshot(versions[0], deployments=[reverted], versions=versions)
    assert judge(snapshot, JobVersion.from_job(job())).state == "superseded"


def test_each_instance_has_the_images_of_its_own_version():
    new, old = job(), job(Version=1)
    new["TaskGroups"][0]["Tasks"] = [{"Name": "app", "Config": {"image": name}} for name in ("web:2", "proxy:1")]
    old["TaskGroups"][0]["Tasks"][0]["Config"] = {"image": "web:1"}
    seen = judge(Snapshot(new, allocations=CANARY, versions=[new, old]), JobVersion.from_job(new))
    assert {i.id: i.image for i in seen.instances} == {"old": "web:1", "a": "web:2,proxy:1"}


def test_a_fingerprint_ignores_bookkeeping_and_blank_new_fields():
    assert fingerprint(job()) == fingerprint(job(count=5, Version=9, NomadTokenID="x", NewField=None))
    assert fingerprint(job()) != fingerprint(job(Meta={"a": "b"}))


@pytest.mark.parametrize(
    ("server", "denies"),
    [
        ((1, 4, 9), True),
        ((1, 5, 10), True),
        ((1, 5, 11), False),
        ((1, 6, 3), True),
        ((1, 6, 4), False),
        ((1, 7, 0), False),
    ],
)
def test_which_servers_deny_a_poststop_task(server, denies):
    assert denies_stopped_allocations(server) is denies


@pytest.mark.parametrize(
    ("deployments", "running", "way_back"),
    [
        ([deployment("successful")], [2], 2),
        ([deployment("failed")], [1, 2], 0),
        ([], [1], 1),
        ([], [1, 2], 2),
        ([], [], 2),
    ],
)
def test_the_way_back_is_the_last_version_that_served(deployments, running, way_back):
    versions = [job(Version=number, Stable=number == 0, Meta={"tag": f"v{number}"}) for number in (2, 1, 0)]
    snapshot = Snapshot(versions[0], (), deployments, [allocation(f"a{number}", number) for number in running])
    jobs = SimpleNamespace(versions=lambda job_id: versions)
    assert last_that_served(jobs, snapshot, JobVersion.from_job(versions[0]))["Version"] == way_back
