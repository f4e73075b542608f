"""Whether a poller should deploy, from the records alone, so that any poller on any machine decides alike."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from deployer.state.record import Hold, Record, pause_of
from deployer.state.release import Release
from deployer.state.transitions import GOOD, ONCE_GOOD, UNDER_WAY, UNSETTLED, Status


class Action(Enum):
    DEPLOY = auto()
    FINISH_ROLLBACK = auto()
    SKIP = auto()
    LEAVE_RUN_BY_HAND = auto()
    AWAIT_PROMOTION = auto()
    HOLD_FAILURE = auto()
    HOLD_ROLLBACK = auto()
    PAUSED = auto()


@dataclass(frozen=True)
class Decision:
    action: Action
    release: int | None = None
    why: str = ""


class SameSpec(Protocol):
    def __call__(self, numbers: Collection[int], holds: Sequence[Hold | None] = ()) -> bool:
        """Whether the plan has the spec of one of these releases, whatever its secrets and comments."""


def decide(records: Sequence[Record], plan_digest: str, watched: Mapping[str, str], same_spec: SameSpec) -> Decision:
    """`watched` has the digests of the `input` that is deployed, and of the `rules` by which it is judged."""
    if pause := pause_of(records):
        return Decision(Action.PAUSED, why=pause.describe())
    if held := _held_by_a_person(records, same_spec):
        return held
    runs = runs_of(records)
    newest, polled = _newest(runs), last_polled(records)
    known = _confirmed(records, polled) or (polled[0].watched if polled else {})
    same_input, same_rules = (known.get(key) == watched[key] for key in ("input", "rules"))
    since = max([*(record.polling.confirmed_after for record in records), *(part.number for part in polled)])
    later = _newest([release for release in runs if release.number > since])
    if known and later and (failed := _held_by_hand(records, runs, plan_digest)):
        return failed
    by_hand = _newest([r for record in records for r in record.standing if r.number > since])
    if known and by_hand and (same_input or (polled and same_spec([polled[0].number]))):
        number = by_hand[0].number
        if not same_spec([number]):
            why = f"release {number} was made by hand, and stays until the repository has another spec"
            return Decision(Action.LEAVE_RUN_BY_HAND, number, why)
    if same_input and later:
        why = f"nothing has changed since release {since}; release {later[0].number} was made by hand"
        return Decision(Action.SKIP, later[0].number, why)
    if same_input and _confirmed(records, polled):
        skip = Decision(Action.SKIP, why="the repository has what is deployed")
        return skip if same_rules else Decision(Action.DEPLOY)
    if same_input:
        return _after_same_input(records, newest, same_rules)
    return _held_by_hand(records, runs, plan_digest) or Decision(Action.DEPLOY)


def runs_of(records: Sequence[Record]) -> list[Release]:
    parts = (release for record in records for release in record.releases)
    return [release for release in parts if release.kind == "run" and release.status is not Status.REFUSED]


def last_polled(records: Sequence[Record]) -> list[Release]:
    """Each step's part of the newest release that a poller made."""
    return _newest([release for release in runs_of(records) if release.watched])


def live_tagged(records: Sequence[Record]) -> Release | None:
    """The newest release of a tag that has neither failed nor been taken back."""
    runs = runs_of(records)
    gone = {release.number for release in runs if release.status not in (*GOOD, Status.AWAITING_PROMOTION)}
    return next(iter(_newest([r for r in runs if "tag" in r.watched and r.number not in gone])), None)


def is_fault(part: Release | None) -> bool:
    """This step failed, rather than being taken back with another."""
    return part is not None and part.reason not in (None, "other-step-failed", "interrupted")


def _newest(releases: Sequence[Release]) -> list[Release]:
    """Each step's part of the newest release."""
    number = max((release.number for release in releases), default=0)
    return [release for release in releases if release.number == number]


def _confirmed(records: Sequence[Record], polled: Sequence[Release]) -> Mapping[str, str]:
    """What a poller found live already, unless one has made a release since or the plan has a new step."""
    first = records[0].polling
    if any(record.polling.confirmed != first.confirmed for record in records):
        return {}
    return first.confirmed if all(part.number <= first.confirmed_after for part in polled) else {}


def _hold(record: Record) -> Hold | None:
    """A person's hold is void once the newest run stands again, as after `--retry` or `rollback --to`."""
    hold, last, runs = record.hold, record.last, runs_of([record])
    if hold is None or hold.because == "failed" or not (runs and last):
        return hold
    going_back = last.kind == "rollback" and last.status in UNSETTLED
    stands = runs[-1].status in GOOD or (runs[-1].number > hold.release and runs[-1].status in UNSETTLED)
    return None if stands and not going_back and runs[-1].number >= hold.release else hold


