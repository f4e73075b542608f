"""Facts about a job as Nomad's API has it, and the few things that deployer changes in one."""

import copy
import re
import sys
from collections.abc import Mapping
from typing import Any

from deployer.contracts.values import digest

Json = dict[str, Any]
Job = Json

NANOSECONDS = 1e9
# Job meta that makes Nomad run an unchanged spec again.
ATTEMPT = "deployer_attempt"
READS_VARIABLES = re.compile(r"\bnomadVar(List|ListSafe|Exists)?\b")
_BOOKKEEPING = ("Version", "Stable", "Stop", "Status", "StatusDescription", "SubmitTime", "JobModifyIndex")
_NOT_THE_SPEC = (*_BOOKKEEPING, "CreateIndex", "ModifyIndex", "NomadTokenID", "VersionTag", "ConsulToken", "VaultToken")


def groups(job: Job) -> dict[str, Job]:
    return {group["Name"]: group for group in job.get("TaskGroups") or []}


def tasks_of(group: Job) -> list[Job]:
    """The group of a Consul gateway has none until Nomad adds its own."""
    return group.get("Tasks") or []


def count_of(group: Job) -> int:
    """With the default that Nomad gives a jobspec that has none."""
    return int(next(n for n in (group.get("Count"), (group.get("Scaling") or {}).get("Min"), 1) if n is not None))


def counts(job: Job) -> dict[str, int]:
    return {name: count_of(group) for name, group in groups(job).items()}


def count_range(group: Job) -> tuple[int, int]:
    """The counts that the group's `scaling` block allows. As in Nomad, `min` defaults to the group's count."""
    if not (scaling := group.get("Scaling")):
        return 0, sys.maxsize
    least = next(count for count in (scaling.get("Min"), group.get("Count"), 1) if count is not None)
    return least, sys.maxsize if scaling.get("Max") is None else scaling["Max"]


def images(group: Job) -> str:
    found = [(task.get("Config") or {}).get("image") for task in tasks_of(group)]
    return ",".join(dict.fromkeys(str(image) for image in found if image))


def is_parent(job: Job) -> bool:
    """A periodic or parameterized job only launches others."""
    return job.get("Periodic") is not None or (job.get("ParameterizedJob") is not None and not job.get("Dispatched"))


def is_batch(job: Job) -> bool:
    return job.get("Type") in ("batch", "sysbatch") and not is_parent(job)


def on_every_node(job: Job) -> bool:
    return job.get("Type") in ("system", "sysbatch")


def gets_a_deployment(job: Job) -> bool:
    """Whether every server is sure to roll a new version out with one."""
    updates = [{**(job.get("Update") or {}), **_given(group.get("Update"))} for group in groups(job).values()]
    rolls = all(update.get("MaxParallel") != 0 for update in updates) and all(counts(job).values())
    return kind(job) == "service" and rolls


def _given(block: Job | None) -> Job:
    return {key: value for key, value in (block or {}).items() if value is not None}


def kind(job: Job) -> str:
    traits = {"Periodic": "periodic", "ParameterizedJob": "parameterized"}
    return " ".join([*(word for key, word in traits.items() if job.get(key) is not None), job.get("Type") or "service"])


def poststop_tasks(group: Job) -> list[Job]:
    return [task for task in tasks_of(group) if (task.get("Lifecycle") or {}).get("Hook") == "poststop"]


def long_running_tasks(group: Job) -> list[str]:
    """The tasks that run for as long as a healthy allocation does."""
    return [task["Name"] for task in tasks_of(group) if not task.get("Lifecycle") or task["Lifecycle"].get("Sidecar")]


def sidecars(group: Job) -> list[str]:
    return [task["Name"] for task in tasks_of(group) if (task.get("Lifecycle") or {}).get("Sidecar")]


def service_checks(group: Job, provider: str) -> list[Job]:
    """The checks that decide the group's health, and that `nomad` or `consul` runs."""
    if (group.get("Update") or {}).get("HealthCheck", "checks") != "checks":
        return []
    services = [s for holder in (group, *tasks_of(group)) for s in holder.get("Services") or []]
    return [c for s in services if (s.get("Provider") or "consul") == provider for c in s.get("Checks") or []]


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


def changed_keys(old: Job, new: Job, *ignored: str) -> list[str]:
    """The settings in which two jobs, groups or tasks differ."""
    before, after = _without_blanks(old), _without_blanks(new)
    return [key for key in sorted({*before, *after} - {*ignored, *_NOT_THE_SPEC}) if before.get(key) != after.get(key)]


def scaling_digest(job: Job) -> str:
    """Of the `scaling` blocks, which the fingerprint leaves out."""
    blocks = {name: group["Scaling"] for name, group in groups(job).items() if group.get("Scaling")}
    keys = ("Min", "Max", "Enabled", "Policy")
    return digest({name: [block.get(key) or None for key in keys] for name, block in blocks.items()})[:12]


def same_spec(one: Job, other: Job) -> bool:
    """Whether nothing but their counts differs."""
    return (fingerprint(one), scaling_digest(one)) == (fingerprint(other), scaling_digest(other))


def task_digest(job: Job) -> str:
    """Of what the tasks run. Unlike the fingerprint, it is the same before and after Nomad fills in its defaults."""

    def written(task: Job) -> list[Any]:
        templates = [template.get("EmbeddedTmpl") or "" for template in task.get("Templates") or []]
        artifacts = [artifact.get("GetterSource") for artifact in task.get("Artifacts") or []]
        return [task["Name"], *(task.get(key) or None for key in ("Driver", "Config", "Env")), templates, artifacts]

    tasks = {  # without the sidecars and gateways that Nomad adds for Consul Connect
        name: [written(task) for task in tasks_of(group) if not task["Name"].startswith("connect-")]
        for name, group in groups(job).items()
    }
    return digest([job.get("Meta") or None, tasks])


def attempt_of(job: Job | None) -> str | None:
    return ((job or {}).get("Meta") or {}).get(ATTEMPT)


def auto_promotes(job: Job) -> bool:
    return any(update.get("AutoPromote") for update in _updates(job))


def _updates(job: Job) -> list[Job]:
    return [holder["Update"] for holder in (job, *groups(job).values()) if holder.get("Update")]


def for_registration(job: Job, *, attempt: str | None, scale: Mapping[str, int], own_promotion: bool = False) -> Job:
    """The job to register."""
    job = copy.deepcopy({key: value for key, value in job.items() if key != "VersionTag"})
    job["Stable"] = job["Stop"] = False
    if attempt:
        job["Meta"] = {**(job.get("Meta") or {}), ATTEMPT: attempt}
    for name, group in groups(job).items():
        if name in scale and group.get("Scaling"):
            group["Scaling"]["Min"] = count_range(group)[0]  # left out, it would follow the count
        group["Count"] = scale.get(name, group.get("Count"))
    for update in _updates(job) if own_promotion else ():
        update["AutoPromote"] = False
    return job


def group_updates(plan: Json) -> dict[str, Json]:
    """From Nomad's plan for a job: how many allocations of each group it would place, replace, stop and so on."""
    return (plan.get("Annotations") or {}).get("DesiredTGUpdates") or {}
