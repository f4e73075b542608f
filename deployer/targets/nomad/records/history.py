"""Matching the jobs in Nomad with the versions in a step's record."""

from dataclasses import replace
from itertools import pairwise

from deployer.contracts.context import Journal
from deployer.targets.nomad.client.jobs import Jobs
from deployer.targets.nomad.model import scaling
from deployer.targets.nomad.model.job import Job, counts, fingerprint, task_digest
from deployer.targets.nomad.model.version import Declared, JobVersion


class History:
    def __init__(self, jobs: Jobs, journal: Journal) -> None:
        self._jobs = jobs
        self._journal = journal

    @property
    def versions(self) -> list[JobVersion]:
        """Newest first."""
        return [JobVersion.read(version) for version in self._journal.versions]

    def live_job(self, job_id: str, family: bool) -> Job | None:
        """The job that is not stopped; in a family, the one that was deployed last."""
        job_ids = [version.job for version in self.versions] if family else []
        found = map(self._jobs.get, dict.fromkeys([*job_ids, job_id]))
        return next((job for job in found if job and not job["Stop"]), None)

    def last_recorded(self, job: Job) -> JobVersion | None:
        """The last version of this job that the record has, whatever was done to the job since."""
        same_id = [version for version in self.versions if version.job == job["ID"]]
        found = [self.confirm(version, job) if version.expected else version for version in same_id]
        own = [v for v in found if v and v.created == job["CreateIndex"] and v.version <= job["Version"]]
        return max(own, key=lambda version: version.version, default=None)

    def recorded(self, job: Job) -> JobVersion | None:
        """`last_recorded`, if the job has at most been scaled or stopped since."""
        last = self.last_recorded(job)
        return last if last and (last.is_exactly(job) or last.spec == fingerprint(job)) else None

    def has(self, job: Job) -> bool:
        """Whether any version in the record is this job's spec."""
        known = {(version.created, version.spec) for version in self.versions}
        return (job["CreateIndex"], fingerprint(job)) in known or self.recorded(job) is not None

    def confirm(self, expected: JobVersion, job: Job) -> JobVersion | None:
        """What a run registered, if it did, before it was killed with only its intent in the record."""
        since = [v for v in self._jobs.versions_up_to(job) if v["Version"] >= expected.version]
        if not since or expected.created not in (0, job["CreateIndex"]) or task_digest(since[-1]) != expected.expected:
            return None
        if fingerprint(since[-1]) == expected.replaces and counts(since[-1]) != expected.counts:
            return None  # the old job, scaled
        made = JobVersion.from_job(since[-1])
        return replace(made, id=expected.id, declared=expected.declared, held=expected.held, forced=expected.forced)

    def version_of(self, job: Job) -> JobVersion:
        """The job as it is now, with what the record adds."""
        now, recorded = JobVersion.from_job(job), self.recorded(job)
        newest = self.versions[0] if self._journal.unfinished and self.versions else None
        if recorded:
            label = recorded.label if recorded.is_exactly(job) else now.label
            now = replace(now, id=recorded.id, label=label, declared=recorded.declared)
        return replace(now, held=newest.held, forced=newest.forced) if newest and newest.id == now.id else now

    def declared(self, job: Job, proposed: Declared | None = None) -> Declared:
        """The counts in the jobspec that the job came from. `proposed` are those of the jobspec at hand."""
        last, recorded, proposed = self.last_recorded(job), self.recorded(job), proposed or {}
        if recorded and recorded.declared is not None:
            return recorded.declared
        if proposed == counts(job):
            return proposed
        events, found = self._jobs.scaling_events(job["ID"]), {}
        for name, count in counts(job).items():
            own = events.get(name, [])
            if last and last.declared and name in last.declared and scaling.counts_before(count, own):
                found[name] = last.declared[name]  # a hotfix by hand does not undo the scaling
            else:
                registered = [recorded.counts[name]] if recorded else self._registered_counts(job, name, own)
                found[name] = scaling.infer_declared(count, own, registered, proposed.get(name))
        return found

    def _registered_counts(self, job: Job, group: str, events: list[Job]) -> list[int]:
        """The count with which a scaled job's spec came, if Nomad still has that version."""
        versions = self._jobs.versions_up_to(job) if scaling.counts_before(counts(job)[group], events) else []
        for newer, older in pairwise(versions):
            if newer["Version"] == older["Version"] + 1 and fingerprint(older) != fingerprint(job):
                return [counts(newer)[group]] if fingerprint(newer) == fingerprint(job) else []
        return []
