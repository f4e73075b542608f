"""What a Nomad step can own and prune: version tags, and the job IDs of a family.

Versions are the history of one job ID, and Nomad cannot delete one. Deleting the ID would stop
the live version, so a job is only ever owned when the step has a `family`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from deployer.contracts.values import Leftover
from deployer.targets.nomad.model.job import Job, fingerprint
from deployer.targets.nomad.model.version import JobVersion


def running_id(job_id: str) -> str:
    return json.dumps(["running", job_id])


def stopped_id(job_id: str) -> str:
    return json.dumps(["job", job_id])


def tag_id(job_id: str, tag: str) -> str:
    return json.dumps(["tag", job_id, tag])


def parts(owned_id: str) -> list[str]:
    """The kind, the job's ID, and a tag's name."""
    found: list[str] = json.loads(owned_id)
    return found


def tag_of(job: Job) -> str | None:
    return (job.get("VersionTag") or {}).get("Name")


@dataclass(frozen=True)
class Kept:
    live_job: str
    live_spec: str
    earlier: Sequence[JobVersion]


def assess(owned_id: str, versions: Sequence[Job], kept: Kept, reason_to_keep: str | None) -> Leftover:
    """`versions` are the job's, newest first. `reason_to_keep` applies to the job itself, not to its tags."""
    kind, job_id, *tag = parts(owned_id)
    if kind == "tag":
        tagged = next((job for job in versions if tag_of(job) == tag[0]), None)
        spec = fingerprint(tagged) if tagged else None
        return Leftover(
            owned_id,
            f"the tag {tag[0]} of job {job_id}",
            gone=tagged is None,
            needed_by_live=spec == kept.live_spec,
            needed_by_earlier=any(version.spec == spec for version in kept.earlier),
        )
    job = versions[0] if versions else None
    if job and kind == "job" and not job["Stop"]:
        return Leftover(owned_id, f"the job {job_id}", needed_by_live=True)  # it is stopped first, or not at all
    return Leftover(
        owned_id,
        f"the job {job_id} (stop)" if kind == "running" else f"the stopped job {job_id} (purge)",
        active=kind == "running",
        gone=job is None or (kind == "running" and job["Stop"]),
        needed_by_live=job_id == kept.live_job,
        needed_by_earlier=any(version.job == job_id for version in kept.earlier),
        kept_because=reason_to_keep,
    )
