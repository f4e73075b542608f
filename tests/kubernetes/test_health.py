"""Verdicts on what was observed, as data."""

from datetime import UTC, datetime

import pytest

from deployer.contracts.values import Instance, InstanceState, State
from deployer.kube.health import builtin, evicted_pods, pods
from deployer.kube.health.custom import rules
from deployer.kube.health.facts import Facts
from deployer.kube.health.verdicts import Snapshot, Verdict, combine, served_throughout
from deployer.kube.objects.model import Ref
from deployer.kube.settings import HealthRule

NOW = 1_800_000_000
HEALTHY, WAITING, BLOCKED, FAILED = State.HEALTHY, State.PROGRESSING, State.BLOCKED, State.FAILED


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).isoformat()


def item(kind, spec=None, status=None, name="web", **metadata):
    metadata = {"name": name, "namespace": "shop", "uid": name, "generation": 2, **metadata}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec or {}, "status": status or {}}


def holds(kind, status="True", **more):
    return {"type": kind, "status": status, **more}


def template(image):
    return {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "main", "image": image}]}}


def pod(name="new-a", state=None, ready=False, phase="Running", age=5, also=(), metadata=None, **container):
    main = {"name": "main", "ready": ready, "started": True, "state": state or {"running": {"startedAt": ago(age)}}}
    status = {"phase": phase, "conditions": [holds("Ready", str(ready), lastTransitionTime=ago(age)), *also]}
    status["containerStatuses"] = [{**main, **container}]
    owners = [{"uid": name.partition("-")[0], "controller": True}]
    return item("Pod", template("any")["spec"], status, name, ownerReferences=owners, **(metadata or {}))


def waiting(reason, message="", name="new-a"):
    return pod(name, {"waiting": {"reason": reason, "message": message}}, phase="Pending")


def event(reason, message="", **more):
    return {"reason": reason, "message": message, **more}


def facts(events=(), **more):
    return Facts(NOW, lambda about: events, **more)


def rollout(*members, events=(), spec=None, sets=("old", "new"), failure=(), exists=False, **status):
    own = {"replicas": 1, "template": template("new"), **(spec or {})}
    children = [item("ReplicaSet", {"template": template(n)}, {"conditions": list(failure)}, n) for n in sets]
    known = facts(events, exists=lambda *named: exists)
    return builtin.deployment(
        Snapshot(item("Deployment", own, {"observedGeneration": 2, **status}), known, members, children)
    )


DONE = {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}
OLD, NEW = pod("old-a", ready=True), pod(ready=True)
STALE = [holds("Progressing", "False", reason="ProgressDeadlineExceeded")]
UNPLACED = pod(
    phase="Pending", also=[holds("PodScheduled", "False", reason="Unschedulable", message="Insufficient cpu")]
)
QUOTA = [holds("ReplicaFailure", reason="FailedCreate", message="exceeded quota: small")]
NO_MAP = event("FailedMount", 'configmap "settings" not found')
CREATING, BACKING_OFF = waiting("ContainerCreating"), waiting("ImagePullBackOff")


def pull(error, count):
    return [
        event("Failed", f'Failed to pull image "web:2": {error}', count=count),
        event("Failed", "Error: ErrImagePull"),
    ]


def leaving(seconds):
    return pod("old-b", ready=True, metadata={"deletionTimestamp": ago(seconds)})


def probe_error(words, kind="Readiness"):
    return [event("Unhealthy", f"{kind} probe errored and resulted in unknown state: {words}")]


