"""The job that a run would register: planned once, and registered on top of exactly what was planned."""

import re
from dataclasses import dataclass, replace

from deployer.contracts.context import Context
from deployer.errors import Invalid, NeedsAttention, Problem, Refused, Transient, Unreachable
from deployer.retry import PATIENCE_BEFORE_CHANGE
from deployer.targets.nomad.client.api import DependencyDown, Rejected, is_about_the_job
from deployer.targets.nomad.client.jobs import Jobs, Moved
from deployer.targets.nomad.delivery import approval
from deployer.targets.nomad.model import scaling
from deployer.targets.nomad.model.job import (
    Job,
    Json,
    attempt_of,
    auto_promotes,
    counts,
    fingerprint,
    for_registration,
    is_batch,
    same_spec,
    task_digest,
)
from deployer.targets.nomad.model.version import Declared, JobVersion
from deployer.targets.nomad.records.history import History
from deployer.targets.nomad.settings import NomadSettings
from deployer.targets.nomad.spec.source import JobSource


@dataclass(frozen=True)
class Submission:
    job: Job
    live: Job | None  # the job of the same ID, also if it is stopped
    serving: Job | None  # the job that runs now, which in a family has another ID
    plan: Json
    fresh: bool  # it must run again even if nothing differs
    declared: Declared
    declared_before: Declared

    @property
    def differs(self) -> bool:
        return bool(self.plan["Diff"]["Type"] != "None")