def _held_by_a_person(records: Sequence[Record], same_spec: SameSpec) -> Decision | None:
    """A rollback or a destroy holds until what would be deployed really differs."""
    holds = [hold if hold and hold.because != "failed" else None for hold in map(_hold, records)]
    named = {hold.release for hold in holds if hold}
    copies = [r for record in records for r in record.history if r.kind == "run"]
    # The first version of the poller marked the rollbacks that it finished as if a person had asked for them.
    if any(r.number in named and is_fault(r) and not r.spec_digest for r in copies):
        return None
    # Later releases too: one that changed only other steps still has the spec that was taken from this one.
    numbers = {r.number for r in copies if named and r.number > min(named) and r.status in ONCE_GOOD}
    numbers |= named | _taken_back(records)
    destroyed = any(hold and hold.because == "destroyed" for hold in holds)
    if destroyed:
        numbers |= {part.number for part in _newest([release for release in copies if release.watched])}
    if not numbers or not same_spec(numbers, holds):
        return None
    number = max(named or numbers)
    if destroyed:
        return Decision(Action.HOLD_ROLLBACK, number, f"release {number} had this same spec, and someone destroyed it")
    return _rolled_back(number)


def _taken_back(records: Sequence[Record]) -> set[int]:
    """The poller's last release, if a person undid it. Its hold is gone if a run by hand has come and gone since."""
    polled = last_polled(records)
    if not polled or _confirmed(records, polled):
        return set()
    number = polled[0].number
    undone = any(part.status in (Status.REVERTED, Status.ROLLED_BACK) for part in polled)
    followed = any(release.number > number for record in records for release in record.standing)
    tried = any(release.number > number for release in runs_of(records))
    return {number} if undone and tried and not followed and not any(part.reason for part in polled) else set()


def _after_same_input(records: Sequence[Record], parts: Sequence[Release], same_rules: bool) -> Decision:
    number, statuses = parts[0].number, {part.status for part in parts}
    holds = [hold for hold in map(_hold, records) if hold and hold.because != "destroyed"]
    fault = next(filter(is_fault, parts), None)
    if Status.APPLYING in statuses and not fault:  # the run lost sight of a step, which is no failure
        holds = [hold for hold in holds if hold.because != "failed"]
    if statuses & {*UNDER_WAY, Status.HEALTHY} and not any(hold.release >= number for hold in holds):
        if fault and statuses & {Status.ROLLING_BACK, Status.ROLLED_BACK, Status.FAILED}:
            return Decision(Action.FINISH_ROLLBACK, number, f"release {number} failed, and its rollback was cut short")
        if Status.AWAITING_PROMOTION in statuses and Status.APPLYING not in statuses and same_rules:
            return Decision(Action.AWAIT_PROMOTION, number, f"release {number} has this input, and awaits promotion")
        return Decision(Action.DEPLOY)
    if holds and (fault or all(hold.because == "failed" for hold in holds)):
        # A mended check or timeout deserves another try.
        return _failed(number, fault) if same_rules else Decision(Action.DEPLOY)
    if holds:
        return _rolled_back(number)
    if statuses == {Status.DEPLOYED} and same_rules and all(record.plan for record in records):
        return Decision(Action.SKIP, number, f"nothing has changed since release {number}")
    return Decision(Action.DEPLOY)


def _held_by_hand(records: Sequence[Record], runs: Sequence[Release], plan_digest: str) -> Decision | None:
    """A hold on a release that no poller made, and that had exactly this rendered input."""
    for hold in map(_hold, records):
        if hold and hold.plan_digest == plan_digest and hold.because != "destroyed" and runs:
            parts = [release for release in runs if release.number == hold.release]
            if not any(part.watched for part in parts) and hold.release >= _newest(runs)[0].number:
                fault = next(filter(is_fault, parts), None)
                return _failed(hold.release, fault) if hold.because == "failed" else _rolled_back(hold.release)
    return None


def _failed(number: int, fault: Release | None) -> Decision:
    cause = f": {fault.cause}" if fault and fault.cause else ""
    return Decision(Action.HOLD_FAILURE, number, f"release {number} had this same input, and failed{cause}")


def _rolled_back(number: int) -> Decision:
    return Decision(Action.HOLD_ROLLBACK, number, f"release {number} had this same spec, and someone rolled it back")