NO_PORT = 'strconv.Atoi: parsing "htp": invalid syntax'
NO_CURL = 'OCI runtime exec failed: unable to start container process: exec: "curl": executable file not found in $PATH'
REFUSED = event("Unhealthy", "Readiness probe failed: connection refused")
RELAPSED = pod(state={"running": {"startedAt": ago(60)}})
ON_A_LOST_NODE = pod(state={"running": {"startedAt": ago(60)}})
ON_A_LOST_NODE["status"]["containerStatuses"][0]["ready"] = True
ROLLOUTS = {
    "complete": (rollout(NEW, **DONE), HEALTHY, "1 of 1"),
    "the status is of the generation before": (rollout(NEW, **DONE, observedGeneration=1), WAITING, "not seen"),
    "no status yet": (rollout(observedGeneration=None), WAITING, "not seen"),
    "the counters are ahead of the pods": (rollout(pod(), **DONE), WAITING, "0 of 1"),
    "only old pods are available": (rollout(OLD, **DONE), WAITING, "1 old left"),
    "a stale deadline": (rollout(OLD, pod(), conditions=STALE), WAITING, "0 of 1"),
    "a stale deadline, and done": (rollout(NEW, conditions=STALE, **DONE), HEALTHY, "1 of 1"),
    "a broken old pod": (rollout(waiting("InvalidImageName", name="old-a"), pod()), WAITING, "0 of 1"),
    "no new set yet": (rollout(waiting("InvalidImageName", name="old-a"), sets=["old"]), WAITING, "0 of 1"),
    "scaled to zero": (rollout(spec={"replicas": 0}), HEALTHY, "0 of 0"),
    "a bad image name": (rollout(waiting("InvalidImageName")), FAILED, "InvalidImageName"),
    "no image, once": (rollout(BACKING_OFF, events=pull("not found", 1)), BLOCKED, "not found"),
    "no image, twice": (rollout(BACKING_OFF, events=pull("not found", 2)), FAILED, "not found"),
    "a busy registry": (rollout(BACKING_OFF, events=pull("429 Too Many Requests", 5)), BLOCKED, "429"),
    "no Secret": (rollout(waiting("CreateContainerConfigError", 'secret "key" not found')), BLOCKED, "key"),
    "no volume": (rollout(CREATING, events=[NO_MAP]), BLOCKED, "settings"),
    "the volume has come": (rollout(CREATING, events=[NO_MAP], exists=True), WAITING, "0 of 1"),
    "mounted, and pulling": (rollout(CREATING, events=[NO_MAP, event("Pulling")]), WAITING, "0 of 1"),
    "no room": (rollout(OLD, UNPLACED), BLOCKED, "Insufficient cpu\nIt has no room to surge"),
    "no room until another pod is up": (rollout(OLD, UNPLACED, pod("new-b")), WAITING, "Insufficient cpu"),
    "no room until an old pod has left": (rollout(leaving(0), failure=QUOTA), WAITING, "0 of 1"),
    "no room, and the old pod is stuck": (rollout(leaving(300), failure=QUOTA), BLOCKED, "quota: small"),
    "a failing probe": (rollout(pod(), events=[event("Unhealthy", "statuscode: 503")]), WAITING, "503"),
    "a probe of an unknown port": (rollout(pod(), events=probe_error(NO_PORT)), FAILED, "the port htp"),
    "a liveness probe of an unknown port": (rollout(pod(), events=probe_error(NO_PORT, "Liveness")), WAITING, "0 of"),
    "a probe with no program": (rollout(pod(), events=probe_error(NO_CURL, "Startup")), BLOCKED, '"curl"'),
    "a probe that timed out": (rollout(pod(), events=probe_error("context deadline exceeded")), WAITING, "0 of 1"),
    "ready no more": (rollout(RELAPSED, events=[REFUSED]), BLOCKED, "was ready"),
    "ready no more, while a peer starts": (rollout(RELAPSED, pod("new-b"), events=[REFUSED]), WAITING, "0 of 1"),
    "ready no more, with its node": (rollout(ON_A_LOST_NODE, events=[REFUSED]), WAITING, "0 of 1"),
}


@pytest.mark.parametrize("case", ROLLOUTS)
def test_deployments(case):
    verdict, state, words = ROLLOUTS[case]
    assert verdict.state is state and words in verdict.summary


def test_an_autoscaler_that_adds_a_node_earns_a_longer_wait():
    adding, giving_up = event("TriggeredScaleUp"), event("NotTriggerScaleUp")
    assert rollout(UNPLACED, events=[adding]).blocked_for == 900
    assert rollout(UNPLACED, events=[adding, giving_up]).blocked_for is None


def unplaced(message):
    return pod(phase="Pending", also=[holds("PodScheduled", "False", reason="Unschedulable", message=message)])


def test_a_pod_that_preempts_others_waits_for_them_to_leave():
    assert rollout({**UNPLACED, "status": {**UNPLACED["status"], "nominatedNodeName": "a"}}).blocked_for == 900


def test_taking_old_pods_down_is_not_advised_when_no_node_would_do_anyway():
    assert "surge" not in rollout(OLD, unplaced("1 node(s) didn't match Pod's node affinity/selector")).summary


@pytest.mark.parametrize(
    ("reasons", "patience"),
    [(["ExternalProvisioning"], None), (["Provisioning"], 420), (["Provisioning", "ProvisioningFailed"], None)],
)
def test_a_pod_waits_longer_for_a_volume_only_while_one_is_being_made(reasons, patience):
    known = facts([event(reason) for reason in reasons], claims=lambda pod: [item("PersistentVolumeClaim")])
    trouble = pods.trouble(unplaced("pod has unbound immediate PersistentVolumeClaims"), known)
    assert (trouble.reason, trouble.patience) == ("volume", patience) and f"claim web: {reasons[-1]}" in trouble.text


