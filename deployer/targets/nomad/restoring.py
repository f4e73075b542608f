"""Putting an earlier version of a job back, beside whatever `auto_revert` does."""

from collections.abc import Sequence
from contextlib import suppress

from deployer.contracts.values import Version
from deployer.errors import NeedsAttention
from deployer.targets.nomad import allocations
from deployer.targets.nomad.health import reverted_by_nomad
from deployer.targets.nomad.job import Job, counts, fingerprint, is_version, shaped, version_of
from deployer.targets.nomad.jobs import Jobs, Moved
from deployer.targets.nomad.snapshot import Snapshot

_RACES_BORNE = 3


def find(versions: Sequence[Job], version: Version) -> Job | None:
    """That very version, or a later copy if Nomad has dropped it."""
    copies = [job for job in versions if is_version(job, version) or fingerprint(job) == version.id]
    return min(copies, key=lambda job: (not is_version(job, version), job["Stop"]), default=None)


def last_that_served(jobs: Jobs, live: Version) -> Version:
    """The live version, unless its rollout never got anywhere."""
    snapshot, number = jobs.snapshot(live.data["job"]), live.data["version"]
    deployment = snapshot.deployment_of(number, live.data["created"])
    running = {a["JobVersion"] for a in allocations.wanted(snapshot.allocations) if allocations.is_up(a, None)}
    if deployment["Status"] == "successful" if deployment else not running or number in running:
        return live
    versions = [v for v in jobs.versions(live.data["job"]) if not v["Stop"] and v["Version"] <= number]
    served = next((v for v in versions if (v["Stable"] if deployment else v["Version"] in running)), None)
    # A rollout that is still going well, such as a scaling, is as good as what it started from.
    return version_of(served) if served and fingerprint(served) != live.id else live


def require_ours(snapshot: Snapshot, failed: Version | None, keep_counts: bool) -> None:
    job = snapshot.job
    if job is None or failed is None or failed.data["job"] != job["ID"] or is_version(job, failed):
        return
    only_stopped_or_scaled = fingerprint(job) == failed.id and (keep_counts or job["Stop"])
    if not (only_stopped_or_scaled or reverted_by_nomad(snapshot, failed)):
        cause = f"someone else registered version {job['Version']} on top of {failed.label}; it was left alone"
        raise NeedsAttention("superseded", cause)


def restore(jobs: Jobs, failed: Version | None, to: Version, keep_counts: bool) -> Job:
    job_id = to.data["job"]
    for _ in range(_RACES_BORNE):
        snapshot = jobs.snapshot(job_id)
        current, old = snapshot.job, find(jobs.versions(job_id), to)
        if current is None or old is None:
            raise NeedsAttention("version-gone", f"Nomad no longer has {to.label}; deploy its jobspec again")
        scale = counts(current) if keep_counts else to.data["counts"]
        wanted = shaped(old, attempt=None, scale=scale)
        if not current["Stop"] and (fingerprint(current), counts(current)) == (fingerprint(old), counts(wanted)):
            return current
        require_ours(snapshot, failed, keep_counts)
        with suppress(Moved):  # `auto_revert` got there first
            if counts(old) == counts(wanted) and not old["Stop"]:
                return jobs.revert(current, old)
            return jobs.register(wanted, current["JobModifyIndex"])
    raise NeedsAttention("superseded", f"the job {job_id} keeps being changed by someone else")
