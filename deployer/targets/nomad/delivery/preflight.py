"""What can be told about a job before it is registered."""

import re
from collections.abc import Iterator

from deployer.contracts.values import Finding
from deployer.targets.nomad.client.jobs import Jobs
from deployer.targets.nomad.model import placement
from deployer.targets.nomad.model.job import READS_VARIABLES, Job, Json, groups, kind, on_every_node, poststop_tasks

_WORKAROUND = (
    "Have the main task's template write the values to ../alloc/teardown.env, and give the poststop task's "
    "template that file as its `source`, as deployer's templates/nomad/teardown.nomad.hcl does"
)


def all_findings(job: Job, live: Job | None, plan: Json, jobs: Jobs, *, pauses: bool) -> list[Finding]:
    found = list(findings(job, live, plan))
    if teardowns_reading_variables(job):
        found += teardown_findings(job, jobs.server_version())
    if pauses:
        found += pause_findings(job)
    return found


def teardowns_reading_variables(job: Job) -> list[str]:
    return [
        f"{name}/{task['Name']}"
        for name, group in groups(job).items()
        for task in poststop_tasks(group)
        if any(READS_VARIABLES.search(template.get("EmbeddedTmpl") or "") for template in task.get("Templates") or [])
    ]


def denies_stopped_allocations(server: tuple[int, ...]) -> bool:
    """These servers refuse an allocation's identity as soon as it is told to stop."""
    return server < (1, 5, 11) or (1, 6, 0) <= server < (1, 6, 4)


def teardown_findings(job: Job, server: tuple[int, ...] | None) -> Iterator[Finding]:
    """`server` is None when it is older than 1.7 and the token may not ask how much."""
    for task in teardowns_reading_variables(job):
        fault = f"the poststop task {task} reads nomadVar in a template"
        if server is None or denies_stopped_allocations(server):
            which = f"Nomad {'.'.join(map(str, server))}" if server else "Nomad before 1.5.11, 1.6.4 and 1.7"
            message = f"{fault}. {which} denies that once the allocation is stopped, so the task would never run"
            yield Finding("poststop-variables", f"{message}. {_WORKAROUND}; or upgrade the servers")
        else:
            message = f"{fault}, which can fail after the main task has crashed or the job is purged"
            yield Finding("poststop-variables", f"{message}. {_WORKAROUND}", warning=True)


def pause_findings(job: Job) -> Iterator[Finding]:
    if not any((holder.get("Update") or {}).get("Canary") for holder in (job, *groups(job).values())):
        message = "`canary.pause` would hold nothing back, since no `update` block of the jobspec sets `canary`"
        yield Finding("no-canaries", message)


def findings(desired: Job, live: Job | None, plan: Json) -> Iterator[Finding]:
    if live and kind(live) != kind(desired):
        message = f"Nomad cannot turn the {kind(live)} job {live['ID']} into a {kind(desired)} job"
        yield Finding("job-type", f"{message}. Give it another ID, or destroy it first")
    if live and live.get("ParentID"):
        yield Finding("job-type", f"{live['ID']} was launched by the job {live['ParentID']}")
    if desired.get("Multiregion"):
        yield Finding("multiregion", "only this region's deployment of a multiregion job is watched")
    failures = {
        group: metric
        for group, metric in (plan.get("FailedTGAllocs") or {}).items()
        if placement.lacks_room(metric) or not on_every_node(desired)
    }
    if failures:
        yield Finding("placement", f"as things stand, Nomad {placement.explain(failures)}", warning=True)
    for warning in re.findall(r"^\s*\* (.+)", plan.get("Warnings") or "", re.MULTILINE):
        if not warning.endswith("occurred:"):
            yield Finding("nomad-warning", f"Nomad warns: {warning}", warning=True)