@pytest.mark.parametrize(
    ("reason", "message", "seconds_ago", "state", "stable_for"),
    [
        ("Unhealthy", "Liveness probe failed: 500", 1, HEALTHY, 8 + 10 + 1 + 3),
        ("Unhealthy", "Readiness probe failed: 500", 1, HEALTHY, 10 + 1 + 3),
        ("Killing", "Container main failed liveness probe, will be restarted", 1, WAITING, 22),
        ("Killing", "Container main failed liveness probe, will be restarted", 20, HEALTHY, 14),  # its last life
    ],
)
def test_a_ready_pod_must_outlast_a_failing_liveness_probe(reason, message, seconds_ago, state, stable_for):
    probed = pod(ready=True, age=9)
    probed["spec"]["containers"][0]["livenessProbe"] = {"periodSeconds": 10}
    said = event(reason, message, lastTimestamp=ago(seconds_ago), involvedObject={"fieldPath": "spec.containers{main}"})
    verdict = rollout(probed, events=[said], **DONE)
    assert (verdict.state, verdict.stable_for) == (state, stable_for)


@pytest.mark.parametrize(("delay", "stable_for"), [(20, 20 + 2 + 1 + 3), (0, 10), (120, None)])
def test_a_ready_pod_is_watched_until_its_first_liveness_probe_if_that_is_soon(delay, stable_for):
    probed = pod(ready=True)
    probed["spec"]["containers"][0]["livenessProbe"] = {"initialDelaySeconds": delay, "periodSeconds": 2}
    assert rollout(probed, **DONE).stable_for == stable_for


def test_a_pod_may_lose_its_readiness_while_something_else_is_starting():
    ref, verdict = Ref("apps", "Deployment", "shop", "web"), rollout(RELAPSED, events=[REFUSED])
    states = [combine([(ref, verdict), (ref, Verdict(other))], 2).state for other in (WAITING, HEALTHY)]
    assert states == [WAITING, BLOCKED]


def test_the_first_new_pod_after_the_old_ones_have_gone_is_progress():
    assert rollout().progress != rollout(pod()).progress


def test_one_workloads_autoscaler_does_not_excuse_anothers_missing_secret():
    ref = Ref("apps", "Deployment", "shop", "web")
    patient, hopeless = Verdict(BLOCKED, "room", "no-room", blocked_for=900), Verdict(BLOCKED, "key", "config")
    seen = combine([(ref, patient), (ref, hopeless), (ref, Verdict(HEALTHY))], 3)
    assert (seen.state, seen.reason, seen.blocked_for) == (BLOCKED, "config", None)


ENDED = {"terminated": {"exitCode": 1, "reason": "Error"}}


@pytest.mark.parametrize(
    ("member", "crashes"),
    [
        (pod(), 0),
        (pod(state=ENDED), 1),
        (pod(state={"terminated": {"exitCode": 0}}), 1),
        (pod(restartCount=1, lastState=ENDED), 1),
        (pod(state={"waiting": {"reason": "CrashLoopBackOff"}}, restartCount=1, lastState=ENDED), 2),
    ],
)
def test_a_crash_counts_before_the_restart(member, crashes):
    assert pods.crashes(member) == crashes


def test_a_pod_that_is_not_ready_is_starting_at_first_and_sick_later():
    states = [rollout(pod(age=age)).instances[0].state for age in (5, 300)]
    assert states == [InstanceState.STARTING, InstanceState.SICK]


def test_evictions_count_against_the_replacement():
    evicted = [pod(f"new-{letter}", phase="Failed") for letter in "bc"]
    assert [instance.crashes for instance in rollout(*evicted, NEW, **DONE).instances] == [2]


def job(*members, spec=None, events=(), **status):
    return builtin.job(Snapshot(item("Job", spec, status), facts(events), members))


@pytest.mark.parametrize(
    ("verdict", "state"),
    [
        (job(NEW, active=1, startTime=ago(60)), WAITING),
        (job(succeeded=1, spec={"completions": 2}), WAITING),
        (job(conditions=[holds("Complete")]), HEALTHY),
        (job(conditions=[holds("Failed", reason="DeadlineExceeded")]), FAILED),
        (job(spec={"suspend": True}), BLOCKED),
        (job(waiting("InvalidImageName")), FAILED),
        (job(events=[event("FailedCreate", "exceeded quota")]), BLOCKED),
    ],
)
def test_jobs(verdict, state):
    assert verdict.state is state


def test_a_job_with_a_limit_of_its_own_may_use_it():
    failed = pod(state=ENDED, phase="Failed")
    assert [job(failed, failed=2, spec={"backoffLimit": n}).instances[0].crashes for n in (6, 4)] == [2, 0]


@pytest.mark.parametrize(("partition", "state"), [(0, WAITING), (1, HEALTHY)])
def test_a_stateful_set_is_done_when_all_above_its_partition_are_new(partition, state):
    members = [pod(f"web-{n}", ready=True, metadata={"labels": {"controller-revision-hash": f"r{n}"}}) for n in (0, 1)]
    spec = {"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": partition}}}
    status = {"observedGeneration": 2, "replicas": 2, "availableReplicas": 2, "updateRevision": "r1"}
    assert builtin.stateful_set(Snapshot(item("StatefulSet", spec, status), facts(), members)).state is state


