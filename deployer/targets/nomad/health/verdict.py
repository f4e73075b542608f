"""From a snapshot to a verdict on one version of a job. Each job type has its own meaning of success."""

from collections import Counter
from collections.abc import Collection

from deployer.contracts.values import InstanceState, Observation, State
from deployer.targets.nomad.model import allocations, placement
from deployer.targets.nomad.model.job import (
    NANOSECONDS,
    Json,
    counts,
    groups,
    is_batch,
    is_parent,
    kind,
    on_every_node,
    update_seconds,
)
from deployer.targets.nomad.model.snapshot import Rollout, Snapshot
from deployer.targets.nomad.model.version import JobVersion

BATCH_TIMEOUT = 3600.0
Verdict = tuple[State, str, str]  # state, summary, reason


def judge(snapshot: Snapshot, version: JobVersion, *, recreated: Collection[str] = ()) -> Observation:
    job, number = snapshot.job, snapshot.number_of(version)
    if job is None or job["CreateIndex"] != version.created:
        return Observation(State.SUPERSEDED, f"someone purged the job {version.job}", "superseded")
    rollout = Rollout(snapshot, job, version.version if number is None else number, recreated)
    if number is None:
        action = "stopped the job" if job["Stop"] else f"registered version {job['Version']}"
        summary = f"someone else {action} on top of {version.label}; it was left alone"
        return Observation(State.SUPERSEDED, summary, "superseded", rollout.instances)
    state, summary, reason = _verdict(rollout)
    others_faults = []
    if reason in ("no-room", "no-node") and _only_scaling_is_unplaced(rollout, version):
        others_faults = [f"someone scaled the job up, and Nomad {summary}"]
        state, summary, reason = State.HEALTHY, _summary(rollout), ""
    held_up = _held_up_by_teardown(rollout) if state is State.PROGRESSING or reason == "deployment-failed" else None
    if held_up:
        summary, reason = f"{summary}; {held_up}", "teardown-stuck"
    return Observation(
        state,
        summary,
        reason,
        rollout.instances,
        progress=_progress(rollout),
        timeout=BATCH_TIMEOUT if is_batch(job) else _timeout(rollout),
        stable_for=update_seconds(job, "MinHealthyTime"),
        blameless=held_up is not None,
        old_faults=others_faults,
    )


def _only_scaling_is_unplaced(rollout: Rollout, version: JobVersion) -> bool:
    """Whether the version is fully healthy at the counts that it was registered with, and was then scaled up."""
    well = Counter(i.group for i in rollout.instances if i.current and i.state is InstanceState.HEALTHY)
    now = counts(rollout.job)
    complete = all(well[name] >= min(count, now.get(name, 0)) for name, count in version.counts.items())
    return complete and now != version.counts and well.total() == len(rollout.instances) > 0


def _held_up_by_teardown(rollout: Rollout) -> str | None:
    """A replacement does not start until the allocation before it has run its poststop tasks."""
    if any(instance.current and instance.detail for instance in rollout.instances):
        return None
    unstarted = {
        a["Name"]: a for a in rollout.current if a["ClientStatus"] == "pending" and not allocations.has_started(a)
    }
    for old in rollout.stopping:
        if old["Name"] in unstarted and (tasks := allocations.tearing_down(old)):
            new = allocations.label(unstarted[old["Name"]])
            return f"{new} cannot start until the task {tasks[0]} of the replaced {allocations.label(old)} ends"
    return None


def _timeout(rollout: Rollout) -> float | None:
    """A little over the spec's own deadline, so that Nomad's verdict and explanation come first."""
    own = update_seconds(rollout.job, "ProgressDeadline") or update_seconds(rollout.job, "HealthyDeadline")
    stagger = (rollout.job.get("Update") or {}).get("Stagger", 0) / NANOSECONDS if on_every_node(rollout.job) else 0
    return own + stagger + 5 if own else None


def _progress(rollout: Rollout) -> object:
    states = Counter(instance.state for instance in rollout.instances if instance.current)
    promoted = sum(group["Promoted"] for group in _deployed_groups(rollout).values())
    return rollout.version, states[InstanceState.HEALTHY], states[InstanceState.DONE], promoted, len(rollout.current)


def _deployed_groups(rollout: Rollout) -> dict[str, Json]:
    return (rollout.deployment or {}).get("TaskGroups") or {}


def _verdict(rollout: Rollout) -> Verdict:
    if is_parent(rollout.job):
        return State.HEALTHY, f"the {kind(rollout.job)} job is registered", ""
    if failure := _failure(rollout):
        return failure
    if rollout.scheduling and not rollout.deployment and not rollout.current:
        return State.PROGRESSING, "waiting for the scheduler", ""
    return _ready(rollout) or _blocked(rollout) or (State.PROGRESSING, _summary(rollout), "")


def _failure(rollout: Rollout) -> Verdict | None:
    deployment = rollout.deployment
    for allocation in rollout.current:
        if allocations.is_hopeless(allocation) or _failed_for_good(rollout, allocation):
            reason = "cannot-start" if allocations.is_hopeless(allocation) else "task-failed"
            return State.FAILED, f"{allocations.label(allocation)} failed: {allocations.trouble(allocation)}", reason
        if deployment and deployment["Status"] == "running" and (missed := allocations.missed_deadline(allocation)):
            return State.FAILED, f"{allocations.label(allocation)} failed: {missed}", "unhealthy"
    if deployment and deployment["Status"] == "failed":
        details = [f"{i.label}: {i.detail}" for i in rollout.instances if i.current and i.detail]
        details = [f"the node {name} was drained meanwhile; run again" for name in rollout.drained_nodes] or details
        summary = "; ".join([f"the deployment failed: {deployment['StatusDescription']}", *details[:1]])
        return State.FAILED, summary, "deployment-failed"
    return None


