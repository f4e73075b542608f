"""Claiming, listing and removing the tags and job IDs that a step owns."""

from collections.abc import Sequence
from contextlib import suppress

from deployer.contracts.context import Context
from deployer.contracts.values import Leftover, Version
from deployer.targets.nomad import leftovers
from deployer.targets.nomad.api import Rejected
from deployer.targets.nomad.job import Job, fingerprint
from deployer.targets.nomad.jobs import Jobs
from deployer.targets.nomad.store import VariableStore
from deployer.targets.nomad.teardown import Teardown


class Holdings:
    def __init__(self, jobs: Jobs, teardown: Teardown, context: Context, family: str | None) -> None:
        self._jobs = jobs
        self._teardown = teardown
        self._context = context
        self._journal = context.journal
        self._family = family

    def claim(self, job_id: str) -> None:
        if self._family:
            self._journal.own([leftovers.running_id(job_id), leftovers.stopped_id(job_id)])

    def pin(self, job: Job, versions: Sequence[Job]) -> None:
        """Nomad keeps six versions and forgets a stopped job; from 1.9 a tag makes it keep this one."""
        tagged = any(leftovers.tag_of(other) and fingerprint(other) == fingerprint(job) for other in versions)
        if "VersionTag" in job and not tagged and "/" not in job["ID"]:
            tag = f"deployer-v{job['Version']}"
            self._journal.own([leftovers.tag_id(job["ID"], tag)])
            self._jobs.tag(job, tag, f"a good release of the plan {self._context.plan}")

    def has_own_record(self, job_id: str) -> bool:
        """Whether a job of this family is also deployed by a step that has no family."""
        store = VariableStore(self._jobs.api, "job", job_id)
        with suppress(Rejected):  # a server with no Variables, or a token that uses none
            return bool(self._family and self._context.retry.read(lambda: store.read("record")))
        return False

    def look(self, live_job: str, live_id: str, earlier: Sequence[Version]) -> list[Leftover]:
        owned = {owned_id: leftovers.parts(owned_id)[1] for owned_id in sorted(self._journal.owned)}
        versions = {job_id: self._jobs.versions(job_id) for job_id in set(owned.values())}
        shared = set(filter(self.has_own_record, versions))
        ours = {(version.data["created"], version.id) for version in self._journal.versions}
        kept = leftovers.Kept(live_job, live_id, earlier, ours)
        return [leftovers.assess(one, versions[job_id], kept, job_id in shared) for one, job_id in owned.items()]

    def remove(self, leftover: Leftover) -> None:
        kind, job_id, *tag = leftovers.parts(leftover.id)
        if kind == "tag":
            self._jobs.untag(job_id, tag[0])
        else:
            self._teardown.stop(job_id, purge=kind == "job")

    def family_jobs(self) -> list[str]:
        """Those that still exist as this plan made them."""
        made = {(version.data["job"], version.data["created"]) for version in self._journal.versions}
        found = map(self._jobs.get, sorted({leftovers.parts(owned_id)[1] for owned_id in self._journal.owned}))
        ours = [job["ID"] for job in found if job and (job["ID"], job["CreateIndex"]) in made]
        return [job_id for job_id in ours if not self.has_own_record(job_id)]