def rejected(uid, revision="new", **metadata):
    owners = [{"uid": "web", "kind": "StatefulSet", "controller": True}]
    status = {"phase": "Failed", "reason": "SysctlForbidden"}
    labels = {"controller-revision-hash": revision}
    return item("Pod", {}, status, "web-0", uid=uid, labels=labels, ownerReferences=owners, **metadata)


@pytest.mark.parametrize(
    ("seen", "members", "crashes"),
    [
        ([rejected("a")], [], []),
        ([rejected("a"), rejected("b")], [], [2]),
        ([rejected("a"), rejected("b")], [pod("web-0", ready=True)], []),
        ([rejected("a", "old"), rejected("b", "old")], [], []),
        ([rejected(uid, deletionTimestamp=ago(1)) for uid in "ab"], [], []),
    ],
)
def test_pods_that_a_node_keeps_rejecting_count_as_crashes(seen, members, crashes):
    snapshot = Snapshot(item("StatefulSet", {}, {"observedGeneration": 2, "updateRevision": "new"}), facts(), members)
    lost = evicted_pods.as_instances(snapshot, filter(evicted_pods.is_one, seen))
    assert [(i.crashes, i.detail) for i in lost] == [(count, "SysctlForbidden") for count in crashes]


@pytest.mark.parametrize(
    ("had", "image", "has", "lost"),
    [(2, "new", 0, True), (2, "new", 1, False), (0, "new", 0, False), (2, "old", 0, False)],
)
def test_a_change_must_not_leave_a_daemon_set_with_no_node(had, image, has, lost):
    def daemon_set(image, count):
        status = {"observedGeneration": 2, "desiredNumberScheduled": count}
        return item("DaemonSet", {"template": template(image)}, status)

    assert builtin.has_lost_its_nodes(daemon_set("old", had), Snapshot(daemon_set(image, has), facts())) is lost


BALANCER = {"type": "LoadBalancer"}


@pytest.mark.parametrize(
    ("judge", "spec", "status", "events", "state"),
    [
        (builtin.claim, {}, {"phase": "Bound"}, [], HEALTHY),
        (builtin.claim, {}, {"phase": "Pending"}, [event("WaitForFirstConsumer")], HEALTHY),
        (builtin.claim, {}, {"phase": "Pending"}, [event("Provisioning")], WAITING),
        (builtin.claim, {}, {"phase": "Pending"}, [event("ProvisioningFailed")], BLOCKED),
        (builtin.claim, {}, {"phase": "Lost"}, [], FAILED),
        (builtin.service, BALANCER, {}, [], BLOCKED),
        (builtin.service, BALANCER, {}, [event("EnsuringLoadBalancer")], WAITING),
        (builtin.service, BALANCER, {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}, [], HEALTHY),
        (builtin.definition, {}, {}, [], WAITING),
        (builtin.definition, {}, {"conditions": [holds("NamesAccepted", "False")]}, [], FAILED),
        (builtin.daemon_set, {}, {}, [], WAITING),
    ],
)
def test_other_kinds(judge, spec, status, events, state):
    assert judge(Snapshot(item("Any", spec, status), facts(events))).state is state


@pytest.mark.parametrize(
    ("phase", "state"), [("Up", HEALTHY), ("Starting", WAITING), (None, WAITING), ("Dead", FAILED)]
)
def test_a_rule_in_the_plan(phase, state):
    ready, failed = {"field": "status.phase", "equals": ["up"]}, {"field": "status.phase", "equals": "Dead"}
    rule = HealthRule.model_validate({"kind": "Any", "ready": ready, "failed": failed})
    assert rules.by_rule(Snapshot(item("Any", {}, {"phase": phase}), facts()), rule).state is state


@pytest.mark.parametrize(("seconds", "stable_for"), [(1, 10), (25, 25)])
def test_min_ready_seconds_only_lengthens_the_watch(seconds, stable_for):
    assert rollout(NEW, spec={"minReadySeconds": seconds}, **DONE).stable_for == stable_for


@pytest.mark.parametrize(
    ("healthy_for", "crashes", "spared"), [(8.5, 0, True), (3, 0, False), (None, 0, False), (9, 1, False)]
)
def test_only_a_pod_that_served_through_the_release_is_spared_the_watch(healthy_for, crashes, spared):
    pod = Instance("1", "pod web", InstanceState.HEALTHY, crashes=crashes, healthy_for=healthy_for)
    (after,) = served_throughout([pod], 10)
    assert after.healthy_for == (float("inf") if spared else healthy_for)
