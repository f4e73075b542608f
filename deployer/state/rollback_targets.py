"""Where a rollback leads, from the records alone."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from deployer.errors import Refused
from deployer.state.record import Record
from deployer.state.release import Release, RestorePoint
from deployer.state.transitions import ONCE_GOOD, UNSETTLED, Status


class RollbackTarget(NamedTuple):
    """What one step leaves, newest first, and where it goes."""

    undone: list[Release]
    to: RestorePoint | None
    by_the_record: bool = True  # False: the step must move only if someone has deployed over it


def undo_newest(records: Mapping[str, Record], one_off: Collection[str]) -> dict[str, RollbackTarget]:
    """For each step that the newest standing release changed, what it ran before."""
    newest_of = {name: record.standing[0] for name, record in records.items() if record.standing}
    # A finished migration stands for ever, so it must not be what a second rollback tries to undo.
    undoable = [top for name, top in newest_of.items() if name not in one_off or top.status is not Status.DEPLOYED]
    newest = max((top.number for top in undoable), default=0)
    return {
        name: RollbackTarget([top], top.previous or (None if name in one_off else _before_a_stop(records[name], top)))
        for name, top in newest_of.items()
        if top.number >= newest
    }


def _before_a_stop(record: Record, release: Release) -> RestorePoint | None:
    """Nothing ran when the release began, since someone had stopped it; the good release before is still known."""
    earlier = next((r for r in record.good if r.number < release.number and r.version), None)
    if release.status is not Status.DEPLOYED or earlier is None or earlier.version is None:
        return None
    return RestorePoint(version=earlier.version, release=earlier.number)


def good_release(records: Collection[Record], number: int) -> Release:
    """The fullest copy of a release that can be gone back to."""
    copies = [r for record in records if (r := record.in_history(number)) and r.kind == "run"]
    # Only the steps that it changed learn that a failed release was found healthy later.
    parts = [r for record in records if (r := record.release(number)) and r.kind == "run"]
    if not copies or any(release.status not in ONCE_GOOD for release in parts or copies):
        raise Refused("unknown-release", f"release {number} is not a good release in the history")
    if len({release.plan_digest for release in copies}) > 1:
        cause = f"the steps' records hold different releases under the number {number}"
        raise Refused("unknown-release", f"{cause}. Roll back one step at a time, with --step")
    return max(copies, key=lambda release: sum(step.version_id is not None for step in release.steps))


def back_to(number: int, record: Record, version_id: str | None) -> RollbackTarget | None:
    """To what the step ran once that release was done, whether or not the release changed it.

    `version_id` is what the release says that was. None if the record no longer leads there.
    """
    undone = [release for release in record.standing if release.number > number]
    then = next((r for r in reversed(record.releases) if r.number <= number and r.status in ONCE_GOOD), None)
    if then and then.version and version_id in (None, then.version.id):
        point = then.previous if then.kind == "rollback" else RestorePoint(version=then.version, release=then.number)
        return RollbackTarget(undone, point, by_the_record=record.last is not then or then.status is Status.REVERTED)
    if version_id is None or not undone:
        return RollbackTarget(undone, undone[-1].previous if undone else None)
    points = (release.previous for release in record.releases if release.previous)
    found = next((point for point in points if point.version.id == version_id), None)
    return RollbackTarget(undone, found) if found else None


def accounted_for(record: Record, target: RollbackTarget) -> set[str]:
    """The versions that may be live without anyone else having deployed. An older one of ours is not among them."""
    since = record.good[0].number if record.good else 0
    recent = [r for r in record.releases if r.number >= since and r.status is not Status.REVERTED]
    points = [target.to, *(r.previous for r in recent if r.status in (*UNSETTLED, Status.SUPERSEDED))]
    versions = [*(r.version for r in recent), *(point.version for point in points if point)]
    return {version.id for version in versions if version}
