"""With `promote: manual`, what may be registered before anyone has approved: only what starts canaries."""

from deployer.targets.nomad.model.job import Job, Json, counts, group_updates, groups


def canary_groups(job: Job, plan: Json) -> set[str]:
    """A system job's canaries do not count, since they replace allocations that serve."""
    with_canaries = {name for name, effects in group_updates(plan).items() if effects.get("Canary")}
    return with_canaries if job.get("Type") in (None, "", "service") else set()


def groups_to_hold(job: Job, live: Job, plan: Json) -> set[str]:
    """Those that registering the job would change at once."""
    diff = plan["Diff"]
    # Nomad's own count of updates in place says nothing: it includes every allocation that only gets a new number.
    if any(part["Type"] != "None" for key in ("Fields", "Objects") for part in diff.get(key) or []):
        changed = {*groups(job), *groups(live)}
    else:
        changed = {group["Name"] for group in diff.get("TaskGroups") or [] if group["Type"] != "None"}
    changed |= {name for name, effects in group_updates(plan).items() if effects.get("DestructiveUpdate")}
    return (changed - canary_groups(job, plan)) | _shrinking(job, live)


def only_canaries(job: Job, live: Job, plan: Json) -> Job:
    """The job with every other group, and every count, as it is live."""
    staged = groups(live)
    for name in canary_groups(job, plan):
        staged[name] = groups(job)[name] | {key: staged[name].get(key) for key in ("Count", "Scaling")}
    return {**job, "TaskGroups": list(staged.values())}


def _shrinking(job: Job, live: Job) -> set[str]:
    """Nomad stops the surplus of a group without waiting for its canaries."""
    old = counts(live)
    return {name for name, count in counts(job).items() if count < old.get(name, 0)}
