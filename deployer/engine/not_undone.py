"""What a rollback leaves as it is, one line for each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from deployer.engine.addresses import pair
from deployer.engine.load import Loaded
from deployer.engine.removed_steps import RemovedStep, command_by_name
from deployer.engine.request import Request
from deployer.engine.step import Step
from deployer.state.release import Release, StepAddress
from deployer.state.rollback_targets import RollbackTarget
from deployer.state.transitions import ONCE_GOOD, UNSETTLED, Status


def not_undone(
    request: Request,
    loaded: Loaded,
    removed: Sequence[RemovedStep],
    targets: Mapping[str, RollbackTarget],
    steps: Sequence[Step],
    moving: Sequence[Step],
    to: int | None,
) -> dict[Step, list[str]]:
    """`steps` should go back, and `moving` can. What is no step's own is told by the first that moves."""
    lines: dict[Step, list[str]] = defaultdict(list)
    for step in steps:
        lines[step] += [line for r in targets[step.name].undone for line in step.target.irreversible(r.version)]
        if step not in moving and not lines[step]:
            lines[step].append(f"{step.location.label} has no earlier version")
    for step in _commands_without_record(loaded, removed, targets):
        lines[step].append(f"{step.location.label}: only the machine that ran it has its record")
    if moving and not request.steps:
        first = moving[0]
        lines[first] += _steps_not_at_hand(loaded, removed, first, targets[first.name].undone, to)
        if to and request.has_plan:
            lines[first] += _no_longer_known(loaded, removed, to)
    return lines


def _commands_without_record(
    loaded: Loaded, removed: Sequence[RemovedStep], targets: Mapping[str, RollbackTarget]
) -> list[Step]:
    """Those that an undone release may have changed: it had more parts than the records at hand show."""
    records = [*(step.record for step in loaded.all_steps), *(step.record for step in removed)]
    parts = {r.number: r.parts for target in targets.values() for r in target.undone if r.has_unlisted_steps}
    short = [number for number in parts if sum(r.release(number) is not None for r in records) < parts[number]]
    commands = [step for step in loaded.steps if not step.target.observable]
    return [step for step in commands if not all(map(step.record.in_history, short))]


def _no_longer_known(loaded: Loaded, removed: Sequence[RemovedStep], to: int) -> list[str]:
    """The steps of release `to` that have been destroyed or forgotten since."""
    copies = [release.steps for step in loaded.steps if (release := step.record.in_history(to))]
    _, gone = pair(max(copies, key=len, default=[]), loaded.all_steps)
    return [
        f"{address.label} was part of release {to}, and has left the plan; it is not put back"
        for address in gone
        if not address.one_off and not any(address.is_same_target(step.address) for step in removed)
    ]


def _steps_not_at_hand(
    loaded: Loaded, removed: Sequence[RemovedStep], step: Step, undone: Sequence[Release], to: int | None
) -> list[str]:
    """What the undone releases did to steps that this command does not have."""
    history, has_plan, lines = step.record.history, step.context.policy.has_plan, []
    named: list[StepAddress] = []
    numbers = [release.number for release in undone]
    if to:
        releases = [release for release in history if release.number > to]
    else:
        releases = [release for release in history if numbers and min(numbers) <= release.number <= max(numbers)]
    goal = step.record.release(to)
    forward = goal is not None and goal.status is Status.REVERTED  # what a rollback took away is missing then
    for release in reversed(releases):  # so that a renamed step is named once, as it is called now
        if not (release.kind == "run" or forward) or release.status not in (*ONCE_GOOD, *UNSETTLED):
            continue
        for other in pair([other for other in release.steps if other.changed], loaded.all_steps)[1]:
            if any(map(other.is_same_target, named)):
                continue
            named.append(other)
            line = f"the step `{other.step}`: {other.label}"
            if release.kind == "rollback":
                line += f"; release {release.number} rolled it back, and it is not put back"
            is_there = not has_plan or any(other.is_same_target(left.address) for left in removed)
            how = command_by_name(other, "rollback", *(["--to", str(to)] if to else []))
            lines.append(f"{line}. To undo it too: {how}" if how and is_there and not other.one_off else line)
        if release.has_unlisted_steps and release.parts > 1 and not has_plan:
            lines.append(f"the other steps that release {release.number} changed")
    return lines