class Submitter:
    def __init__(
        self, source: JobSource, jobs: Jobs, history: History, settings: NomadSettings, context: Context
    ) -> None:
        self._source = source
        self._jobs = jobs
        self._history = history
        self._settings = settings
        self._context = context
        self._planned: Submission | None = None
        self._forced = settings.force or context.policy.force

    @property
    def planned(self) -> Submission:
        return self._planned or self.plan()

    @property
    def holds_no_secret(self) -> bool:
        return not self._context.reporter.masker.is_secret([self._source.spec.text, self._source.job])

    def plan(self) -> Submission:
        policy, first = self._context.policy, self._planned is None
        # Nomad would promote before the checks have run, the pause is over, or anyone has asked.
        guarded = policy.checked or policy.manual or policy.wait.stable_for is not None or self._settings.canary.pause
        own_promotion = bool(guarded) and auto_promotes(self._source.job)
        job_id, known = self._source.job["ID"], self._jobs.last_read

        def afresh() -> Submission:
            if (found := self._plan(self._jobs.get(job_id), own_promotion)) is None:
                raise Transient(f"someone keeps changing the job {job_id}")
            return found

        planned = self._plan(known[job_id], own_promotion) if first and job_id in known else None
        self._planned = planned = planned or self._context.retry.read(afresh)
        if first and own_promotion:
            self._context.say(
                "auto_promote is turned off in the registered job, so that this plan decides on promotion"
            )
        for name, count in counts(planned.job).items() if first else ():
            if count != counts(self._source.job)[name]:
                self._context.say(f"the group {name} was scaled, and gets a count of {count} instead of the jobspec's")
        return planned

    def _plan(self, live: Job | None, own_promotion: bool) -> Submission | None:
        """None if the job has changed since `live` was read."""
        parsed, keep = self._source.job, self._settings.keep_counts
        serving = live if live and not live["Stop"] else None
        if self._settings.family:
            serving = self._history.live_job(parsed["ID"], family=True)
        declared = before = scaling.declared_in(parsed)
        scale = {}
        if (scaled := serving or live) and keep:
            scale = scaling.for_deploy(parsed, scaled, None)
        elif scaled and not is_batch(parsed):
            before = self._history.declared(scaled, declared)
            scale = scaling.for_deploy(parsed, scaled, before) if keep is None else {}
        job = for_registration(parsed, attempt=attempt_of(live), scale=scale, own_promotion=own_promotion)
        plan = self._validated(job)
        if plan["JobModifyIndex"] != (live["JobModifyIndex"] if live else 0):
            return None
        return Submission(job, live, serving, plan, is_batch(job) or self._forced, declared, before)

    def _validated(self, job: Job) -> Json:
        try:
            return self._jobs.plan(job)
        except Rejected as error:
            if (error.status == 400 or is_about_the_job(error.text)) and "nonexistent namespace" not in error.text:
                reasons = re.findall(r"^\s*\* (.+)", error.text, re.MULTILINE)
                reasons = [r for r in reasons if not r.endswith("occurred:")] or [error.text]
                file = self._source.spec.file
                raise Invalid(*(Problem(f"Nomad rejects the job: {reason}", file) for reason in reasons)) from None
            raise

    def unseen_changes(self) -> list[str]:
        """What a run does although Nomad's plan shows no difference."""
        planned, name = self.planned, f"job {self.planned.job['ID']}"
        if planned.fresh:
            return [f"~ {name}: unchanged, and run again"]
        if planned.serving and planned.serving["ID"] != planned.job["ID"]:
            return [f"~ {name} takes over from {planned.serving['ID']}"]
        # Unless the record learns of the jobspec's new count, a later run would take it for new and undo scaling.
        recorded = self._history.recorded(planned.serving) if planned.serving else None
        before = recorded.declared if recorded and recorded.declared and self._settings.keep_counts is None else {}
        moved = [group for group, count in planned.declared.items() if count not in (None, before.get(group, count))]
        return [f"~ {name}: the jobspec's count for group {group} is now the one that runs" for group in moved]

    def release(self, held: JobVersion) -> JobVersion:
        """Register what waited for promotion."""
        self._forced |= held.forced
        now = self.plan().serving
        if now is None or fingerprint(now) != held.spec:
            raise NeedsAttention("superseded", f"someone else changed {held.label} just now; it was left alone")
        return self.submit(approved=True)

    def submit(self, *, approved: bool) -> JobVersion:
        """Register the job, or as much of it as needs no approval. Scaling since the plan only means planning again."""
        clock = self._context.clock
        give_up_at = clock.monotonic() + PATIENCE_BEFORE_CHANGE

        def attempt() -> JobVersion:
            before = self.planned
            try:
                return self._submit(before, approved)
            except Moved as moved:
                after = self.plan()
                only_scaled = before.live and after.live and same_spec(before.live, after.live)
                if after.differs and not (only_scaled and bool(before.serving) == bool(after.serving)):
                    raise
                raise Transient(moved.cause) from moved
            except DependencyDown as error:
                if self._context.journal.noted is None and clock.monotonic() >= give_up_at:  # nothing has changed yet
                    raise
                raise Transient(error.cause) from error

        return self._context.retry.read(attempt)

    def _submit(self, submission: Submission, approved: bool) -> JobVersion:
        live, serving, attempt = submission.live, submission.serving, self._context.journal.attempt
        done = not submission.differs and (not submission.fresh or attempt_of(live) == attempt)
        takes_over = serving and serving["ID"] != submission.job["ID"]
        job = for_registration(submission.job, attempt=attempt, scale={}) if submission.fresh else submission.job
        if serving and (takes_over or not done) and not approved and self._needs_approval(serving):
            plan = self._jobs.plan(job) if submission.fresh else submission.plan
            if takes_over or approval.groups_to_hold(job, serving, plan):
                return self._hold(submission, job, serving, plan)
        if live and done:  # perhaps by an earlier try of the same attempt
            return replace(JobVersion.from_job(live), declared=submission.declared)
        spec = self._source.spec
        # Anyone who may read the job may read its source, where a secret could be that the job does not use.
        text = spec.text if spec.job is None and self.holds_no_secret else None
        return self._register(job, live, text, submission.declared)

    def _needs_approval(self, serving: Job) -> bool:
        noted = self._context.journal.noted
        intent = JobVersion.read(noted) if noted else None
        approved_before_a_kill = intent and not intent.held and intent.replaces == fingerprint(serving)
        return self._context.policy.manual and not is_batch(serving) and not approved_before_a_kill

    def _hold(self, submission: Submission, job: Job, serving: Job, plan: Json) -> JobVersion:
        as_it_is = replace(JobVersion.from_job(serving), declared=submission.declared_before, forced=submission.fresh)
        if serving["ID"] == job["ID"] and approval.canary_groups(job, plan):
            staged = approval.only_canaries(job, serving, plan)
            staged_plan = self._jobs.plan(staged)
            if not approval.groups_to_hold(staged, serving, staged_plan):
                waiting = ", ".join(sorted(approval.groups_to_hold(job, serving, plan)))
                self._context.say(f"only canaries are started; the change to the group {waiting} waits for promotion")
                if staged_plan["Diff"]["Type"] == "None":
                    return replace(as_it_is, held="some")
                return self._register(staged, serving, None, submission.declared_before, held=True)
        self._context.say("no canary can try this change, so nothing is registered until it is promoted")
        return replace(as_it_is, held="all")

    def _register(
        self, job: Job, live: Job | None, text: str | None, declared: Declared, held: bool = False
    ) -> JobVersion:
        """The intent is recorded first, so that after a kill our version can be told from someone else's."""
        journal, earlier = self._context.journal, self._context.journal.noted
        intent = replace(_expected(job, live), declared=declared, held="some" if held else None, forced=self._forced)
        if not intent.batch:  # a noted batch job counts as started
            journal.note(intent.stored())
        journal.save()
        try:
            made = self._jobs.register(job, live["JobModifyIndex"] if live else 0, text)
        except Refused as error:
            if not isinstance(error, Unreachable):
                journal.note(earlier)
            raise
        return replace(JobVersion.from_job(made), declared=declared, held=intent.held, forced=held and self._forced)


def _expected(job: Job, live: Job | None) -> JobVersion:
    number, created = (live["Version"] + 1, live["CreateIndex"]) if live else (0, 0)
    known = JobVersion.from_job({**job, "Version": number, "CreateIndex": created})
    return replace(known, expected=task_digest(job), replaces=fingerprint(live) if live else None)
