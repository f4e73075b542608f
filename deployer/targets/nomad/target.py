"""The `nomad` target."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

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
    Rendered,
    Signal,
    State,
    Version,
)
from deployer.documents import read_text
from deployer.errors import Evidence, Failed, Invalid, Unfinished
from deployer.targets.nomad import batch, health, instances, job, preflight, restoring
from deployer.targets.nomad.connection import address_of
from deployer.targets.nomad.diff import diff_lines
from deployer.targets.nomad.evidence import evidence_of, most_telling
from deployer.targets.nomad.holdings import Holdings
from deployer.targets.nomad.jobs import Jobs
from deployer.targets.nomad.resolution import Resolution
from deployer.targets.nomad.settings import NamedJob, NomadSettings
from deployer.targets.nomad.store import VariableStore
from deployer.targets.nomad.submission import Submission, plan_submission, register
from deployer.targets.nomad.teardown import Teardown


class NomadTarget(Target[NomadSettings], Canaries, Prunes, Recreates, Destroys):
    settings_type = NomadSettings
    guards = {
        "poststop-variables": "deploys a poststop task that this server will not let read its Variables",
        "multiregion": "judges a multiregion job by one region",
        "rerun-unknown": "runs a batch job again although nobody saw how its last run ended",
        "fence-node": "makes a node ineligible for every job while one allocation is recreated",
    }

    def __init__(self, settings: NomadSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._resolution = Resolution(settings, context)
        self._submission: Submission | None = None
        self._applied: Version | None = None
        self._recreated: set[str] = set()
        self._checks_unsettled = False
        self._last_state: State | None = None

    @classmethod
    def settings_for_name(cls, name: str, namespace: str | None) -> NomadSettings:
        return NamedJob(job=name, namespace=namespace)

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Any] | None:
        with suppress(Invalid):
            if re.search(r'^\s*job\s+"[^"\n]+"\s*\{|"TaskGroups"\s*:', read_text(path), re.MULTILINE):
                return {"job": path}
        return None

    @cached_property
    def _jobs(self) -> Jobs:
        return Jobs(self._resolution.api)

    @cached_property
    def _teardown(self) -> Teardown:
        return Teardown(self._jobs, self.context, self.settings.teardown_timeout)

    @cached_property
    def _holdings(self) -> Holdings:
        return Holdings(self._jobs, self._teardown, self.context, self.settings.family)

    @property
    def _job_id(self) -> str:
        return str(self._resolution.identity["ID"])

    def render(self) -> Rendered:
        return self._resolution.render()

    def locate(self) -> Location:
        api = self._jobs.api
        kind, name = ("family", self.settings.family) if self.settings.family else ("job", self._job_id)
        self.context.sources.require_known(name)
        store = VariableStore(api, kind, name)
        has_variables = store.supported()
        if not has_variables:
            self.context.warn("this Nomad has no Variables, so the record and the lock are on this machine only")
        address = address_of(self.settings).rpartition("@")[2]
        key = f"nomad {address} {api.region or ''} {api.namespace} {kind} {name}"
        return Location(key, f"the Nomad {kind} {api.namespace}/{name}", store if has_variables else None)

    @cached_property
    def runs_to_completion(self) -> bool:
        if self._resolution.rendered:
            return job.is_batch(self._resolution.job)
        known = next(iter(self.context.journal.versions), None) or self.live()
        return bool(known and known.data["batch"])

    def settle(self) -> None:
        if self.runs_to_completion and (live := self.live()):
            batch.await_earlier_run(self._jobs, self.context, live)

    def live(self) -> Version | None:
        known = self.context.journal.versions
        job_ids = [version.data["job"] for version in known] if self.settings.family else []
        for job_id in dict.fromkeys([*job_ids, self._job_id]):
            if (found := self._jobs.get(job_id)) and not found["Stop"]:
                return next((version for version in known if job.is_version(found, version)), job.version_of(found))
        return None

    def restore_point(self, live: Version) -> Version | None:
        return restoring.last_that_served(self._jobs, live)

    def preflight(self) -> Sequence[Finding]:
        submission = self._plan()
        found = list(preflight.findings(submission.job, submission.live, submission.plan))
        if preflight.teardowns_reading_variables(submission.job):
            found += preflight.teardown_findings(submission.job, self._jobs.server_version())
        noted = self.context.journal.noted
        if self.runs_to_completion and noted and submission.live is None:
            found.append(Finding("rerun-unknown", f"{noted.label} was started, and Nomad has forgotten how it ended"))
        if self._holdings.has_own_record(self._job_id):
            found.append(Finding("other-owner", f"another plan or step has a record of the job {self._job_id}"))
        return found

    def diff(self) -> Diff:
        submission = self._submission or self._plan()
        lines = diff_lines(submission.plan, self.context.reporter.masker.text)
        if submission.fresh and not lines:
            lines = [f"~ job {self._job_id}: unchanged, and run again"]
        if self.settings.family and not lines and (live := self.live()) and live.data["job"] != self._job_id:
            lines = [f"~ job {self._job_id} takes over from {live.data['job']}"]
        return Diff(bool(lines), lines)

    def apply(self) -> Version:
        if self._applied is None:
            submission = self._submission or self._plan()
            self._holdings.claim(self._job_id)
            self._applied = self._completed_unseen(submission) or job.version_of(
                register(submission, self._resolution.spec, self._jobs, self.context)
            )
        return self._applied

    def _completed_unseen(self, submission: Submission) -> Version | None:
        """A batch job that an earlier run gave up on, and that Nomad then got to its end."""
        journal = self.context.journal
        last = journal.versions[0] if journal.unfinished and journal.versions else None
        if not (last and last.data["batch"] and last != journal.last_good and not submission.differs):
            return None
        return last if self.observe(last).state is State.HEALTHY else None

    def observe(self, version: Version) -> Observation:
        snapshot = self._jobs.snapshot(version.data["job"])
        self._checks_unsettled = any(c["Status"] != "success" for found in snapshot.checks.values() for c in found)
        seen = health.judge(snapshot, version, follow_scaling=self.settings.keep_counts, recreated=self._recreated)
        self._last_state = seen.state
        return seen

    def signals(self, version: Version) -> Sequence[Signal]:
        return [*self._jobs.signals(version.data["job"]), self._check_results]

    def _check_results(self) -> bool:
        """No blocking query covers the results of Nomad's own checks."""
        self.context.clock.sleep(2)
        return self._checks_unsettled

    def diagnose(self, version: Version, suspects: Sequence[str]) -> Sequence[Evidence]:
        placed = self._jobs.list_of(version.data["job"], "allocations")
        telling = most_telling(placed, version.data["version"], suspects)
        return [found for allocation in telling for found in evidence_of(self._jobs.api, allocation)]

    @contextmanager
    def reach(self, instance: Instance, port: str) -> Iterator[tuple[str, int] | None]:
        yield instances.address_of(self._allocation(instance), port)

    def promote(self, version: Version) -> Version:
        snapshot = self._jobs.snapshot(version.data["job"])
        scaled = self.settings.keep_counts and snapshot.job and job.fingerprint(snapshot.job) == version.id
        number = snapshot.job["Version"] if scaled and snapshot.job else version.data["version"]
        if deployment := snapshot.deployment_of(number, version.data["created"]):
            self._jobs.promote(deployment)
        return version

    def commit(self, version: Version) -> None:
        versions = self._jobs.versions(version.data["job"])
        if (current := restoring.find(versions, version)) is None or job.is_batch(current):
            return
        self._holdings.pin(current, versions)
        self._teardown.after_update(versions, current["JobModifyIndex"])

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        gone = restoring.find(self._jobs.versions(to.data["job"]), to) is None
        return [Finding("version-gone", f"Nomad no longer has {to.label}; deploy its jobspec again")] * gone

    def roll_back(self, failed: Version | None, to: Version) -> Version:
        job_id = to.data["job"]
        was_stopped = (self._jobs.get(job_id) or {}).get("Stop")
        self._holdings.claim(job_id)
        restored = job.version_of(restoring.restore(self._jobs, failed, to, self.settings.keep_counts))
        if failed and failed.data["job"] != job_id:
            if was_stopped:  # the newer job serves until the older one does
                self.context.wait(lambda: self.observe(restored), self.signals(restored))
            self.withdraw(failed)
        copy = f", a copy of version {to.data['version']}" * (restored.data["version"] != to.data["version"])
        return Version(to.id, restored.label + copy, restored.data)

    def withdraw(self, version: Version | None) -> None:
        if version is None:
            return
        restoring.require_ours(self._jobs.snapshot(version.data["job"]), version, self.settings.keep_counts)
        if version.data["batch"]:
            given_up_on = self._last_state is not State.HEALTHY
            batch.await_pause(self._jobs, self.context, version)
            if self.observe(version).state is State.HEALTHY:
                if given_up_on:  # recorded as failed, it would be run a second time
                    raise Unfinished("completed-late", f"{version.label} has completed after all; run the plan again")
                return
        try:
            self._teardown.stop(version.data["job"])
        except Failed as error:
            self.context.warn(error.cause)

    def irreversible(self, version: Version | None) -> Sequence[str]:
        return [f"whatever the batch {version.label} did"] if version and version.data["batch"] else []

    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        return self._holdings.look(live.data["job"] if live else self._job_id, live.id if live else "", earlier)

    def remove(self, leftover: Leftover) -> None:
        self._holdings.remove(leftover)

    def fences_for(self, instance: Instance, observation: Observation) -> Sequence[Fence]:
        if not (self.settings.fence_node or self.context.allows("fence-node")):
            return []
        return instances.fences_for(self._jobs.api, self._allocation(instance))

    def set_fence(self, fence: Fence, raised: bool) -> None:
        instances.set_eligibility(self._jobs.api, fence.id, eligible=not raised)

    def data_at_risk(self, instance: Instance) -> str | None:
        disk = job.groups(self._allocation(instance)["Job"])[instance.group].get("EphemeralDisk") or {}
        return f"the sticky disk of {instance.label} may not survive" if disk.get("Sticky") else None

    def recreate(self, instance: Instance, version: Version) -> None:
        self._recreated.add(instance.id)
        instances.recreate(self._jobs, self.context, self._allocation(instance))

    def doomed(self) -> Sequence[str]:
        return [f"the Nomad job {self._jobs.api.namespace}/{job_id}" for job_id in self._own_jobs()]

    def destroy(self) -> None:
        for job_id in self._own_jobs():
            self._teardown.stop(job_id, purge=True)

    def _own_jobs(self) -> list[str]:
        if self.settings.family:
            return self._holdings.family_jobs()
        return [self._job_id] if self._jobs.get(self._job_id) else []

    def _plan(self) -> Submission:
        resolution = self._resolution
        self._submission = plan_submission(resolution.job, resolution.spec, self._jobs, self.settings, self.context)
        return self._submission

    def _allocation(self, instance: Instance) -> dict[str, Any]:
        if (found := self._jobs.api.get(f"allocation/{instance.id}")) is None:
            raise Failed("instance-gone", f"{instance.label} has gone")
        return dict(found)
