"""Keeping a good job available for a rollback, although Nomad keeps only six versions and none after a purge."""

from collections.abc import Sequence
from dataclasses import replace

from deployer.contracts.context import Context
from deployer.targets.nomad.delivery.ownership import Ownership, is_autoscaled
from deployer.targets.nomad.delivery.submission import Submitter
from deployer.targets.nomad.model.job import Job
from deployer.targets.nomad.model.version import JobVersion
from deployer.targets.nomad.records.archive import Archive
from deployer.targets.nomad.records.history import History
from deployer.targets.nomad.spec import credentials
from deployer.targets.nomad.spec.source import JobSource


class Retention:
    def __init__(
        self,
        source: JobSource,
        submitter: Submitter,
        history: History,
        ownership: Ownership,
        archive: Archive,
        context: Context,
    ) -> None:
        self._source = source
        self._submitter = submitter
        self._history = history
        self._ownership = ownership
        self._archive = archive
        self._context = context
        self._restore_point: JobVersion | None = None

    def before_change(self, served: Job) -> JobVersion:
        """The version that this run would roll back to."""
        self._archive.remember(served)
        declared = self._history.declared(served, self._submitter.planned.declared)
        self._restore_point = replace(JobVersion.from_job(served), declared=declared)
        return self._restore_point

    def after_registering(self, new: JobVersion) -> None:
        """Record the new version, then see to it that scaling cannot push the good one out of Nomad's history."""
        journal, replaced = self._context.journal, self._submitter.planned.live
        journal.note(new.stored())
        good = self._restore_point or (JobVersion.read(journal.last_good) if journal.last_good else None)
        if good and replaced and is_autoscaled(replaced):
            self._ownership.tag_replaced(good)

    def after_verifying(self, job: Job, versions: Sequence[Job], *, restored: bool) -> None:
        self._ownership.tag(job, versions)
        # After a rollback the job may hold secrets that this run was not given.
        if self._source.rendered and not restored:
            private = self._source.spec.has_credentials or credentials.in_job(job)
            copied = job if self._submitter.holds_no_secret and not private else None
            self._archive.save(copied, self._context.reporter.masker.is_secret, first=job["Version"] == 0)
