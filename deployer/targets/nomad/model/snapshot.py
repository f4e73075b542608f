"""One look at a job, and the instances in it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from deployer.caching import cached_property
from deployer.contracts.values import Instance, InstanceState
from deployer.targets.nomad.model import allocations
from deployer.targets.nomad.model.job import Job, Json, counts, fingerprint, groups, images, is_batch
from deployer.targets.nomad.model.version import JobVersion


def was_auto_reverted(deployment: Json) -> bool:
    return " - rolling back to" in deployment["StatusDescription"]


def is_at_rest(job: Job, placed: Sequence[Json]) -> bool:
    """Whether all of its allocations run, so that the scheduler has nothing left to do."""
    wanted = allocations.wanted(placed)
    running = all((a["JobVersion"], a["ClientStatus"]) == (job["Version"], "running") for a in wanted)
    return running and Counter(a["TaskGroup"] for a in wanted) == Counter(counts(job))


@dataclass(frozen=True)
class Snapshot:
    job: Job | None
    evaluations: Sequence[Json] = ()
    deployments: Sequence[Json] = ()
    allocations: Sequence[Json] = ()
    checks: Mapping[str, Sequence[Json]] = field(default_factory=dict)  # of services, by allocation
    now: float = 0.0
    versions: Sequence[Job] = ()  # read only when something else in the snapshot refers to them

    def deployment_of(self, version: int, created: int) -> Json | None:
        own = [d for d in self.deployments if (d["JobVersion"], d["JobCreateIndex"]) == (version, created)]
        return max(own, key=lambda deployment: deployment["CreateIndex"], default=None)

    def number_of(self, version: JobVersion) -> int | None:
        """The job version that carries this one on, since scaling makes new ones. None if someone replaced it."""
        if self.job is None or self.job["CreateIndex"] != version.created:
            return None
        if version.is_exactly(self.job):
            return version.version
        if self.job["Stop"]:
            return None
        if (reverted := self.auto_reverted(version)) is not None:
            return reverted
        return self.job["Version"] if fingerprint(self.job) == version.spec else None

    def auto_reverted(self, version: JobVersion) -> int | None:
        """The number at which `auto_revert` undid this version, if the job has at most been scaled since."""
        own = [d for d in self.deployments if d["JobCreateIndex"] == version.created and was_auto_reverted(d)]
        number: int | None = min((d["JobVersion"] for d in own if d["JobVersion"] >= version.version), default=None)
        if number is None or self.job is None:
            return None
        specs = {job["Version"]: fingerprint(job) for job in (*self.versions, self.job)}
        before = {spec for n, spec in specs.items() if version.version < n <= number}
        after = {spec for n, spec in specs.items() if n > number}
        return number if before <= {version.spec} and len(after) == 1 else None


@dataclass(frozen=True)
class Rollout:
    """A snapshot, seen as the progress of one version of the job."""

    snapshot: Snapshot
    job: Job
    version: int
    recreated: Collection[str] = ()

    @cached_property
    def deployment(self) -> Json | None:
        """None also for one that a drain failed after it had replaced everything: the allocations then decide."""
        found = self.snapshot.deployment_of(self.version, self.job["CreateIndex"])
        replaced_all = len(self.current) == len(self.allocations)
        return None if found and self.drained_nodes and replaced_all and not was_auto_reverted(found) else found

    @cached_property
    def drained_nodes(self) -> list[str]:
        """Those whose drain alone failed the deployment: Nomad calls a drained system allocation unhealthy."""
        found = self.snapshot.deployment_of(self.version, self.job["CreateIndex"])
        if not (found and found["StatusDescription"].startswith("Failed due to unhealthy allocations")):
            return []
        own = filter(self.is_current, self.snapshot.allocations)
        unhealthy = [a for a in own if (a.get("DeploymentStatus") or {}).get("Healthy") is False]
        return [a["NodeName"] for a in unhealthy] if all(map(allocations.was_only_drained, unhealthy)) else []

    @cached_property
    def allocations(self) -> list[Json]:
        wanted = allocations.wanted(self.snapshot.allocations)
        return [a for a in wanted if self.is_current(a) or a["ClientStatus"] not in allocations.ENDED]

    @cached_property
    def current(self) -> list[Json]:
        return [allocation for allocation in self.allocations if self.is_current(allocation)]

    @cached_property
    def instances(self) -> list[Instance]:
        by_id = {allocation["ID"]: allocation for allocation in self.snapshot.allocations}
        return [self._instance(allocation, by_id) for allocation in self.allocations]

    @cached_property
    def stopping(self) -> list[Json]:
        """Allocations that were told to stop and have not yet."""
        told = [allocation for allocation in self.snapshot.allocations if allocation["DesiredStatus"] != "run"]
        return [allocation for allocation in told if allocation["ClientStatus"] in ("pending", "running")]

    @cached_property
    def evaluations(self) -> list[Json]:
        """Those since this version was registered, last changed first."""
        since = [e for e in self.snapshot.evaluations if e["ModifyIndex"] >= self.job["JobModifyIndex"]]
        return sorted(since, key=lambda evaluation: -evaluation["ModifyIndex"])

    @property
    def scheduling(self) -> bool:
        """The scheduler has yet to answer. A delayed reschedule is not that."""
        return any(e["Status"] == "pending" and not allocations.seconds(e.get("WaitUntil")) for e in self.evaluations)

    def is_current(self, allocation: Json) -> bool:
        return bool(allocation["JobVersion"] == self.version)

    def _instance(self, allocation: Json, by_id: Mapping[str, Json]) -> Instance:
        current = self.is_current(allocation)
        group = groups(self.job).get(allocation["TaskGroup"]) if current else None
        failing = [check for check in self.snapshot.checks.get(allocation["ID"], ()) if check["Status"] != "success"]
        crashes = allocations.crashes(allocation, by_id, self.recreated)
        state = self._state(allocation, group, failing)
        detail = "" if state is InstanceState.DONE else allocations.trouble(allocation)
        if failing and allocations.is_up(allocation, group):
            output = failing[0].get("Output", "")[:200].strip()
            detail = ": ".join(filter(None, [f"the check {failing[0]['Check']} is not passing", output]))
        up = group and state is InstanceState.HEALTHY
        return Instance(
            id=allocation["ID"],
            label=allocations.label(allocation),
            state=state,
            group=allocation["TaskGroup"],
            current=current,
            canary=bool((allocation.get("DeploymentStatus") or {}).get("Canary")),
            crashes=crashes,
            healthy_for=allocations.healthy_for(allocation, group, self.snapshot.now) if group and up else None,
            own_fault=allocation["ClientStatus"] in ("lost", "unknown"),
            detail="" if state is InstanceState.HEALTHY and not crashes else detail,
            node=allocation.get("NodeName"),
            image=self._image(allocation),
        )

    def _image(self, allocation: Json) -> str:
        known = (job for job in (self.job, *self.snapshot.versions) if job["Version"] == allocation["JobVersion"])
        return images(groups(next(known, {})).get(allocation["TaskGroup"], {}))

    def _state(self, allocation: Json, group: Json | None, failing: Sequence[Json]) -> InstanceState:
        verdict = (allocation.get("DeploymentStatus") or {}).get("Healthy")
        if is_batch(self.job) and allocation["ClientStatus"] == "complete":
            return InstanceState.DONE
        if allocation["ClientStatus"] in (*allocations.ENDED, "unknown") or verdict is False:
            return InstanceState.SICK
        if not allocations.is_up(allocation, group) and not (is_batch(self.job) and allocations.is_working(allocation)):
            restarted = any(state["Restarts"] or state["Failed"] for state in allocations.tasks(allocation).values())
            return InstanceState.SICK if restarted else InstanceState.STARTING
        if failing:
            had_its_time = verdict or allocations.is_past_deadline(allocation, group or {}, self.snapshot.now)
            return InstanceState.SICK if had_its_time and failing[0]["Status"] == "failure" else InstanceState.STARTING
        judged_by_nomad = group and self.deployment and self.deployment["Status"] != "successful"
        in_deployment = judged_by_nomad and allocation["TaskGroup"] in ((self.deployment or {}).get("TaskGroups") or {})
        return (
            InstanceState.STARTING if is_batch(self.job) or (in_deployment and not verdict) else InstanceState.HEALTHY
        )
