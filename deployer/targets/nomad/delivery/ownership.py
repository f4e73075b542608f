"""Claiming, listing and removing the tags and job IDs that a step owns."""

from collections.abc import Callable, Sequence

from deployer.contracts.context import Context
from deployer.contracts.values import Leftover
from deployer.targets.nomad.client.jobs import Jobs
from deployer.targets.nomad.delivery.teardown import Teardown
from deployer.targets.nomad.model.job import Job, groups, is_parent, same_spec
from deployer.targets.nomad.model.version import JobVersion, find
from deployer.targets.nomad.records import leftovers
from deployer.targets.nomad.records.history import History
from deployer.targets.nomad.records.leftovers import Kept
from deployer.targets.nomad.records.store import VariableStore


def is_autoscaled(job: Job) -> bool:
    return any(group.get("Scaling") for group in groups(job).values())


def _tag_for(job: Job, versions: Sequence[Job]) -> str | None:
    """Scaling copies the newest version's tag, so under an autoscaler Nomad would keep every version for ever."""
    tagged = any(leftovers.tag_of(other) and same_spec(other, job) for other in versions)
    would_multiply = is_autoscaled(job) and job["Version"] == versions[0]["Version"]
    wanted = "VersionTag" in job and not tagged and not would_multiply and "/" not in job["ID"]
    return f"deployer-v{job['Version']}" if wanted else None


class Ownership:
    def __init__(self, jobs: Jobs, history: History, teardown: Teardown, context: Context, family: bool) -> None:
        self._jobs = jobs
        self._history = history
        self._teardown = teardown
        self._context = context
        self._journal = context.journal
        self._family = family

    def claim(self, job_id: str) -> None:
        if self._family:
            self._journal.own([leftovers.running_id(job_id), leftovers.stopped_id(job_id)])

    def claim_tag(self, version: JobVersion) -> None:
        versions = self._jobs.known_versions(version.job)
        if (job := find(versions, version)) and (tag := _tag_for(job, versions)):
            self._journal.own([leftovers.tag_id(job["ID"], tag)])

    def tag(self, job: Job, versions: Sequence[Job]) -> None:
        """Nomad keeps six versions and forgets a stopped job; from 1.9 a tag makes it keep this one."""
        if tag := _tag_for(job, versions):
            self._journal.own([leftovers.tag_id(job["ID"], tag)])
            self._journal.save()
            self._jobs.tag(job, tag, f"a good release of the plan {self._context.plan}")

    def tag_replaced(self, good: JobVersion) -> None:
        """Tag an autoscaled job's good version, now that it is no longer the newest."""
        versions = self._jobs.versions(good.job)
        if (job := find(versions, good)) and is_autoscaled(job):
            with self._context.tolerating(f"tag {good.label}"):
                self.tag(job, versions)

    def has_own_record(self, job_id: str) -> bool:
        """Whether a job of this family is also deployed by a step that has no family."""
        return self._family and VariableStore.named(self._jobs.api, "job", job_id).has_record()

    def leftovers(self, live_job: str, live_spec: str, earlier: Sequence[JobVersion]) -> list[Leftover]:
        """What this run has read already is enough to keep everything. Removing anything takes a fresh look."""
        kept = Kept(live_job, live_spec, earlier)
        found = [] if self._family else self._assess(kept, self._jobs.known_versions)
        if found and all(one.needed_by_live or one.needed_by_earlier for one in found):
            return found
        return self._assess(kept, self._jobs.versions)

    def _assess(self, kept: Kept, read: Callable[[str], list[Job]]) -> list[Leftover]:
        owned = {owned_id: leftovers.parts(owned_id)[1] for owned_id in sorted(self._journal.owned)}
        versions = {job_id: read(job_id) for job_id in set(owned.values())}
        reasons = {
            job_id: self._reason_to_keep(found[0]) for job_id, found in versions.items() if found and self._family
        }
        return [leftovers.assess(one, versions[job_id], kept, reasons.get(job_id)) for one, job_id in owned.items()]

    def _reason_to_keep(self, job: Job) -> str | None:
        if self.has_own_record(job["ID"]):
            return "another plan or step has a record of it"
        if not self._history.has(job):
            return "someone has changed it since this plan deployed it"
        if job["Stop"] and is_parent(job) and self._jobs.count_active_children(job["ID"]):
            return "jobs that it launched have not ended"
        return None

    def remove(self, leftover: Leftover) -> None:
        kind, job_id, *tag = leftovers.parts(leftover.id)
        if kind != "tag":
            self._teardown.stop(job_id, purge=kind == "job")
            return
        for version in self._jobs.versions(job_id):  # scaling may have copied it
            if leftovers.tag_of(version) == tag[0]:
                self._jobs.untag(job_id, tag[0])

    def restarted_jobs(self) -> list[str]:
        """Jobs of the family that were stopped when they were pruned, and run again."""
        owned = self._journal.owned
        job_ids = sorted(job_id for kind, job_id, *_ in map(leftovers.parts, owned) if kind == "job")
        found = (self._jobs.get(job_id) for job_id in job_ids if leftovers.running_id(job_id) not in owned)
        return [job["ID"] for job in found if job and not job["Stop"] and not self.has_own_record(job["ID"])]

    def family_jobs(self) -> list[str]:
        """Those that still exist as this plan made them."""
        found = map(self._jobs.get, sorted({leftovers.parts(owned_id)[1] for owned_id in self._journal.owned}))
        ours = [job["ID"] for job in found if job and self._history.last_recorded(job)]
        return [job_id for job_id in ours if not self.has_own_record(job_id)]
