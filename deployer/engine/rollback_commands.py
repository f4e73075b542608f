"""Which `rollback` commands a rollback runs: one for each undone release, with that release's variables."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from deployer.contracts.values import Finding
from deployer.engine.guards import enforce
from deployer.engine.replay import Replay
from deployer.engine.step import Step
from deployer.errors import Refused
from deployer.state.record import Record
from deployer.state.release import Release, RestorePoint
from deployer.state.rollback_targets import RollbackTarget
from deployer.state.transitions import Status


class Stage(NamedTuple):
    """One call of a target's `roll_back`."""

    step: Step
    undone: Sequence[Release]
    to: RestorePoint | None


def stages_of(
    step: Step, target: RollbackTarget, replay: Replay, repeated: Collection[int], *, certain: bool
) -> list[Stage]:
    """For a step that only its record describes, newest first. Empty if no command has to run.

    No command runs for the `repeated` releases.
    `certain` says that the record cannot be another environment's than the caller means.
    """
    record, done = step.record, _done_by_last_try(step)
    if _is_back(record, target, done):
        return []
    undone = [release for release in target.undone if release.number not in (*done, *repeated)]
    restored = record.release(target.to.release) if target.to else None
    was_undone = restored is not None and (restored.status is Status.REVERTED or restored.number in done)
    damaged = was_undone or (restored is not None and record.may_be_partly_undone(restored))
    if repeated and not undone:
        if restored and damaged:
            _refuse_undone(step, restored, was_undone)
        return []
    newest = next((release for release in record.standing if release.number not in (*done, *repeated)), None)
    first = step if newest is None else _for_newest(step, newest, replay, certain)
    stages, key = [Stage(first, undone[:1], target.to)], _key(first, newest)
    for release in undone[1:]:
        older, last = _as_it_ran(step, release, replay), stages.pop()
        rotated = any(map(release.has_same_input, last.undone)) and _key(older, None) == _key(last.step, None)
        if _key(older, release) == key or rotated or release.version is None:
            stages.append(last._replace(undone=[*last.undone, release]))
        else:
            stages.append(last._replace(to=RestorePoint(version=release.version, release=release.number)))
            stages.append(Stage(older, [release], target.to))
            key = _key(older, release)
    for stage in stages:  # a missing value must stop us now, not after the other steps have gone back
        step.spec.sources.require_known(repr(_key(stage.step, None)))
    if restored is None:
        return stages
    if step.target.names_rollback_goal:
        cannot_redo = was_undone and _key(_as_it_ran(step, restored, replay), restored) != key
    else:  # with nothing newer to undo, the command would undo the very release that is asked for
        cannot_redo = damaged or not undone
    if cannot_redo:
        _refuse_undone(step, restored, was_undone)
    return stages


def _refuse_undone(step: Step, release: Release, wholly: bool) -> None:
    state = "has been undone" if wholly else "may be partly undone"
    message = (
        f"what `{step.name}` did in release {release.number} {state}, and its rollback command may not"
        f" redo it. To go there, `deployer run` that release's files and variables"
    )
    enforce(step, [Finding("already-undone", message)])


def _done_by_last_try(step: Step) -> Sequence[int]:
    """A command that names its goal is safe to repeat, and gets another try if the step did not come back."""
    last = step.record.last
    if last and last.status is Status.NEEDS_ATTENTION and step.target.names_rollback_goal:
        return []
    return step.record.undone_so_far


def _is_back(record: Record, target: RollbackTarget, done: Sequence[int]) -> bool:
    if target.to is None or {release.number for release in target.undone} != set(done):
        return False
    point = record.last.previous if record.last else None
    version = point.version if done and point else record.left_live
    return version is not None and version.id == target.to.version.id


def _key(step: Step, release: Release | None) -> object:
    return step.target.rollback_key(release.digest if release else "")


def _for_newest(step: Step, release: Release, replay: Replay, certain: bool) -> Step:
    """The release's variables win, whatever a var file says by now."""
    spec = replay.specs(replay.differing(release)).get(step.name)
    if spec is None or spec.settings == step.spec.settings or step.context.allows("other-variables"):
        return step
    ran = f"release {release.number} ran with {_values(replay, release)}"
    if not certain:
        enforce(step, [Finding("other-variables", f"{ran}. Give those values, or leave the variables out")])
    step.context.say(f"{ran}, and is undone with the same")
    return _as_it_ran(step, release, replay)


def _as_it_ran(step: Step, release: Release, replay: Replay) -> Step:
    if not (variables := replay.differing(release)):
        return step
    if (spec := replay.specs(variables).get(step.name)) is None:
        cause = f"the variables of release {release.number} no longer fit the step `{step.name}`"
        raise Refused("other-steps", f"{cause}. Roll back one release at a time, from the files that it had")
    return replace(step, target=type(step.target)(spec.settings, step.context))


def _values(replay: Replay, release: Release) -> str:
    return ", ".join(f"{name}={value}" for name, value in replay.differing(release).items())
