"""Facts about a job as Nomad's API has it, and the few things that deployer changes in one."""

import copy
from collections.abc import Mapping
from typing import Any

from deployer.contracts.values import Version, digest

Job = dict[str, Any]

NANOSECONDS = 1e9
# Job meta that makes Nomad run an unchanged spec again.
ATTEMPT = "deployer_attempt"
_BOOKKEEPING = ("Version", "Stable", "Stop", "Status", "StatusDescription", "SubmitTime", "JobModifyIndex")
_NOT_THE_SPEC = (*_BOOKKEEPING, "CreateIndex", "ModifyIndex", "NomadTokenID", "VersionTag", "ConsulToken", "VaultToken")


def groups(job: Job) -> dict[str, Job]:
    return {group["Name"]: group for group in job.get("TaskGroups") or []}


def counts(job: Job) -> dict[str, int]:
    return {name: group["Count"] for name, group in groups(job).items()}


def is_parent(job: Job) -> bool:
    """A periodic or parameterized job only launches others."""
    return job.get("Periodic") is not None or (job.get("ParameterizedJob") is not None and not job.get("Dispatched"))


def is_batch(job: Job) -> bool:
    return job.get("Type") in ("batch", "sysbatch") and not is_parent(job)


def on_every_node(job: Job) -> bool:
    return job.get("Type") in ("system", "sysbatch")


def kind(job: Job) -> str:
    parent = "periodic " * (job.get("Periodic") is not None) + "parameterized " * (
        job.get("ParameterizedJob") is not None
    )
    return f"{parent}{job.get('Type') or 'service'}"


def poststop_tasks(group: Job) -> list[Job]:
    return [task for task in group.get("Tasks") or [] if (task.get("Lifecycle") or {}).get("Hook") == "poststop"]


def lasting_tasks(group: Job) -> list[str]:
    """The tasks that run for as long as a healthy allocation does."""
    return [task["Name"] for task in group["Tasks"] if not task.get("Lifecycle") or task["Lifecycle"].get("Sidecar")]


def sidecars(group: Job) -> list[str]:
    return [task["Name"] for task in group["Tasks"] if (task.get("Lifecycle") or {}).get("Sidecar")]


def has_own_checks(group: Job) -> bool:
    """Whether the group's health includes checks that Nomad runs itself."""
    services = [s for holder in (group, *group["Tasks"]) for s in holder.get("Services") or []]
    by_checks = (group.get("Update") or {}).get("HealthCheck", "checks") == "checks"
    return by_checks and any(service.get("Provider") == "nomad" and service.get("Checks") for service in services)


def update_seconds(job: Job, setting: str) -> float | None:
    """The longest of an update block's durations over all groups."""
    found = [group["Update"][setting] for group in groups(job).values() if group.get("Update")]
    return max(found) / NANOSECONDS if found else None


def fingerprint(job: Job) -> str:
    """Equal for the same spec, at any scale and however often it was registered."""
    spec = {key: value for key, value in job.items() if key not in _NOT_THE_SPEC}
    spec["TaskGroups"] = [{**group, "Count": None, "Scaling": None} for group in groups(job).values()]
    return digest(_without_blanks(spec))


def _without_blanks(value: Any) -> Any:
    """A newer server adds fields, and blank ones must not make an old version look different."""
    if isinstance(value, dict):
        cleaned = {
            key: _without_blanks(item)
            for key, item in value.items()
            if not key.endswith(("CreateIndex", "ModifyIndex"))
        }
        return {key: item for key, item in cleaned.items() if item}
    return [_without_blanks(item) for item in value] if isinstance(value, list) else value


def version_of(job: Job) -> Version:
    data = {
        "job": job["ID"],
        "version": job["Version"],
        "created": job["CreateIndex"],
        "counts": counts(job),
        "batch": is_batch(job),
    }
    return Version(fingerprint(job), f"job {job['ID']} version {job['Version']}", data)


def is_version(job: Job, version: Version) -> bool:
    data = version.data
    return bool((job["ID"], job["CreateIndex"], job["Version"]) == (data["job"], data["created"], data["version"]))


def attempt_of(job: Job | None) -> str | None:
    return ((job or {}).get("Meta") or {}).get(ATTEMPT)


def auto_promotes(job: Job) -> bool:
    return any(update.get("AutoPromote") for update in _updates(job))


def _updates(job: Job) -> list[Job]:
    return [holder["Update"] for holder in (job, *groups(job).values()) if holder.get("Update")]


def shaped(job: Job, *, attempt: str | None, scale: Mapping[str, int], own_promotion: bool = False) -> Job:
    """The job to register."""
    job = copy.deepcopy({key: value for key, value in job.items() if key != "VersionTag"})
    job["Stable"] = job["Stop"] = False
    if attempt:
        job["Meta"] = {**(job.get("Meta") or {}), ATTEMPT: attempt}
    for name, group in groups(job).items():
        group["Count"] = scale.get(name, group.get("Count"))
    for update in _updates(job) if own_promotion else ():
        update["AutoPromote"] = False
    return job
