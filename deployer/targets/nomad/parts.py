"""The objects that do a `nomad` step's work. Each is made on first use, since rendering needs no server."""

from deployer.caching import cached_property
from deployer.contracts.context import Context
from deployer.targets.nomad.client.api import Api
from deployer.targets.nomad.client.consul import Consul
from deployer.targets.nomad.client.jobs import Jobs
from deployer.targets.nomad.delivery.ownership import Ownership
from deployer.targets.nomad.delivery.retention import Retention
from deployer.targets.nomad.delivery.rollback import Rollback
from deployer.targets.nomad.delivery.submission import Submitter
from deployer.targets.nomad.delivery.teardown import Teardown
from deployer.targets.nomad.health.observer import Observer
from deployer.targets.nomad.health.service_checks import ServiceChecks
from deployer.targets.nomad.records.archive import Archive
from deployer.targets.nomad.records.history import History
from deployer.targets.nomad.records.owner import Owner, owner_of
from deployer.targets.nomad.settings import NamedJob, NomadSettings
from deployer.targets.nomad.spec.source import JobSource

_KEEP_COUNTS = "keep_counts"  # in the memo


class Parts:
    def __init__(self, settings: NomadSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        self.source = JobSource(settings, context)

    @property
    def api(self) -> Api:
        return self.source.api

    @property
    def job_id(self) -> str:
        return str(self.source.identity["ID"])

    @property
    def is_family(self) -> bool:
        return self.owner.kind == "family"

    @cached_property
    def owner(self) -> Owner:
        return owner_of(self.api, self._settings, self.job_id)

    @cached_property
    def jobs(self) -> Jobs:
        return Jobs(self.api)

    @cached_property
    def history(self) -> History:
        return History(self.jobs, self._context.journal)

    @cached_property
    def archive(self) -> Archive:
        usable = not self._context.policy.local_state and self.owner.store.supported
        return Archive(self.owner.store if usable else None, self._context.retry)

    @cached_property
    def submitter(self) -> Submitter:
        return Submitter(self.source, self.jobs, self.history, self._settings, self._context)

    @cached_property
    def observer(self) -> Observer:
        checks = ServiceChecks(self.api, Consul(self.api, self._settings, self._context))
        return Observer(self.jobs, self.history, checks, self._context)

    @cached_property
    def rollback(self) -> Rollback:
        has_plan = not isinstance(self._settings, NamedJob)
        keep_counts = self._settings.keep_counts if has_plan else self._context.journal.memo.get(_KEEP_COUNTS)
        return Rollback(self.jobs, self.history, self.archive, self._context, keep_counts)

    def remember_settings(self) -> None:
        """For a rollback with no plan."""
        self._context.journal.remember(_KEEP_COUNTS, self._settings.keep_counts)

    @cached_property
    def retention(self) -> Retention:
        return Retention(self.source, self.submitter, self.history, self.ownership, self.archive, self._context)

    @cached_property
    def teardown(self) -> Teardown:
        return Teardown(self.jobs, self._context, self._settings.teardown_timeout)

    @cached_property
    def ownership(self) -> Ownership:
        return Ownership(self.jobs, self.history, self.teardown, self._context, self.is_family)
