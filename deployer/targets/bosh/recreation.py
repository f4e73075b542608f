"""Recreating one instance, with the others ignored."""

from collections.abc import Collection, Sequence

from deployer.contracts.values import Fence
from deployer.errors import Refused
from deployer.targets.bosh.deployment import Deployment, new_label
from deployer.targets.bosh.director import Rejected
from deployer.targets.bosh.health import InstanceRow
from deployer.targets.bosh.history import FENCED
from deployer.targets.bosh.task_runner import require_done


def fences(rows: Sequence[InstanceRow], sick: InstanceRow, our_flags: Collection[str]) -> list[Fence]:
    """A flag on each other instance. One that an operator has set is neither set nor lifted."""
    theirs = {row.id for row in rows if row.ignored and row.name not in our_flags}
    if sick.id in theirs:
        cause = f"someone has ignored {sick.label}, so it cannot be recreated. To lift that: bosh unignore {sick.name}"
        raise Refused("ignored-instances", cause)
    return [Fence(row.name, f"ignore flag on {row.label}") for row in rows if row.id not in {sick.id, *theirs}]


def recreate(deployment: Deployment, row: InstanceRow) -> None:
    if not _recreated_without_converging(deployment, row):
        # This is a whole deploy, which only the flags keep away from the other instances.
        require_done(deployment.converge(row.name, "recreate", new_label(FENCED), fix="true"), "recreate-failed")


def _recreated_without_converging(deployment: Deployment, row: InstanceRow) -> bool:
    if row.desired == "detached" and row.vm:  # the director would do nothing, and say `done`
        return False
    try:
        task = deployment.act_on_instance(row.name, "recreate", new_label(FENCED), ignore_unresponsive_agent="true")
    except Rejected as error:
        if error.status == 404 and error.code is None:  # directors before 270.4 have no such route
            return False
        raise
    require_done(task, "recreate-failed")
    return True
