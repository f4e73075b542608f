"""Whether a poller should deploy, from the records alone, so that any poller on any machine decides alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from deployer.state.record import Record
from deployer.state.release import Release
from deployer.state.transitions import UNDER_WAY, Status


class Action(Enum):
    DEPLOY = auto()
    FINISH_ROLLBACK = auto()
    SKIP = auto()
    AWAIT_PROMOTION = auto()
    HOLD_FAILURE = auto()
    HOLD_ROLLBACK = auto()


@dataclass(frozen=True)
class Decision:
    action: Action
    release: int | None = None
    why: str = ""


def decide(records: Sequence[Record], plan_digest: str, watched: Mapping[str, str]) -> Decision:
    """`watched` has two digests: of the `input` that is deployed, and of the `rules` by which it is judged."""
    runs = [release for record in records for release in record.releases if is_attempt(release)]
    newest, polled = _newest(runs), _newest([release for release in runs if release.watched])
    if polled and polled[0].watched["input"] == watched["input"]:
        if polled[0].number == newest[0].number:
            return _after_same_input(records, newest, polled[0].watched["rules"] == watched["rules"])
        if newest[0].plan_digest != plan_digest or not _held_by_hand(records, runs, plan_digest):
            why = f"nothing has changed since release {polled[0].number}; release {newest[0].number} was made by hand"
            return Decision(Action.SKIP, newest[0].number, why)
    return _held_by_hand(records, runs, plan_digest) or Decision(Action.DEPLOY)


def held_by_a_person(records: Sequence[Record], spec_digests: Sequence[str], files: str) -> Decision | None:
    """A rollback or a destroy holds until what would be deployed really differs, whatever its secrets and comments."""
    holds = [record.hold for record in records if record.hold and record.hold.spec_digests]
    if not holds:
        return None
    hold = max(holds, key=lambda hold: hold.release)
    for record, now in zip(records, spec_digests, strict=True):
        then = record.in_history(hold.release)
        held = [*(record.hold.spec_digests if record.hold else ()), *([then.spec_digest] if then else ())]
        if any(held) and now not in held:
            return None
    if all(hold.files) and files not in hold.files:
        return None
    if hold.because == "destroyed":
        return Decision(
            Action.HOLD_ROLLBACK, hold.release, f"someone destroyed release {hold.release}, which had this same spec"
        )
    return _rolled_back(hold.release)


def is_attempt(release: Release) -> bool:
    return release.kind == "run" and release.status is not Status.REFUSED


def is_fault(part: Release | None) -> bool:
    """This step failed, rather than being taken back with another."""
    return part is not None and part.reason not in (None, "other-step-failed", "interrupted")


def _newest(releases: Sequence[Release]) -> list[Release]:
    """Each step's part of the newest release."""
    number = max((release.number for release in releases), default=0)
    return [release for release in releases if release.number == number]


def _after_same_input(records: Sequence[Record], parts: Sequence[Release], same_rules: bool) -> Decision:
    number, statuses = parts[0].number, {part.status for part in parts}
    holds = [record.hold for record in records if record.hold and record.hold.because != "destroyed"]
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
    """A hold on a release that no poller made. Only its rendered input is known."""
    for hold in (record.hold for record in records):
        if hold and hold.plan_digest == plan_digest and runs:
            parts = [release for release in runs if release.number == hold.release]
            if (
                hold.because != "destroyed"
                and not any(part.watched for part in parts)
                and hold.release >= _newest(runs)[0].number
            ):
                fault = next(filter(is_fault, parts), None)
                return _failed(hold.release, fault) if hold.because == "failed" else _rolled_back(hold.release)
    return None


def _failed(number: int, fault: Release | None) -> Decision:
    cause = f": {fault.cause}" if fault and fault.cause else ""
    return Decision(Action.HOLD_FAILURE, number, f"release {number} had this same input, and failed{cause}")


def _rolled_back(number: int) -> Decision:
    return Decision(Action.HOLD_ROLLBACK, number, f"release {number} had this same input, and someone rolled it back")
