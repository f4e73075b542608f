"""The count that a group gets in a deploy and in a rollback."""

import pytest

from deployer.contracts.values import Version
from deployer.targets.nomad.model import scaling
from deployer.targets.nomad.model.job import for_registration
from deployer.targets.nomad.model.version import JobVersion


def job(count, limits=None):
    block = dict(zip(("Min", "Max"), limits, strict=True)) if limits else None
    group = {"Name": "app", "Count": count, "Scaling": block, "Tasks": []}
    return {"ID": "web", "Version": 1, "CreateIndex": 1, "TaskGroups": [group]}


def events(*counts):
    """Oldest first; the result is newest first, as Nomad has it."""
    return [{"PreviousCount": counts[n - 1], "Count": counts[n]} for n in range(len(counts) - 1, 0, -1)]


@pytest.mark.parametrize(
    ("jobspec", "before", "kept"),
    [
        (job(1), 1, 4),
        (job(2), 1, None),
        (job(1, (1, 3)), 1, 3),
        (job(None, (6, 9)), None, 6),
        (job(None, (2, 9)), 1, 4),
        (job(None), 1, 4),
        (job(None), 4, None),
        (job(2, (1, 9)), None, None),
    ],
)
def test_a_deploy_over_a_count_of_four(jobspec, before, kept):
    assert scaling.for_deploy(jobspec, job(4), {"app": before}).get("app") == kept


def test_a_kept_count_does_not_become_the_minimum():
    (group,) = for_registration(job(2, (None, 9)), attempt=None, scale={"app": 5})["TaskGroups"]
    assert (group["Count"], group["Scaling"]["Min"]) == (5, 2)


@pytest.mark.parametrize(
    ("history", "registered", "proposed", "declared"),
    [
        ([], [], 1, 4),
        (events(1, 2, 4), [], 1, 1),
        (events(1, 2, 4), [], 2, 1),
        (events(1, 2, 4), [2], 2, 2),
        (events(1, 9), [], 1, 4),
        ([{"Count": None, "PreviousCount": 4}, *events(1, 4)], [], 1, 1),
        (events(*[5, 4] * 11)[:20], [], 1, 1),
        (events(*[5, 4] * 11)[:20], [2], 1, 2),
    ],
)
def test_the_count_in_a_jobspec_that_we_never_saw(history, registered, proposed, declared):
    assert scaling.infer_declared(4, history, registered, proposed) == declared


ROLLBACKS = {  # the old job, its declared count; the live job, its declared and registered counts; the result
    "scaled before the release": (job(1), 1, job(4), 1, 4, 4),
    "scaled after the release": (job(1), 1, job(4), 1, 1, 4),
    "the release changed the count": (job(4), 1, job(2), 2, 2, 4),
    "it did, and someone scaled since": (job(1), 1, job(6), 2, 2, 6),
    "the release lowered the maximum": (job(8, (1, 9)), 1, job(5, (1, 5)), 1, 5, 8),
    "scaled beyond the old maximum": (job(1, (1, 3)), 1, job(8, (1, 9)), 1, 1, 3),
    "the old jobspec had no count": (job(1, (1, 9)), None, job(4, (1, 9)), None, 4, 4),
}


@pytest.mark.parametrize("case", ROLLBACKS)
def test_a_rollback(case):
    old, then, live, declared, registered, count = ROLLBACKS[case]
    stored = JobVersion.from_job(old).stored()
    to = JobVersion.read(Version(stored.id, stored.label, stored.data | {"declared": {"app": then}}))
    assert scaling.for_rollback(old, to, live, {"app": declared}, {"app": registered}) == {"app": count}


def test_a_version_of_the_first_format_is_stored_again_as_it_was():
    stored = Version("abc", "job web", {"job": "web", "version": 0, "created": 7, "counts": {"a": 1}, "batch": False})
    assert JobVersion.read(stored).stored() == stored
