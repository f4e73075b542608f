"""From a look at a deployment to a verdict. The states are the manager's bookkeeping, not probes."""

from collections.abc import Mapping
from dataclasses import replace

from deployer.contracts.values import Instance, InstanceState, Observation, State, Version
from deployer.messages import join_names
from deployer.targets.cloudify.model import (
    BUILDING,
    LIFECYCLE,
    UPDATES,
    Deployment,
    Execution,
    NodeInstance,
)
from deployer.targets.cloudify.versions import VersionData, runs

# The manager retries a failing operation for 15 minutes by default, and its own error explains most.
TIMEOUT = 20 * 60.0
_TO_START = (
    ". A stop workflow, or a restart that failed, may have left them down. "
    "To start them all, run the plan with --force --allow start-stopped"
)


def failed_update(deployment: Deployment, update_state: str | None) -> Execution | None:
    """An update stores the new blueprint first, so after a failed one `started` may mean the old version."""
    last = deployment.last(*UPDATES, "uninstall")
    if last and last.workflow == "uninstall" and (last.parameters.get("node_instance_ids") or not last.succeeded):
        last = deployment.last(*UPDATES)
    return last if last and last.workflow in UPDATES and (not last.succeeded or update_state == "failed") else None


def last_change(
    deployment: Deployment, stored: Version, origins: Mapping[str, Version]
) -> tuple[Deployment, Version | None]:
    """The deployment without updates that failed before storing anything, and the last other one's origin.

    `origins` has the versions that our updates began from, each under the ID of the update before it.
    """
    updates = [e for e in deployment.executions if e.workflow in UPDATES and e.ended]
    while updates:
        update = updates.pop()
        origin = origins.get(updates[-1].id if updates else "")
        if update.succeeded or origin is None or origin.id != stored.id:
            return deployment, origin
        deployment = replace(deployment, executions=[e for e in deployment.executions if e is not update])
    return deployment, None


def judge(deployment: Deployment | None, version: Version, bad_update: Execution | None = None) -> Observation:
    if deployment is None:
        return Observation(State.FAILED, "the deployment does not exist", "missing")
    instances = describe_instances(deployment)
    progress = tuple((i.id, i.state) for i in deployment.instances)

    def verdict(state: State, summary: str, reason: str = "") -> Observation:
        return Observation(state, summary, reason, instances, progress, TIMEOUT)

    if working := [e for e in deployment.active if e.workflow in LIFECYCLE]:
        return verdict(State.PROGRESSING, f"{working[0].describe()}; {started_count(deployment)}")
    if not runs(version, deployment):
        return verdict(State.SUPERSEDED, _updated_by_someone(deployment, version))
    if creation := deployment.broken_creation:
        return verdict(State.FAILED, creation.failure(), "creation-failed")
    if not instances:
        return verdict(State.BLOCKED, "the deployment has no node instances", "no-instances")
    if unhealthy := [i for i in instances if i.state is not InstanceState.HEALTHY]:
        unhealthy.sort(key=lambda instance: instance.state is InstanceState.STARTING)
        names = join_names([f"{i.id} is {i.detail}" for i in unhealthy])
        last = deployment.last(*LIFECYCLE)
        leaving = last is not None and last.workflow == "uninstall" and not last.succeeded
        advice = ". An uninstall did not finish; `deployer destroy` carries it on" if leaving else ""
        advice += _TO_START if deployment.halted else ""
        return verdict(State.FAILED, f"no execution is active, and {names}{advice}", "not-started")
    if bad_update:
        summary = f"{bad_update.failure()}. Some instances may still run the version before it"
        return verdict(State.FAILED, summary, "update-failed")
    return verdict(State.HEALTHY, started_count(deployment))


def outside_changes(deployment: Deployment | None, version: Version) -> list[str]:
    if deployment is None:
        return ["the deployment was deleted"]
    lines = [] if runs(version, deployment) else [_updated_by_someone(deployment, version)]
    deleted = [i.id for i in deployment.instances if i.state == "deleted"]
    changed = {"stopped": deployment.stopped_ids, "uninstalled": deleted}
    return [*lines, *(f"someone has {verb} {join_names(ids)}" for verb, ids in changed.items() if ids)]


def _updated_by_someone(deployment: Deployment, version: Version) -> str:
    same = deployment.blueprint == VersionData.of(version).blueprint
    now = "other inputs" if same else f"the blueprint {deployment.blueprint}"
    return f"someone has updated {deployment.id} to {now}"


def started_count(deployment: Deployment) -> str:
    started = sum(instance.state == "started" for instance in deployment.instances)
    return f"{started} of {len(deployment.instances)} node instances are started"


def describe_instances(deployment: Deployment) -> list[Instance]:
    addresses = {i.id: ip for i in deployment.instances if isinstance(ip := i.properties.get("ip"), str)}
    working = any(execution.workflow in LIFECYCLE for execution in deployment.active)
    any_stuck = any(instance.halfway for instance in deployment.instances)
    last = deployment.last(*LIFECYCLE)

    def condition(instance: NodeInstance) -> tuple[InstanceState, str]:
        if instance.id in deployment.halted:
            return InstanceState.STOPPED, "halted"
        if instance.state == "started":
            return InstanceState.HEALTHY, ""
        if working:
            return InstanceState.STARTING, instance.state
        if stopped_on_purpose(instance, last):
            return InstanceState.STOPPED, f"stuck in {instance.state}" if instance.halfway else instance.state
        if not instance.live and any_stuck:
            return InstanceState.STARTING, f"{instance.state}, waiting for another"
        return InstanceState.SICK, f"stuck in {instance.state}" if instance.halfway else instance.state

    conditions = ((instance, *condition(instance)) for instance in deployment.instances)
    return [
        Instance(i.id, i.id, state, i.node, detail=detail, host=addresses.get(i.id) or addresses.get(i.host or ""))
        for i, state, detail in conditions
    ]


def stopped_on_purpose(instance: NodeInstance, last: Execution | None) -> bool:
    """`last` is the newest lifecycle execution. Only a failed one explains why an instance is down."""
    if last and last.workflow in BUILDING and not last.succeeded:
        return False
    going_down = instance.state in ("stopping", "deleting") and last is not None and last.workflow == "uninstall"
    return going_down or instance.state in ("stopped", "deleted")


def heal_risk(deployment: Deployment, instance_id: str, *, planned: bool = True) -> str | None:
    """Healing reinstalls an instance with its host. A plan's `recreate` agrees to that, but not to more."""
    if instance_id in deployment.halted:
        return None
    taken = [i for i in deployment.healed_with(instance_id) if i.id != instance_id]
    others = [i for i in taken if i.state == "started" and i.id != i.host]
    if not others:
        what = join_names([instance_id, *(i.id for i in taken)])
        return None if planned else f"healing deletes and creates the resources of {what}; their data is lost"
    spared = {i.node for i in deployment.instances if i.state == "started" and i not in taken}
    names = [i.id + ("" if i.node in spared else f" (the last started instance of {i.node})") for i in others]
    what = "its host" if any(i.host for i in taken) else "it"
    return f"healing {instance_id} reinstalls {what}, and with it {join_names(names)}; their data is lost"
