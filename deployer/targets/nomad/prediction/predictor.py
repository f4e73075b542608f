"""Asking Nomad what a prediction needs. A good job with no `nomadVar` costs no request."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import tee

from deployer.contracts.values import WOULD_FAIL, Finding
from deployer.errors import Refused
from deployer.targets.nomad.client import autoscaling
from deployer.targets.nomad.client.api import Api
from deployer.targets.nomad.client.jobs import Jobs
from deployer.targets.nomad.delivery.submission import Submission
from deployer.targets.nomad.model.job import Job, group_updates, is_batch, is_parent, on_every_node
from deployer.targets.nomad.prediction import fit, templates
from deployer.targets.nomad.prediction.fit import Shortage

# The jobs of the steps that may still act first. None stands for a step of another kind, which could do anything.
Others = Iterable[Job | None]


def predict(jobs: Jobs, submission: Submission, others: Others) -> list[Finding]:
    if is_parent(submission.job):
        return []
    found: list[Finding] = []
    for rule, own_copy in zip((_placement, _variables), tee(others), strict=True):
        with suppress(Refused):  # what cannot be read leaves doubt
            found += list(rule(jobs, submission, own_copy))
    return found


def _placement(jobs: Jobs, submission: Submission, others: Others) -> Iterator[Finding]:
    api, job = jobs.api, submission.job
    if not fit.unplaced(job, submission.plan):
        return
    beside = []
    for other in others:
        if other is None or autoscaling.is_autoscaler(other):
            return
        beside.append(other)
    # The nodes first: one that joins in between must not look like one that the scheduler has ruled out.
    nodes = api.read_briefly(lambda: api.nodes.get_nodes(resources=True)) or []
    failures = fit.unplaced(job, jobs.plan(job))
    explained = [
        found for name, metric in sorted(failures.items()) if (found := fit.failure_of(job, name, metric, nodes))
    ]
    if not explained or autoscaling.may_add_nodes(api, nodes):
        return
    # One-off work and a node's agent may install a driver, make a volume or set a node's meta.
    changes_nodes = any(is_batch(other) or on_every_node(other) for other in beside)
    for failure in explained:
        if failure.shortage is Shortage.ROOM and (beside or is_batch(job) or _frees_room(jobs, submission)):
            continue
        if failure.shortage is Shortage.SIZE or not changes_nodes:
            yield Finding(WOULD_FAIL, failure.message, pending=failure.shortage in (Shortage.NODE, Shortage.ROOM))


def _frees_room(jobs: Jobs, submission: Submission) -> bool:
    if (live := submission.live) is None:
        return False
    told_to_stop = [a for a in jobs.allocations(live["ID"]) if a["DesiredStatus"] != "run"]
    return fit.shrinks(submission.job, live) or any(a["ClientStatus"] in ("pending", "running") for a in told_to_stop)


def _variables(jobs: Jobs, submission: Submission, others: Others) -> Iterator[Finding]:
    api, job = jobs.api, submission.job
    effects = group_updates(submission.plan)
    starting = [
        name
        for name, numbers in effects.items()
        if submission.fresh or any(numbers.get(key) for key in ("Place", "Canary", "DestructiveUpdate"))
    ]
    needs = templates.needs_of(job, starting)
    if not needs or templates.may_write_them(job, needs) or any(True for _ in others):
        return
    absent = {path for path in {need.path for need in needs} if _is_absent(api, path)}
    missing = [need for need in needs if need.path in absent]
    for need in () if templates.may_write_them(job, missing) else missing:
        message = (
            f"a template of the task {need.group}/{need.task} reads a missing Nomad Variable, {need.path}"
            f" in the namespace {api.namespace}"
        )
        yield Finding(WOULD_FAIL, message, pending=True)


def _is_absent(api: Api, path: str) -> bool:
    """A list would not do: it leaves out what the token may not see."""
    try:
        return api.read(lambda: api.variable.get_variable(path, api.namespace)) is None
    except Refused:
        return False