def _failed_for_good(rollout: Rollout, allocation: Json) -> bool:
    """While Nomad may still reschedule an allocation, its failure only counts as a crash."""
    policy = groups(rollout.job).get(allocation["TaskGroup"], {}).get("ReschedulePolicy") or {}
    used = len((allocation.get("RescheduleTracker") or {}).get("Events") or [])
    exhausted = not policy.get("Unlimited") and used >= policy.get("Attempts", 0)
    return allocation["ClientStatus"] == "failed" and exhausted and not allocation.get("FollowupEvalID")


def _ready(rollout: Rollout) -> Verdict | None:
    deployment = rollout.deployment
    if deployment and deployment["Status"] != "successful":
        return _canaries_ready(rollout) if deployment["Status"] == "running" else None
    goal = InstanceState.DONE if is_batch(rollout.job) else InstanceState.HEALTHY
    new = [instance for instance in rollout.instances if instance.current]
    there = Counter(instance.group for instance in new if instance.state is goal)
    if not deployment and rollout.scheduling:
        return None
    if on_every_node(rollout.job):
        # What is still old once the scheduler has finished is on a node that it will not touch.
        complete = bool(new) and there.total() == len(new) and not unplaced(rollout)
        complete |= not any(counts(rollout.job).values())
    else:
        complete = len(new) == len(rollout.instances) and all(there[g] >= n for g, n in counts(rollout.job).items())
    if complete and not any(counts(rollout.job).values()):
        stopped = all(map(allocations.tearing_down, rollout.stopping))
        return (State.HEALTHY, "the job is scaled to 0", "") if stopped else None
    return (State.HEALTHY, _summary(rollout), "") if complete else None


def _canaries_ready(rollout: Rollout) -> Verdict | None:
    waiting = {name: g for name, g in _deployed_groups(rollout).items() if g["DesiredCanaries"] and not g["Promoted"]}
    healthy = Counter(i.group for i in rollout.instances if i.current and i.canary and i.state is InstanceState.HEALTHY)
    if not waiting or all(group["AutoPromote"] for group in waiting.values()):
        return None
    if any(healthy[name] < group["DesiredCanaries"] for name, group in waiting.items()):
        return None
    # Groups with no canaries roll meanwhile, and a run that stops at the canaries vouches for them too.
    others = [group for name, group in _deployed_groups(rollout).items() if name not in waiting]
    unhealthy = any(i.current and i.state is not InstanceState.HEALTHY for i in rollout.instances)
    if unhealthy or any(group["HealthyAllocs"] < group["DesiredTotal"] for group in others):
        return None
    return State.CANARIES_READY, f"{healthy.total()} of {healthy.total()} canaries are healthy", ""


def _blocked(rollout: Rollout) -> Verdict | None:
    if rollout.deployment and rollout.deployment["Status"] == "paused":
        return State.BLOCKED, "someone paused the deployment", "paused"
    for allocation in rollout.current:
        if waiting := allocations.waits_for_template(allocation):
            return State.BLOCKED, f"{allocations.label(allocation)}: {waiting}", "missing-data"
    for instance in () if rollout.deployment else rollout.instances:  # no deployment enforces `healthy_deadline`
        if instance.current and instance.state is InstanceState.SICK and instance.detail.startswith("the check "):
            return State.BLOCKED, f"{instance.label}: {instance.detail}", "unhealthy"
    # An allocation that is stopping may be about to free the room or the port.
    if (failures := unplaced(rollout)) and not rollout.stopping:
        return State.BLOCKED, placement.explain(failures), placement.reason_for(failures)
    if on_every_node(rollout.job) and not rollout.current and not rollout.scheduling and not rollout.stopping:
        return State.BLOCKED, "no node meets the job's constraints, datacenters and node pool", "no-node"
    return None


def unplaced(rollout: Rollout) -> dict[str, Json]:
    placed = Counter(allocation["TaskGroup"] for allocation in rollout.current)
    if on_every_node(rollout.job):
        last = next(
            (
                e
                for e in rollout.evaluations
                if e["Status"] in ("complete", "blocked") and e["TriggeredBy"] != "deployment-watcher"
            ),
            {},
        )
        # Nodes that a constraint rules out are normal here, unless that is all of them.
        return {g: m for g, m in (last.get("FailedTGAllocs") or {}).items() if placement.lacks_room(m) or not placed}
    if not any(evaluation["Status"] == "blocked" for evaluation in rollout.snapshot.evaluations):
        return {}
    failures: Json = next((e["FailedTGAllocs"] for e in rollout.evaluations if e.get("FailedTGAllocs")), {})
    return {group: metric for group, metric in failures.items() if placed[group] < counts(rollout.job).get(group, 0)}


def _summary(rollout: Rollout) -> str:
    new = [instance for instance in rollout.instances if instance.current]
    goal, word = (InstanceState.DONE, "complete") if is_batch(rollout.job) else (InstanceState.HEALTHY, "healthy")
    there = [instance for instance in new if instance.state is goal]
    if canaries := sum(g["DesiredCanaries"] for g in _deployed_groups(rollout).values() if not g["Promoted"]):
        parts = [f"{sum(instance.canary for instance in there)} of {canaries} canaries {word}"]
    else:
        total = len(new) if on_every_node(rollout.job) else sum(counts(rollout.job).values())
        parts = [f"{len(there)} of {total} allocations {word}"]
        parts += [f"{old} still old"] if (old := len(rollout.instances) - len(new)) else []
    parts += [f"{i.label}: {i.detail}" for i in new if i.detail and i.state is not goal][:1]
    return "; ".join(parts)
