"""Which count a group gets in a deploy or a rollback, when someone else scales the job."""

from collections.abc import Mapping, Sequence

from deployer.targets.nomad.model.job import Job, Json, count_of, count_range, counts, groups
from deployer.targets.nomad.model.version import Declared, JobVersion

_KEPT_EVENTS = 20  # by Nomad, for each group


def declared_in(jobspec: Job) -> Declared:
    def declared(group: Job) -> int | None:
        default = None if group.get("Scaling") else 1
        return default if group.get("Count") is None else int(group["Count"])

    return {name: declared(group) for name, group in groups(jobspec).items()}


def within_range(group: Job, count: int) -> int:
    least, most = count_range(group)
    return max(least, min(count, most))


def counts_before(count: int, events: Sequence[Json]) -> list[int]:
    """The counts through which a group was scaled to this one, newest first. Empty if it was not scaled to it."""
    earlier = []
    for event in (event for event in events if event.get("Count") is not None):
        if event["Count"] != count:
            break
        earlier.append(count := event["PreviousCount"])
    return earlier


def infer_declared(count: int, events: Sequence[Json], registered: Sequence[int], proposed: int | None) -> int | None:
    """The count in a jobspec that we never saw. Where the proposed one may have been it, it is taken to be.

    `registered` are the counts with which the live spec is known to have been registered.
    """
    earlier = counts_before(count, events)
    likely = [*registered, *earlier[-1:]] or [count]
    used = sum(event.get("Count") is not None for event in events)
    origin_is_lost = len(events) >= _KEPT_EVENTS and len(earlier) == used and not registered
    return proposed if proposed is not None and (proposed in likely or origin_is_lost) else likely[0]


def for_deploy(jobspec: Job, live: Job, before: Declared | None) -> dict[str, int]:
    """The live counts to keep: those whose count in the jobspec is as `before`, or with None all of them."""
    now, running = declared_in(jobspec), counts(live)
    return {
        name: within_range(group, running[name])
        for name, group in groups(jobspec).items()
        if name in running and (before is None or now[name] in (None, before.get(name)))
    }


def for_rollback(
    old: Job, to: JobVersion, live: Job, declared: Declared, registered: Mapping[str, int]
) -> dict[str, int]:
    """A rollback undoes what a release did to a count, and nothing that someone else did.

    `declared` and `registered` are the live job's counts in its jobspec, and when it was registered.
    """
    chosen = dict(to.counts)
    for name, group in groups(live).items():
        if name not in chosen:
            continue
        count, then = group["Count"], (to.declared or to.counts).get(name)
        set_by_release = then not in (None, declared.get(name)) or within_range(group, chosen[name]) == count
        if count != registered.get(name) or not set_by_release:
            chosen[name] = count
    return {name: within_range(group, chosen.get(name, count_of(group))) for name, group in groups(old).items()}


def emptied_groups(job: Job, declared: Declared) -> list[str]:
    """Those that run nothing because someone scaled them to 0."""
    return [name for name, count in counts(job).items() if count == 0 and declared.get(name) != 0]


def scaled_to_nothing(job: Job, declared: Declared) -> str | None:
    """A group that its `scaling` block lets rest at 0 is no trouble while others run."""
    emptied = emptied_groups(job, declared)
    if emptied and not any(counts(job).values()):
        return f"someone scaled the job {job['ID']} to 0"
    unexpected = [name for name in emptied if not groups(job)[name].get("Scaling")]
    return f"someone scaled the group {', '.join(unexpected)} of the job {job['ID']} to 0" if unexpected else None
