"""Seeing to it that a good job can be gone back to, although Nomad keeps only six versions and none after a purge."""

from collections.abc import Sequence
from dataclasses import replace

from deployer.contracts.context import Context
from deployer.targets.nomad import credentials
from deployer.targets.nomad.archive import Archive
from deployer.targets.nomad.history import History
from deployer.targets.nomad.job import Job
from deployer.targets.nomad.ownership import Ownership, is_autoscaled
from deployer.targets.nomad.resolution import Resolution
from deployer.targets.nomad.submission import Submitter
from deployer.targets.nomad.version import JobVersion


class Retention:
    def __init__(
        self,
        resolution: Resolution,
        submitter: Submitter,
        history: History,
        ownership: Ownership,
        archive: Archive,
        context: Context,
    ) -> None:
        self._resolution = resolution
        self._submitter = submitter
        self._history = history
        self._ownership = ownership
        self._archive = archive
        self._context = context
        self._way_back: JobVersion | None = None

    def before_change(self, served: Job) -> JobVersion:
        """The version that this run would roll back to."""
        self._archive.remember(served)
        declared = self._history.declared(served, self._submitter.planned.declared)
        self._way_back = replace(JobVersion.from_job(served), declared=declared)
        return self._way_back

    def after_registering(self, new: JobVersion) -> None:
        """Record the new version, then see to it that scaling cannot push the good one out of Nomad's history."""
        journal, replaced = self._context.journal, self._submitter.planned.live
        journal.note(new.stored())
        good = self._way_back or (JobVersion.read(journal.last_good) if journal.last_good else None)
        if good and replaced and is_autoscaled(replaced):
            self._ownership.tag_replaced(good)

    def after_verifying(self, job: Job, versions: Sequence[Job], *, restored: bool) -> None:
        self._ownership.tag(job, versions)
        # After a rollback the job may hold secrets that this run was not given.
        if self._resolution.rendered and not restored:
            private = self._resolution.spec.has_credentials or credentials.in_job(job)
            copied = job if self._submitter.holds_no_secret and not private else None
            self._archive.save(copied, self._context.reporter.masker.is_secret, first=job["Version"] == 0)
