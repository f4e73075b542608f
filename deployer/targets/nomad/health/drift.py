"""What someone did to a job since a release. Scaling is not named, unless to a 0 that no `scaling` block allows."""

from collections.abc import Iterator, Sequence

from deployer.targets.nomad.model import scaling
from deployer.targets.nomad.model.job import Job, changed_keys, fingerprint, groups, scaling_digest
from deployer.targets.nomad.model.version import JobVersion, find


def outside_changes(version: JobVersion, versions: Sequence[Job]) -> Iterator[str]:
    """`versions` are the job's, newest first. Values are left out, since they may be secrets."""
    if not versions:
        yield f"the job {version.job} was purged"
        return
    job, name = versions[0], f"the job {version.job}"
    if job["Stop"]:
        yield f"{name} was stopped"
    if not version.is_exactly(job) and (spec := fingerprint(job)) != version.spec:
        before = [v["Version"] for v in versions if v["Version"] < version.version and fingerprint(v) == spec]
        if job["CreateIndex"] != version.created:
            yield f"{name} was purged, and registered again with another spec"
        elif before:
            yield f"{name} was reverted to version {before[0]}, as version {job['Version']}"
        else:
            ours = find(versions, version)
            where = f": {', '.join(_changed_parts(ours, job))}" if ours else ""
            yield f"{name} was changed, in version {job['Version']}{where}"
    elif not job["Stop"]:
        if version.scaling not in (None, scaling_digest(job)):
            yield f"a `scaling` block of {name} was changed"
        declared = version.declared or dict(version.counts)
        autoscaled = all(groups(job)[group].get("Scaling") for group in scaling.emptied_groups(job, declared))
        if not autoscaled and (emptied := scaling.scaled_to_nothing(job, declared)):
            yield emptied


def _changed_parts(old: Job, new: Job) -> Iterator[str]:
    yield from changed_keys(old, new, "TaskGroups")
    for name in sorted({*groups(old), *groups(new)}):
        before, after = groups(old).get(name), groups(new).get(name)
        if not (before and after):
            yield f"group {name}"
            continue
        yield from (f"{key} of group {name}" for key in changed_keys(before, after, "Tasks", "Count", "Scaling"))
        tasks = [{task["Name"]: task for task in group["Tasks"]} for group in (before, after)]
        for task in sorted({*tasks[0], *tasks[1]}):
            if task in tasks[0] and task in tasks[1]:
                yield from (f"{key} of task {task}" for key in changed_keys(tasks[0][task], tasks[1][task]))
            else:
                yield f"task {task}"
