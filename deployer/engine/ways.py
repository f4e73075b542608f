"""Where a rollback leads, from the records alone."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from deployer.engine.record import GOOD, UNSETTLED, Record, Release, RestorePoint, Status
from deployer.errors import Refused

_ONCE_GOOD = (*GOOD, Status.REVERTED)


@dataclass(frozen=True)
class Way:
    """One step's way back."""

    undone: list[Release]
    to: RestorePoint | None
    by_the_record: bool = True  # False: the step must move only if someone has deployed over it


def ways_back(records: Mapping[str, Record], to: int | None, one_off: Collection[str] = ()) -> dict[str, Way]:
    """For each step that may have to move, what it leaves and where it goes."""
    standing = {
        name: [r for r in reversed(record.releases) if r.kind == "run" and _stands(r, record)]
        for name, record in records.items()
    }
    if to is None:
        # A finished migration stands for ever, so it must not be what a second rollback tries to undo.
        tops = {name: found[0] for name, found in standing.items() if found}
        open_to_it = [top for name, top in tops.items() if name not in one_off or top.status is not Status.DEPLOYED]
        newest = max((top.number for top in open_to_it), default=0)
        return {name: Way([top], top.previous) for name, top in tops.items() if top.number >= newest}
    named = [r for record in records.values() if (r := record.release(to)) and r.kind == "run"]
    if not named or any(release.status not in _ONCE_GOOD for release in named):
        raise Refused("unknown-release", f"release {to} is not a good release in the history")
    ways = {name: _way_to(to, record, standing[name]) for name, record in records.items()}
    return {name: way for name, way in ways.items() if way.undone or way.to}


def _way_to(number: int, record: Record, standing: list[Release]) -> Way:
    """To what the step ran once that release was done, whether or not the release changed it."""
    undone = [release for release in standing if release.number > number]
    then = next((r for r in reversed(record.releases) if r.number <= number and r.status in _ONCE_GOOD), None)
    if then is None or then.version is None:
        return Way(undone, undone[-1].previous if undone else None)
    point = then.previous if then.kind == "rollback" else RestorePoint(version=then.version, release=then.number)
    return Way(undone, point, by_the_record=record.last is not then or then.status is Status.REVERTED)


def _stands(release: Release, record: Record) -> bool:
    """Whether it may still be live. An unsettled release is not, once a later one has been verified."""
    later = [r for r in record.releases if r.number > release.number and r.kind == "run"]
    return release.status in GOOD or (release.status in UNSETTLED and all(r.status is Status.REFUSED for r in later))


def accounted_for(record: Record, way: Way) -> set[str]:
    """The versions that may be live without anyone else having deployed. An older one of ours is not among them."""
    since = record.good[0].number if record.good else 0
    recent = [r for r in record.releases if r.number >= since and r.status is not Status.REVERTED]
    points = [way.to, *(r.previous for r in recent if r.status in (*UNSETTLED, Status.SUPERSEDED))]
    versions = [*(r.version for r in recent), *(point.version for point in points if point)]
    return {version.id for version in versions if version}
