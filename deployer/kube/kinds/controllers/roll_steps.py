"""The next move of a pod-by-pod roll, from the counts alone, so that any run can carry one on. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from deployer.kube.settings import Rolling


@dataclass(frozen=True)
class Old:
    """The old pods of one controller."""

    name: str
    count: int
    ready: int


@dataclass(frozen=True)
class Counts:
    wanted: int
    size: int  # of the controller that stays, its old pods included
    available: int  # its new pods that have been ready for long enough
    stale: Old  # its old pods
    earlier: Sequence[Old] = ()  # in the order in which they give up pods


class Step(Enum):
    RESIZE = auto()  # the controller that stays
    TRIM = auto()  # the same, so that it lets go of its old pods and makes no more
    DELETE = auto()  # one of its old pods, which it replaces from the new template
    SHRINK = auto()  # an earlier controller
    FINISH = auto()


@dataclass(frozen=True)
class Move:
    step: Step
    name: str = ""
    size: int = 0
    stops_serving: bool = False  # it takes a ready pod away


def next_move(now: Counts, pace: Rolling, backwards: bool = False) -> Move | None:
    """None while it has to wait. A rollback drops the unready pods of the failed version without waiting."""
    stale, olds = now.stale, [*now.earlier, now.stale]
    if not any(old.count for old in olds):
        return Move(Step.FINISH)
    elsewhere = sum(old.count for old in now.earlier)
    if now.available >= now.wanted and not elsewhere:
        return Move(Step.TRIM, stale.name, now.wanted, stops_serving=stale.ready > 0)
    most, fewest = now.wanted + pace.max_surge, now.wanted - pace.max_unavailable
    room = min(now.wanted + stale.count, most - elsewhere)
    if now.size < room:
        return Move(Step.RESIZE, stale.name, room)
    if now.size > most:
        return Move(Step.RESIZE, stale.name, most)

    def one_fewer(old: Old, stops_serving: bool) -> Move:
        return Move(Step.DELETE if old is stale else Step.SHRINK, old.name, old.count - 1, stops_serving)

    unready = next((old for old in olds if old.ready < old.count), None)
    if unready and (backwards or now.available + stale.count + elsewhere > fewest):
        return one_fewer(unready, stops_serving=False)
    if now.available + sum(old.ready for old in olds) > fewest:
        return one_fewer(next(old for old in olds if old.count), stops_serving=True)
    return None
