"""The statuses of a step's part in a release, and the only ways from one to another."""

from enum import StrEnum


class Status(StrEnum):
    APPLYING = "applying"
    AWAITING_PROMOTION = "awaiting-promotion"
    HEALTHY = "healthy"  # this step is verified; the rest of the plan is not yet
    ROLLING_BACK = "rolling-back"
    DEPLOYED = "deployed"
    REVERTED = "reverted"  # was deployed, until someone asked for a rollback
    ROLLED_BACK = "rolled-back"
    FAILED = "failed"  # with nothing to go back to
    NEEDS_ATTENTION = "needs-attention"
    REFUSED = "refused"  # by the platform, which changed nothing
    SUPERSEDED = "superseded"  # left unsettled, until a later release took over


class Event(StrEnum):
    PAUSE = "canaries wait"
    RESUME = "promoted or carried on"
    VERIFY = "verified"
    COMPLETE = "every step is done"
    REJECT = "the platform refused"
    START_ROLLBACK = "a step failed"
    FINISH_ROLLBACK = "the earlier version is back"
    WITHDRAW = "nothing to go back to"
    GIVE_UP = "no safe way on"
    SUPERSEDE = "a later release took over"
    HEAL = "found healthy later"
    REVERT = "deployer rollback"
    RESTORE = "put back by a rollback"


GOOD = (Status.HEALTHY, Status.DEPLOYED)
ONCE_GOOD = (*GOOD, Status.REVERTED)
RESUMABLE = (Status.APPLYING, Status.AWAITING_PROMOTION)
UNDER_WAY = (*RESUMABLE, Status.ROLLING_BACK)
UNSETTLED = (*UNDER_WAY, Status.NEEDS_ATTENTION)

FIRST = {"run": Status.APPLYING, "rollback": Status.ROLLING_BACK}

TRANSITIONS: dict[Event, tuple[tuple[Status, ...], Status]] = {
    Event.PAUSE: ((Status.APPLYING,), Status.AWAITING_PROMOTION),
    Event.RESUME: ((Status.AWAITING_PROMOTION, *GOOD), Status.APPLYING),
    Event.VERIFY: (RESUMABLE, Status.HEALTHY),
    Event.COMPLETE: ((Status.HEALTHY, Status.ROLLING_BACK), Status.DEPLOYED),
    Event.REJECT: ((Status.APPLYING,), Status.REFUSED),
    Event.START_ROLLBACK: ((*RESUMABLE, *GOOD), Status.ROLLING_BACK),
    Event.FINISH_ROLLBACK: ((*UNSETTLED, Status.HEALTHY), Status.ROLLED_BACK),
    Event.WITHDRAW: ((*UNDER_WAY, *GOOD), Status.FAILED),
    Event.GIVE_UP: ((*UNDER_WAY, *GOOD), Status.NEEDS_ATTENTION),
    Event.SUPERSEDE: (UNSETTLED, Status.SUPERSEDED),
    Event.HEAL: (UNSETTLED, Status.DEPLOYED),
    Event.REVERT: ((Status.DEPLOYED,), Status.REVERTED),
    Event.RESTORE: ((Status.REVERTED,), Status.DEPLOYED),
}


def after(status: Status, event: Event) -> Status:
    """The status that the event leads to. An event may be repeated, as it is when a killed run is carried on."""
    sources, result = TRANSITIONS[event]
    if status not in (*sources, result):
        raise ValueError(f"a release that is {status} cannot become {result}")
    return result
