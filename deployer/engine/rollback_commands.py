"""Which `rollback` commands a rollback runs: one for each undone release, with that release's variables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from deployer.contracts.values import Finding
from deployer.engine.guards import enforce
from deployer.engine.replay import Replay
from deployer.engine.step import Step
from deployer.errors import Refused
from deployer.state.release import Release, RestorePoint
from deployer.state.rollback_targets import RollbackTarget
from deployer.state.transitions import Status


class Stage(NamedTuple):
    """One call of a target's `roll_back`."""

    step: Step
    undone: Sequence[Release]
    to: RestorePoint | None


def stages_of(step: Step, target: RollbackTarget, replay: Replay, *, certain: bool) -> list[Stage]:
    """For a step that only its record describes, newest first. Empty if the record says that it is there.

    `certain` says that the record cannot be another environment's than the caller means.
    """
    record, newest = step.record, next(iter(step.record.standing), None)
    if not target.undone and target.to and record.left_live and record.left_live.id == target.to.version.id:
        return []
    first = step if newest is None else _for_newest(step, newest, replay, certain)
    stages, key = [Stage(first, target.undone[:1], target.to)], _key(first, newest)
    for release in target.undone[1:]:
        older, last = _as_it_ran(step, release, replay), stages.pop()
        if _key(older, release) == key or release.version is None:
            stages.append(last._replace(undone=[*last.undone, release]))
        else:
            stages.append(last._replace(to=RestorePoint(version=release.version, release=release.number)))
            stages.append(Stage(older, [release], target.to))
            key = _key(older, release)
    for stage in stages:  # a missing value must stop us now, not after the other steps have gone back
        step.spec.sources.require_known(repr(_key(stage.step, None)))
    restored = record.release(target.to.release) if target.to else None
    if restored and restored.status is Status.REVERTED and _key(_as_it_ran(step, restored, replay), restored) != key:
        message = (
            f"what `{step.name}` did in release {restored.number} has been undone, and its rollback command may not"
            f" redo it. To go there, `deployer run` that release's files and variables"
        )
        enforce(step, [Finding("already-undone", message)])
    return stages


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
