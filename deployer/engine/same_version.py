"""Which `rollback` commands must not run, since they would take a version from under the steps that need it."""

from collections.abc import Iterator, Sequence

from deployer.engine.replay import Replay
from deployer.engine.step import Step
from deployer.state.release import Release
from deployer.state.rollback_targets import RollbackTarget


def held_back(step: Step, target: RollbackTarget, replay: Replay, to: int | None = None) -> dict[int, str]:
    """The undone releases that ran the step with a version that stays, by number, each with the reason."""
    if step.target.observable or step.target.names_rollback_goal or step.context.allows("same-version"):
        return {}
    if not (step.target.can_undo and target.undone and (dependents := replay.dependents(step))):
        return {}
    goal = to or target.undone[-1].number - 1
    return {
        release.number: (
            f"what `{step.name}` did in release {release.number}: its rollback command would also undo release"
            f" {staying.number}, which had the same version. To run it all the same: --allow same-version"
        )
        for release in target.undone
        if (staying := next(_with_same_version(step, release, goal, dependents, replay), None))
    }


def _with_same_version(
    step: Step, release: Release, goal: int, dependents: Sequence[Step], replay: Replay
) -> Iterator[Release]:
    """The good releases up to `goal` that need what the step's `rollback` for that release would undo."""
    if not (versions := replay.versions_in_rollback(step, release)):
        return

    def staying(one: Step) -> list[Release]:
        return [good for good in one.record.good if good.number <= goal]

    def has_version(other: Release) -> bool:
        return all(other.variables.get(name) == release.variables[name] for name in versions)

    yield from filter(release.has_same_input, staying(step))
    # The command may have been edited, or have lost its record. Only a version that is deployed tells then: one that
    # the command alone uses may be its tool's. A step that cannot be undone keeps the releases that were rolled back.
    lasting = {other.spec.entry: other for other in dependents if other.target.can_undo}
    lasting.pop(step.spec.entry, None)
    deploying = {entry for entry, other in lasting.items() if replay.deploys(other, release, versions)}
    if deploying:
        for one in (step, *(other for other in dependents if other.spec.entry in deploying)):
            yield from filter(has_version, staying(one))
