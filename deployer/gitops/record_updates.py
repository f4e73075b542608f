"""What a poller writes to the records although it deploys nothing."""

from collections.abc import Mapping, Sequence

from deployer.engine.load import Loaded
from deployer.gitops.decision import live_tagged, runs_of
from deployer.gitops.tags import TagFilter
from deployer.state.record import Record, pause_of
from deployer.state.transitions import Status


def confirm(loaded: Loaded, watched: Mapping[str, str]) -> None:
    """The input is live already, as when a fix by hand is committed. Noted, so that reverting it is a change."""
    newest = max((release.number for release in runs_of([step.record for step in loaded.steps])), default=0)
    for step in loaded.steps:
        with step.context.tolerating("write the record"), step.journal.changing() as record:
            record.polling.confirmed, record.polling.confirmed_after = dict(watched), newest
            release = record.release(newest)
            if release and (release.status is Status.DEPLOYED or not release.watched):
                release.watched = dict(watched)


def is_unrecorded_tag(records: Sequence[Record], tags: TagFilter | None, tag: str) -> bool:
    """A tag that changed nothing must be known too, or moving it would go unnoticed."""
    if tags is None or records[0].polling.confirmed.get("tag") == tag:
        return False
    live = live_tagged(records)
    return live is None or tags.is_lower(live.watched["tag"], tag)


def has_lifted_pause(records: Sequence[Record]) -> bool:
    """`resume` by name has reached one step's record, and `status` by another's name still shows the pause."""
    return not pause_of(records) and any(record.polling.pause for record in records)


def has_moved(loaded: Loaded) -> bool:
    """The plan file has another name, or is in another repository."""
    ours, known = loaded.checkout, (step.record.checkout for step in loaded.steps)
    same_plan = all(step.record.plan in (None, loaded.plan.name) for step in loaded.steps)
    return same_plan and any(ours and theirs and theirs.is_other_plan_file(ours) for theirs in known)


def bring_up_to_date(loaded: Loaded) -> None:
    """Under the lock."""
    lifted, moved = has_lifted_pause([step.record for step in loaded.steps]), has_moved(loaded)
    for step in (step for step in loaded.steps if step.journal.exists):
        with step.context.tolerating("write the record"), step.journal.changing() as record:
            record.polling.pause = None if lifted else record.polling.pause
            record.checkout = loaded.checkout if moved else record.checkout
