"""The `nomad` target."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from deployer.caching import cached_property
from deployer.contracts.context import Context
from deployer.contracts.protocols import Canaries, Destroys, Prunes, Recreates, Target
from deployer.contracts.store import Location
from deployer.contracts.values import (
    Diff,
    Fence,
    Finding,
    Instance,
    Leftover,
    Observation,
    Recorded,
    Rendered,
    Signal,
    State,
    Version,
)
from deployer.documents import read_text
from deployer.errors import Evidence, Failed, Invalid, Unfinished
from deployer.secret_fields import SecretFields
from deployer.targets.nomad.client.connection import address_of
from deployer.targets.nomad.delivery import batch, instances, preflight
from deployer.targets.nomad.delivery.diff import plan_lines
from deployer.targets.nomad.delivery.rollback import last_that_served, require_ours, version_gone
from deployer.targets.nomad.health import drift
from deployer.targets.nomad.health.evidence import evidence_of, most_relevant
from deployer.targets.nomad.model import job
from deployer.targets.nomad.model.version import JobVersion, find
from deployer.targets.nomad.parts import Parts
from deployer.targets.nomad.prediction.predictor import predict
from deployer.targets.nomad.records.store import list_records
from deployer.targets.nomad.settings import NamedJob, NomadSettings


class NomadTarget(Target[NomadSettings], Canaries, Prunes, Recreates, Destroys):
    settings_type = NomadSettings
    notes_before_change = True
    guards = {
        "poststop-variables": "deploys a poststop task that this server will not let read its Variables",
        "multiregion": "judges a multiregion job by one region",
        "rerun-unknown": "runs a batch job again although nobody saw how its last run ended",
        "fence-node": "makes a node ineligible for every job while one allocation is recreated",
    }

    def __init__(self, settings: NomadSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._parts = Parts(settings, context)
        self._applied: JobVersion | None = None
        self._rolling_back = False

    @classmethod
    def settings_for_name(cls, name: str, namespace: str | None) -> NomadSettings:
        return NamedJob(job=name, namespace=namespace)

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Any] | None:
        with suppress(Invalid):
            if re.search(r'^\s*job\s+"[^"\n]+"\s*\{|"TaskGroups"\s*:', read_text(path), re.MULTILINE):
                return {"job": path}
        return None

    def render(self) -> Rendered:
        return self._parts.source.render()

    def parsed_input(self) -> Any:
        return self._parts.source.parsed_input()

    def locate(self) -> Location:
        api, owner = self._parts.api, self._parts.owner
        self.context.sources.require_known(owner.name)
        store = owner.store if owner.store.supported else None
        if store is None:
            self.context.warn("this Nomad has no Variables, so the record and the lock are on this machine only")
        address = address_of(self.settings).rpartition("@")[2]
        key = f"nomad {address} {api.region or ''} {api.namespace} {owner.kind} {owner.name}"
        return Location(key, f"the Nomad {owner.kind} {api.namespace}/{owner.name}", store, owner.name, api.namespace)

    def records(self) -> Sequence[Recorded]:
        api = self._parts.api
        everywhere = isinstance(self.settings, NamedJob) and not (self.settings.job or self.settings.namespace)
        return [record for _, record in list_records(api, "*" if everywhere else api.namespace)]

    @cached_property
    def runs_to_completion(self) -> bool:
        if self._parts.source.rendered:
            return job.is_batch(self._parts.source.job)
        known = next(iter(self.context.journal.versions), None) or self.live()
        return bool(known and JobVersion.read(known).batch)

    def settle(self) -> None:
        if self.runs_to_completion and (live := self.live()):
            batch.await_earlier_run(self._parts.jobs, self.context, JobVersion.read(live))

    def live(self) -> Version | None:
        found = self._parts.history.live_job(self._parts.job_id, self._parts.is_family)
        return self._parts.history.version_of(found).stored() if found else None

    def keeps_a_workload_of(self, live: Version) -> bool:
        return JobVersion.read(live).job == self._parts.job_id

    def outside_changes(self, version: Version) -> Sequence[str]:
        own, parts = JobVersion.read(version), self._parts
        if own.batch or own.expected:
            return []
        restarted = [job_id for job_id in parts.ownership.restarted_jobs() if job_id != own.job]
        changes = drift.outside_changes(own, parts.jobs.versions(own.job))
        return [*changes, *(f"the earlier job {job_id} was started again" for job_id in restarted)]

    def restore_point(self, live: Version) -> Version | None:
        parts, own = self._parts, JobVersion.read(live)
        served = last_that_served(parts.jobs, parts.observer.last_snapshot(own.job), own)
        return parts.retention.before_change(served).stored() if served else live

    def preflight(self) -> Sequence[Finding]:
        parts, submission = self._parts, self._parts.submitter.plan()
        pauses = bool(self.settings.canary.pause)
        found = preflight.all_findings(submission.job, submission.live, submission.plan, parts.jobs, pauses=pauses)
        noted = self.context.journal.noted
        if self.runs_to_completion and noted and submission.live is None:
            found.append(Finding("rerun-unknown", f"{noted.label} was started, and Nomad has forgotten how it ended"))
        if parts.ownership.has_own_record(parts.job_id):
            found.append(Finding("other-owner", f"another plan or step has a record of the job {parts.job_id}"))
        return found

    def diff(self) -> Diff:
        submission = self._parts.submitter.planned
        fields = SecretFields(self.context, submission.job)
        lines = plan_lines(submission.plan, fields.values_in(submission.live), fields.today)
        lines = lines or self._parts.submitter.unseen_changes()
        return Diff(bool(lines), lines)

    def predict(self, others: Iterable[Target[Any]]) -> Sequence[Finding]:
        jobs = (other._parts.source.job if isinstance(other, NomadTarget) else None for other in others)
        return predict(self._parts.jobs, self._parts.submitter.planned, jobs)

    def apply(self) -> Version:
        if self._applied is None:
            with self.context.journal.deferring():  # until the job is about to be registered
                SecretFields(self.context, self._parts.source.job).remember()
                self._parts.remember_settings()
                self._parts.ownership.claim(self._parts.job_id)
            self._applied = self._completed_unseen() or self._parts.submitter.submit(approved=False)
            self._parts.retention.after_registering(self._applied)
        return self._applied.stored()

    def _completed_unseen(self) -> JobVersion | None:
        """A batch job that an earlier run gave up on, and that Nomad then got to its end."""
        journal = self.context.journal
        last = journal.versions[0] if journal.unfinished and journal.versions else None
        if not last or last == journal.last_good or self._parts.submitter.planned.differs:
            return None
        own = JobVersion.read(last)
        return own if own.batch and self.observe(last).state is State.HEALTHY else None

    def observe(self, version: Version) -> Observation:
        own, changing = JobVersion.read(version), self._parts.source.rendered or self._rolling_back
        seen = self._parts.observer.observe(own, changing=changing)
        pauses = seen.state is State.CANARIES_READY and not own.held and not self._rolling_back
        return replace(seen, pause=self.settings.canary.pause) if pauses else seen

    def prove(self, version: Version, observation: Observation) -> Sequence[str]:
        if self._applied and not self._rolling_back and observation.state is State.HEALTHY and not self._applied.batch:
            with self.context.journal.deferring():  # to the write that calls the version healthy
                self._parts.ownership.claim_tag(JobVersion.read(version))
        return self._parts.observer.unproven

    def signals(self, version: Version) -> Sequence[Signal]:
        return self._parts.observer.signals(JobVersion.read(version).job)

    def diagnose(self, version: Version, suspects: Sequence[str]) -> Sequence[Evidence]:
        own = JobVersion.read(version)
        relevant = most_relevant(self._parts.jobs.allocations(own.job), own.version, suspects)
        return [found for allocation in relevant for found in evidence_of(self._parts.api, allocation)]

    @contextmanager
    def reach(self, instance: Instance, port: str) -> Iterator[tuple[str, int] | None]:
        yield instances.address_of(instances.allocation_of(self._parts.api, instance), port)

    def promote(self, version: Version) -> Version:
        own = JobVersion.read(version)
        if own.held:
            self._applied = self._parts.submitter.release(own)
            self._parts.retention.after_registering(self._applied)
            return self._applied.stored()
        snapshot = self._parts.jobs.snapshot(own.job)
        number = snapshot.number_of(own)
        if number is not None and (deployment := snapshot.deployment_of(number, own.created)):
            self._parts.jobs.promote(deployment)
        return version

    def commit(self, version: Version) -> None:
        parts, own = self._parts, JobVersion.read(version)
        seen = parts.observer.last_snapshot(own.job).job
        versions = parts.jobs.versions_up_to(seen) if seen else []
        if (current := find(versions, own)) is None or own.batch:
            return
        parts.retention.after_verifying(current, versions, restored=self._rolling_back)
        parts.teardown.after_update(versions, current["JobModifyIndex"])

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        own = JobVersion.read(to)
        found = self._parts.rollback.old_job(own, self._parts.jobs.versions(own.job))
        return [] if found else [Finding("version-gone", version_gone(own))]

    def diff_rollback(self, to: Version) -> Sequence[str]:
        live = self.live()
        return self._parts.rollback.diff(JobVersion.read(live) if live else None, to)

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        parts, own, left = self._parts, JobVersion.read(to), JobVersion.read(failed) if failed else None
        self._rolling_back = True
        takes_over = left and left.job != own.job
        was_down = takes_over and (parts.jobs.get(own.job) or {"Stop": True})["Stop"]
        parts.ownership.claim(own.job)
        restored = parts.rollback.restore(left, own).stored()
        if was_down:  # the newer job serves until the older one does
            self.context.wait(lambda: self.observe(restored), self.signals(restored))
        if takes_over:
            self.withdraw(failed)
        return restored

    def withdraw(self, version: Version | None) -> None:
        if version is None or (own := JobVersion.read(version)).held == "all":
            return
        require_ours(self._parts.jobs.snapshot(own.job), own)
        if own.batch:
            given_up_on = self._parts.observer.last_state is not State.HEALTHY
            batch.await_pause(self._parts.jobs, self.context, own)
            if self.observe(version).state is State.HEALTHY:
                if given_up_on:  # recorded as failed, it would be run a second time
                    raise Unfinished("completed-late", f"{version.label} has completed after all; run the plan again")
                return
        try:
            self._parts.teardown.stop(own.job)
        except Failed as error:
            self.context.warn(error.cause)

    def irreversible(self, version: Version | None) -> Sequence[str]:
        return [f"whatever the batch {version.label} did"] if version and JobVersion.read(version).batch else []

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        own, kept = JobVersion.read(live) if live else None, [JobVersion.read(version) for version in earlier]
        return self._parts.ownership.leftovers(own.job if own else self._parts.job_id, own.spec if own else "", kept)

    def remove(self, leftover: Leftover) -> None:
        self._parts.ownership.remove(leftover)

    def fences_for(self, instance: Instance, observation: Observation) -> Sequence[Fence]:
        if not (self.settings.fence_node or self.context.allows("fence-node")):
            return []
        return instances.fences_for(self._parts.api, instances.allocation_of(self._parts.api, instance))

    def set_fence(self, fence: Fence, raised: bool) -> None:
        instances.set_eligibility(self._parts.api, fence.id, eligible=not raised)

    def data_at_risk(self, instance: Instance) -> str | None:
        group = job.groups(instances.allocation_of(self._parts.api, instance)["Job"])[instance.group]
        sticky = (group.get("EphemeralDisk") or {}).get("Sticky")
        return f"the sticky disk of {instance.label} may not survive" if sticky else None

    def recreate(self, instance: Instance, version: Version) -> None:
        self._parts.observer.recreated.add(instance.id)
        instances.recreate(self._parts.jobs, self.context, instances.allocation_of(self._parts.api, instance))

    def doomed(self) -> Sequence[str]:
        found = [one for job_id in self._own_job_ids() for one in self._parts.teardown.with_children(job_id)]
        return [f"the Nomad job {self._parts.api.namespace}/{job_id}" for job_id in found]

    def destroy(self) -> None:
        for job_id in self._own_job_ids():
            self._parts.teardown.destroy(job_id)
        self._parts.archive.erase()

    def _own_job_ids(self) -> list[str]:
        return self._parts.ownership.family_jobs() if self._parts.is_family else [self._parts.job_id]
