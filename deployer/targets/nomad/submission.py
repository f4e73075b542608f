"""The job that a run would register: planned once, and registered on top of exactly what was planned."""

import re
from dataclasses import dataclass

from deployer.contracts.context import Context
from deployer.errors import Invalid, Problem
from deployer.targets.nomad.api import Json, Rejected, is_about_the_job
from deployer.targets.nomad.job import Job, attempt_of, auto_promotes, counts, is_batch, shaped
from deployer.targets.nomad.jobs import Jobs, Moved
from deployer.targets.nomad.jobspec import Jobspec
from deployer.targets.nomad.settings import NomadSettings


@dataclass(frozen=True)
class Submission:
    job: Job
    live: Job | None
    plan: Json
    fresh: bool  # it must run again even if nothing differs

    @property
    def differs(self) -> bool:
        return bool(self.plan["Diff"]["Type"] != "None")


def plan_submission(parsed: Job, spec: Jobspec, jobs: Jobs, settings: NomadSettings, context: Context) -> Submission:
    policy, live = context.policy, jobs.get(parsed["ID"])
    # Nomad would promote before the checks have run, or before anyone has asked.
    guarded = policy.checked or policy.manual or policy.wait.stable_for is not None
    own_promotion = guarded and auto_promotes(parsed)
    if own_promotion:
        context.say("auto_promote is turned off in the registered job, so that this plan decides on promotion")
    scale = counts(live) if live and settings.keep_counts else {}
    job = shaped(parsed, attempt=attempt_of(live), scale=scale, own_promotion=own_promotion)
    try:
        plan = jobs.plan(job)
    except Rejected as error:
        if (error.status == 400 or is_about_the_job(error.text)) and "nonexistent namespace" not in error.text:
            reasons = re.findall(r"^\s*\* (.+)", error.text, re.MULTILINE)
            reasons = [r for r in reasons if not r.endswith("occurred:")] or [error.text]
            raise Invalid(*(Problem(f"Nomad rejects the job: {reason}", spec.file) for reason in reasons)) from None
        raise
    if plan["JobModifyIndex"] != (live["JobModifyIndex"] if live else 0):
        raise Moved(parsed["ID"])
    return Submission(job, live, plan, fresh=is_batch(job) or settings.force or policy.force)


def register(submission: Submission, spec: Jobspec, jobs: Jobs, context: Context) -> Job:
    """Or attach to what an earlier try of the same attempt registered."""
    job, live, attempt = submission.job, submission.live, context.journal.attempt
    if live and not submission.differs and (not submission.fresh or attempt_of(live) == attempt):
        return live
    if submission.fresh:
        job = shaped(job, attempt=attempt, scale={})
    # Anyone who may read the job may read its source, where a secret could be that the job does not use.
    public = spec.job is None and context.reporter.masker.text(spec.text) == spec.text
    return jobs.register(job, submission.plan["JobModifyIndex"], spec.text if public else None)
