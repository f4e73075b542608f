"""Which release a run works on: an unfinished one of the same input, or the next."""

from collections.abc import Iterable, Sequence

from deployer.contracts.values import Observation, State
from deployer.engine.guards import enforce
from deployer.engine.live import is_foreign
from deployer.engine.load import Loaded
from deployer.engine.removed_steps import RemovedStep
from deployer.engine.step import Step
from deployer.state.release import Release
from deployer.state.transitions import GOOD, RESUMABLE, Event, Status


def number_release(loaded: Loaded, removed: Sequence[RemovedStep]) -> int:
    """Gives each step's journal the number, and its part in the release if that is carried on."""
    newest = newest_entries(loaded.steps)
    resumes = (
        any(entry.status in (*RESUMABLE, Status.HEALTHY) for _, entry in newest)
        and all(entry.status in (*RESUMABLE, *GOOD) and entry.kind == "run" for _, entry in newest)
        and all(entry.plan_digest == loaded.digest for _, entry in newest)
        and not any(superseded(step, e) or _deployed_over(step, e) or _outdated(step, e) for step, e in newest)
    )
    number = newest[0][1].number if resumes else next_number(loaded, removed)
    for step in loaded.steps:
        step.journal.release = number
    half_done = loaded.plan.options.atomic and _half_done([entry for _, entry in newest])
    for step, entry in newest:
        if resumes:
            step.journal.entry = entry
        elif half_done and entry.status is Status.HEALTHY and entry.previous and not step.target.runs_to_completion:
            # The rest of its release never became good, so the new release takes it over, and its way back.
            entry.move(Event.RESUME)
    return number


def next_number(loaded: Loaded, removed: Iterable[RemovedStep]) -> int:
    """Steps that are left out or removed count too, so that no number is used twice."""
    records = [*(step.record for step in loaded.all_steps), *(step.record for step in removed)]
    return max((release.number for record in records for release in record.history), default=0) + 1


def newest_entries(steps: Sequence[Step]) -> list[tuple[Step, Release]]:
    """The steps that the newest release touched."""
    lasts = [(step, last) for step in steps if (last := step.record.last)]
    number = max((last.number for _, last in lasts), default=0)
    return [(step, last) for step, last in lasts if last.number == number]


def superseded(step: Step, entry: Release) -> Observation | None:
    """What is there now, if someone has deployed over what this entry had verified."""
    if entry.version is None or not (entry.status in GOOD or entry.paused):
        return None
    seen = None if step.target.runs_to_completion else step.target.observe(entry.version)
    return seen if seen and seen.state is State.SUPERSEDED else None


def _half_done(entries: Sequence[Release]) -> bool:
    statuses = {entry.status for entry in entries}
    killed_between_steps = statuses == {Status.HEALTHY} and any(entry.parts > len(entries) for entry in entries)
    return killed_between_steps or bool(statuses - set(GOOD))


def _deployed_over(step: Step, entry: Release) -> bool:
    """Someone has deployed by hand since a kill. Carrying on would take their version for ours."""
    unknown = entry.version is None and not step.target.notes_before_change
    if unknown or entry.status is not Status.APPLYING or step.target.runs_to_completion:
        return False
    live = step.target.live()
    return live is not None and is_foreign(step, live)


def _outdated(step: Step, entry: Release) -> bool:
    if entry.status not in GOOD or not step.target.follows_upstream:
        return False
    enforce(step, step.target.preflight())
    return step.target.diff().changed
