"""Putting an earlier version of a job back, beside whatever `auto_revert` or an autoscaler does."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from deployer.contracts.context import Context
from deployer.contracts.values import Version
from deployer.errors import NeedsAttention, Transient
from deployer.secret_fields import SecretFields
from deployer.targets.nomad.client.api import DependencyDown
from deployer.targets.nomad.client.jobs import Jobs, Moved
from deployer.targets.nomad.delivery.diff import plan_lines
from deployer.targets.nomad.health.verdict import unplaced
from deployer.targets.nomad.model import allocations, scaling
from deployer.targets.nomad.model.job import (
    Job,
    counts,
    fingerprint,
    for_registration,
    groups,
    same_spec,
)
from deployer.targets.nomad.model.snapshot import Rollout, Snapshot
from deployer.targets.nomad.model.version import JobVersion, find
from deployer.targets.nomad.records.archive import Archive
from deployer.targets.nomad.records.history import History


def last_that_served(jobs: Jobs, snapshot: Snapshot, live: JobVersion) -> Job | None:
    """The live job, unless its rollout never got anywhere."""
    if snapshot.job is None:
        return None
    job = snapshot.job if snapshot.number_of(live) == snapshot.job["Version"] else find(jobs.versions(live.job), live)
    number = job["Version"] if job else live.version
    deployment = snapshot.deployment_of(number, live.created)
    running = {a["JobVersion"] for a in allocations.wanted(snapshot.allocations) if allocations.is_up(a, None)}
    if deployment["Status"] == "successful" if deployment else not running or number in running:
        return job
    versions = [v for v in jobs.versions(live.job) if not v["Stop"] and v["Version"] <= number]
    served = next((v for v in versions if (v["Stable"] if deployment else v["Version"] in running)), None)
    # A rollout that is still going well, such as a scaling, is as good as what it started from.
    return served if served and fingerprint(served) != live.spec else job


def require_ours(snapshot: Snapshot, failed: JobVersion | None) -> None:
    job = snapshot.job
    if job is None or failed is None or failed.job != job["ID"]:
        return
    if snapshot.number_of(failed) is None and fingerprint(job) != failed.spec:
        cause = f"someone else registered version {job['Version']} on top of {failed.label}; it was left alone"
        raise NeedsAttention("superseded", cause)


def version_gone(to: JobVersion) -> str:
    return f"Nomad no longer has {to.label}, and deployer has no copy of it; deploy its jobspec again"


class Rollback:
    def __init__(
        self, jobs: Jobs, history: History, archive: Archive, context: Context, keep_counts: bool | None
    ) -> None:
        self._jobs = jobs
        self._history = history
        self._archive = archive
        self._context = context
        self._keep_counts = keep_counts

    def old_job(self, to: JobVersion, versions: Sequence[Job]) -> Job | None:
        found = find(versions, to)
        if found and to.is_exactly(found):
            return found
        return find([*versions, *(job for job in self._archive.copies() if job["ID"] == to.job)], to)

    def diff(self, live: JobVersion | None, to: Version) -> list[str]:
        """What `restore` would change."""
        own = JobVersion.read(to)
        old = self.old_job(own, self._jobs.versions(own.job))
        wanted = old and self._at_scale(old, own, self._jobs.snapshot(own.job), live)
        fields = SecretFields(self._context)
        hidden = fields.values_in(self._jobs.get(own.job)), fields.values_in(wanted, to)
        lines = plan_lines(self._jobs.plan(wanted), *hidden) if wanted else []
        return [*lines, f"- job {live.job} (stop)"] if live and live.job != own.job else lines

    def restore(self, failed: JobVersion | None, to: JobVersion) -> JobVersion:
        restored = JobVersion.from_job(self._context.retry.read(lambda: self._restore(failed, to)))
        same = (restored.created, restored.version) == (to.created, to.version)
        label = restored.label if same else f"{restored.label}, a copy of version {to.version}"
        return replace(restored, id=to.id, label=label, declared=to.declared or dict(to.counts))

    def _restore(self, failed: JobVersion | None, to: JobVersion) -> Job:
        snapshot, versions = self._jobs.snapshot(to.job), self._jobs.versions(to.job)
        current, old = snapshot.job, self.old_job(to, versions)
        if current is None and failed and failed.job == to.job:
            raise NeedsAttention("superseded", f"someone purged the job {to.job}")
        if old is None:
            raise NeedsAttention("version-gone", version_gone(to))
        wanted = self._at_scale(old, to, snapshot, failed)
        if not (current and fingerprint(current) == fingerprint(old)):
            require_ours(snapshot, failed)
        elif not current["Stop"] and same_spec(current, old) and counts(current) == counts(wanted):
            return current
        try:
            if current and old in versions and not old["Stop"] and counts(old) == counts(wanted):
                return self._jobs.revert(current, old)
            return self._jobs.register(wanted, current["JobModifyIndex"] if current else 0)
        except (Moved, DependencyDown) as error:  # `auto_revert` or an autoscaler may have got there first
            raise Transient(error.cause) from error

    def _at_scale(self, old: Job, to: JobVersion, snapshot: Snapshot, failed: JobVersion | None) -> Job:
        live = self._last_scaled(snapshot, failed)
        if live is None or self._keep_counts is False:
            scale = to.counts
        elif self._keep_counts:
            scale = scaling.for_deploy(old, live, None)
        else:
            recorded, declared = self._history.recorded(live), self._history.declared(live, to.declared)
            registered = recorded.counts if recorded else {name: n for name, n in declared.items() if n is not None}
            scale = scaling.for_rollback(old, to, live, declared, registered)
            scale |= self._without_unplaced(old, snapshot, scale, registered)
        return for_registration(old, attempt=None, scale=scale)

    def _last_scaled(self, snapshot: Snapshot, failed: JobVersion | None) -> Job | None:
        """The job that has the counts which someone last asked for."""
        job = snapshot.job
        if failed and (job is None or (job["Stop"] and job["ID"] != failed.job)):
            return self._jobs.get(failed.job)  # the newer job of a family
        number = snapshot.auto_reverted(failed) if failed else None
        if job and number == job["Version"] - 1:  # `auto_revert` brings old counts back too
            return next((version for version in snapshot.versions if version["Version"] == number), job)
        return job

    def _without_unplaced(
        self, old: Job, snapshot: Snapshot, scale: dict[str, int], registered: dict[str, int]
    ) -> dict[str, int]:
        """Nomad replaces nothing in a group while it cannot place the rest, so the failed version would stay."""
        if snapshot.job is None or fingerprint(snapshot.job) == fingerprint(old):
            return {}
        rollout = Rollout(snapshot, snapshot.job, snapshot.job["Version"])
        placed, lowered = Counter(allocation["TaskGroup"] for allocation in rollout.allocations), {}
        for name in unplaced(rollout).keys() & scale.keys() & registered.keys():
            if (count := scaling.within_range(groups(old)[name], max(placed[name], registered[name]))) < scale[name]:
                self._context.warn(
                    f"the group {name} was scaled to {scale[name]}, and goes back with the {count} that fit"
                )
                lowered[name] = count
        return lowered
