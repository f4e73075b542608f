"""From the director's listing of instances to a verdict. A task's `done` plays no part in it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from deployer.contracts.values import Instance, InstanceState, Observation, State
from deployer.targets.bosh.manifest import Manifest
from deployer.targets.bosh.task import Task

_STARTING = ("starting", "initializing", "init")
_STARTUP_SECONDS = 300.0
_NAMED = 3
_LISTED = 20
_PERMANENT_FAULTS = ("stopped", "no-jobs")


@dataclass(frozen=True)
class InstanceRow:
    """One instance, from the full listing and the short one together."""

    group: str
    id: str
    index: int | None = None
    desired: str = "started"
    job_state: str | None = "running"
    processes: Mapping[str, str] = field(default_factory=dict)
    uptime: float | None = None  # of its youngest process
    ignored: bool = False
    expects_vm: bool = True
    vm: str | None = None
    vm_created: float = 0.0
    ips: Sequence[str] = ()

    @classmethod
    def of(cls, full: Mapping[str, Any], expects_vm: bool) -> "InstanceRow":
        processes = full.get("processes") or []
        uptimes = [p["uptime"].get("secs") if isinstance(p.get("uptime"), dict) else None for p in processes]
        return cls(
            group=full["job_name"],
            id=full["id"],
            index=full.get("index"),
            desired=full.get("state") or "started",
            job_state=full.get("job_state"),
            processes={process["name"]: process.get("state") for process in processes},
            uptime=min(uptime or 0 for uptime in uptimes) if any(uptimes) else None,
            ignored=bool(full.get("ignore")),
            expects_vm=expects_vm,
            vm=full.get("vm_cid"),
            vm_created=_timestamp(full.get("vm_created_at")),
            ips=full.get("ips") or (),
        )

    @property
    def name(self) -> str:
        return f"{self.group}/{self.id}"

    @property
    def label(self) -> str:
        return f"{self.name} ({self.group}/{self.index})"

    @property
    def blank(self) -> bool:
        """What `bosh vms` shows as the process state `-`."""
        return self.job_state == "running" and not self.processes


def _timestamp(text: object) -> float:
    try:
        return datetime.fromisoformat(str(text)).timestamp()
    except ValueError:
        return 0.0


@dataclass(frozen=True)
class Snapshot:
    """The state of a deployment at one moment."""

    manifest: Manifest
    rows: Sequence[InstanceRow]
    without_processes: Collection[str] = ()  # groups for which that is normal
    excused: Collection[str] = ()  # instances that the plan agrees to leave as they are
    crashes: Mapping[str, int] = field(default_factory=dict)
    half_applied: Task | None = None
    pending_post_deploy: Task | None = None
    busy_with: int | None = None  # the task that holds the deployment's lock
    stored: bool = True  # False: the deploy of this manifest failed before the director stored it


def should_run(row: InstanceRow, manifest: Manifest) -> bool:
    """False for an errand, and for an instance that the manifest itself stops."""
    group = manifest.groups.get(row.group)
    if group is None:
        return row.expects_vm
    states = group.get("instance_states")
    own = (states.get(str(row.index)) or states.get(row.id)) if isinstance(states, dict) else None
    return group.get("lifecycle") != "errand" and (own or group.get("state")) not in ("stopped", "detached")


def condition(row: InstanceRow, without_processes: Collection[str] = ()) -> tuple[InstanceState, str, str]:
    """Its state, a stable word for what is wrong, and the detail."""
    down = ", ".join(f"{name} is {state}" for name, state in row.processes.items() if state != "running")
    if row.desired != "started":
        blank = "; its VM has no jobs" if row.blank else ""
        return InstanceState.STOPPED, "stopped", f"its desired state is `{row.desired}`, so deploys skip it{blank}"
    if row.job_state is None:
        return InstanceState.SICK, "no-vm", "it has no VM"
    if row.job_state == "unresponsive agent":
        return InstanceState.SICK, "unresponsive-agent", "unresponsive agent"
    if row.blank and row.group not in without_processes:
        return InstanceState.SICK, "no-jobs", "its VM runs no processes (process state `-`)"
    if row.job_state == "running" and not down:
        return InstanceState.HEALTHY, "", ""
    if {row.job_state, *row.processes.values()} <= {"running", *_STARTING}:
        return InstanceState.STARTING, "", down
    return InstanceState.SICK, "failing", down or f"its agent reports `{row.job_state}`"


def judge(snapshot: Snapshot) -> Observation:
    serving = [row for row in snapshot.rows if should_run(row, snapshot.manifest)]
    judged = [_instance(row, snapshot) for row in serving]
    judged = [(i, fault) for i, fault in judged if i.state is InstanceState.HEALTHY or i.id not in snapshot.excused]
    instances = [instance for instance, _ in judged]
    faults = [(instance, fault) for instance, fault in judged if fault]
    healthy = sum(instance.state is InstanceState.HEALTHY for instance in instances)
    tally = f"{healthy} of {len(instances)} instances are healthy"
    mixed = f", but task {snapshot.half_applied.id} left a deploy half applied" if snapshot.half_applied else ""
    ignored = sum(row.ignored for row in snapshot.rows)
    hidden = f"; deploys and the resurrector skip {ignored} with an ignore flag" if ignored else ""
    seen = Observation(State.HEALTHY, tally + mixed + hidden, instances=instances, timeout=_STARTUP_SECONDS)
    mismatch = _count_mismatch(snapshot)
    if snapshot.busy_with is not None and (faults or mismatch):
        in_transit = [replace(i, state=InstanceState.STARTING) if fault else i for i, fault in judged]
        summary = f"{tally}, while task {snapshot.busy_with} is at work on the deployment"
        return replace(seen, state=State.PROGRESSING, summary=summary, instances=in_transit)
    if faults:
        return replace(seen, **_verdict(faults, snapshot))
    if mismatch or not snapshot.stored:
        summary = mismatch or "the director has not accepted this manifest"
        return replace(seen, state=State.FAILED, reason="instance-count" if mismatch else "unapplied", summary=summary)
    if serving and all(row.id in snapshot.excused for row in serving):
        summary = "every instance is ignored or stopped, so none shows that this manifest works"
        return replace(seen, state=State.FAILED, reason="all-skipped", summary=summary)
    if task := snapshot.pending_post_deploy:
        summary = (
            f"the post-deploy scripts have not passed since {task.ending}\nA deploy that updates no instance skips "
            "them. Deploy a change, or run `bosh restart` on one instance, or --allow post-deploy-failed"
        )
        return replace(seen, state=State.FAILED, reason="post-deploy-failed", summary=summary)
    return seen if healthy == len(instances) else replace(seen, state=State.PROGRESSING)


def _verdict(faults: Sequence[tuple[Instance, str]], snapshot: Snapshot) -> dict[str, Any]:
    worst = sorted(faults, key=lambda found: found[1] not in _PERMANENT_FAULTS)
    lines = [f"{instance.label}: {instance.detail}" for instance, _ in worst[:_NAMED]]
    if len(worst) > _NAMED:
        lines.append(f"and {len(worst) - _NAMED} more")
    if any(fault == "no-jobs" for _, fault in worst):
        lines.append("If a group's jobs have no processes at all, list it under `no_processes`")
    if snapshot.half_applied and snapshot.stored:
        lines.append(
            f"A deploy was left half applied, so deploy the last good manifest: {snapshot.half_applied.ending}"
        )
    # Monit restarts a process, and the resurrector replaces a VM. Nothing starts a stopped or blank one.
    state = State.FAILED if worst[0][1] in _PERMANENT_FAULTS or not snapshot.stored else State.BLOCKED
    return {"state": state, "reason": worst[0][1], "summary": "\n".join(lines)}


def _instance(row: InstanceRow, snapshot: Snapshot) -> tuple[Instance, str]:
    state, fault, detail = condition(row, snapshot.without_processes)
    own_fault = fault not in ("", "failing")
    instance = Instance(
        row.id,
        row.label,
        state,
        row.group,
        current=own_fault or _runs_the_manifest(row, snapshot),
        crashes=snapshot.crashes.get(row.id, 0),
        healthy_for=row.uptime,
        own_fault=own_fault,
        detail="; ".join(filter(None, (detail, "ignored" if row.ignored else ""))),
        host=row.ips[0] if row.ips else None,
        image="" if row.ignored or snapshot.half_applied else _releases(row, snapshot.manifest),
    )
    return instance, fault


def _releases(row: InstanceRow, manifest: Manifest) -> str:
    return ", ".join(f"{name}/{version}" for name, version in manifest.releases_of(row.group).items())


def _runs_the_manifest(row: InstanceRow, snapshot: Snapshot) -> bool:
    """After a failed deploy only an instance that it updated says anything about the version that it brought."""
    reached = snapshot.half_applied.updates("started") if snapshot.half_applied else {}
    if not snapshot.stored:
        return row.id in reached
    if row.id not in reached or condition(row, snapshot.without_processes)[0] is InstanceState.HEALTHY:
        return True
    peers = [peer for peer in snapshot.rows if peer.group == row.group and peer.id in reached]
    return any(condition(peer, snapshot.without_processes)[0] is InstanceState.HEALTHY for peer in peers)


def _count_mismatch(snapshot: Snapshot) -> str:
    groups = snapshot.manifest.groups
    found = Counter(row.group for row in snapshot.rows if row.group in groups or row.expects_vm)
    wanted = {name: group.get("instances") for name, group in groups.items() if group.get("lifecycle") != "errand"}
    wanted |= {name: 0 for name in found if name not in groups and groups}
    if not snapshot.rows and any(isinstance(count, str) for count in wanted.values()):  # the config server's to fill
        return "the director lists no instances"
    return "; ".join(
        f"{name} has {found[name]} instances, and the manifest asks for {count}"
        for name, count in wanted.items()
        if isinstance(count, int) and count != found[name]
    )


def table(rows: Sequence[InstanceRow], deployment: str) -> str:
    lines = [
        f"{row.label}  desired: {row.desired}  agent: {row.job_state or 'no VM'}  VM: {row.vm or '-'}  processes: "
        + (", ".join(f"{name} {state}" for name, state in row.processes.items()) or "-")
        for row in rows[:_LISTED]
    ]
    return "\n".join([*lines, f"All the logs: bosh -d {deployment} logs {rows[0].name}"])
