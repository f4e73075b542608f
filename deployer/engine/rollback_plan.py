"""Working out what `rollback` would do to each step, and refusing what is not safe. Writes nothing."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from deployer.contracts.values import Finding, Version
from deployer.engine.addresses import pair
from deployer.engine.drift import changes_since
from deployer.engine.guards import enforce, retired_secret
from deployer.engine.live import look, version_of
from deployer.engine.load import Loaded
from deployer.engine.not_undone import not_undone
from deployer.engine.removed_steps import RemovedStep
from deployer.engine.replay import Difference, Replay
from deployer.engine.rollback_commands import Stage, stages_of
from deployer.engine.same_version import held_back
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import Refused
from deployer.state.release import Release, StepAddress
from deployer.state.rollback_targets import RollbackTarget, accounted_for, back_to, good_release, undo_newest
from deployer.state.transitions import UNSETTLED, Status


@dataclass(frozen=True)
class RollbackPlan:
    to: int | None
    targets: Mapping[str, RollbackTarget]
    live: Mapping[str, Version | None]
    steps: Sequence[Step]  # that are not where they should be
    moving: Sequence[Step]  # those of them that can go back
    commands: Mapping[str, Sequence[Stage]] = field(default_factory=dict)
    mends: bool = False  # it takes back only what was changed outside deployer

    def stages(self, step: Step) -> Sequence[Stage]:
        """A platform goes back in one."""
        target = self.targets[step.name]
        return self.commands.get(step.name, [Stage(step, target.undone, target.to)])


def plan_rollback(session: Session, loaded: Loaded, removed: Sequence[RemovedStep], to: int | None) -> RollbackPlan:
    lasts = [last for step in loaded.steps if (last := step.record.last)]
    to = to or next((last.to for last in lasts if last.kind == "rollback" and last.status is Status.ROLLING_BACK), None)
    # With `--step`, the other steps are left as they are on purpose.
    removed = [step for step in removed if step.is_obsolete and not session.request.steps]
    targets = _killed_after_last_write(loaded.steps, to) or (
        _to_release(session, loaded, removed, to) if to else _newest(loaded, removed)
    )
    concerned = [step for step in loaded.steps if step.name in targets]
    live = session.each(lambda step: _preflight(session, step, targets[step.name]), concerned)
    steps = [step for step in concerned if not _is_there(step, targets[step.name], live[step.name])]
    edited = session.each(lambda step: _edits(step, targets[step.name]), [s for s in concerned if s not in steps])
    if mends := bool(to and not steps and any(edited.values())):  # it is the live release, so the edits are meant
        steps = [step for step in concerned if edited.pop(step.name)]
        targets |= {step.name: targets[step.name]._replace(by_the_record=True) for step in steps}
        live |= session.each(lambda step: _preflight(session, step, targets[step.name]), steps)
    for step in concerned:
        session.amend(step, not_undone=edited.get(step.name, []))
    moving = [step for step in steps if _can_move(step, targets[step.name])]
    _keep_what_is_needed(steps, moving)
    for step, lines in not_undone(session.request, loaded, removed, targets, steps, moving, to).items():
        session.amend(step, not_undone=list(dict.fromkeys(lines)))
    if not (session.request.has_plan or loaded.steps[0].journal.exists):
        cause = f"there is no record of {loaded.steps[0].location.label}. Is it in another namespace or context?"
        context = ["--context", session.request.context] if session.request.context else []
        listing = shlex.join(["deployer", "list", "--target", loaded.steps[0].spec.kind, *context])
        raise Refused("nothing-to-roll-back", cause, next=listing)
    if not moving:
        raise Refused("nothing-to-roll-back", _why_not(steps, targets, to))
    return RollbackPlan(to, targets, live, steps, moving, _command_stages(session, loaded, moving, targets, to), mends)


def _edits(step: Step, target: RollbackTarget) -> list[str]:
    """What was changed by hand in a step that has the right version already."""
    lasting = step.target.observable and step.target.can_undo and not step.target.runs_to_completion
    return changes_since(step, target.to.version) if target.to and lasting else []


def _command_stages(
    session: Session, loaded: Loaded, moving: Sequence[Step], targets: Mapping[str, RollbackTarget], to: int | None
) -> dict[str, list[Stage]]:
    # With no platform, nothing else tells that the caller means this release and not another environment's.
    shared = loaded.plan.options.state != "local" and any(step.location.store for step in loaded.all_steps)
    replay, certain = Replay(session, loaded), shared or session.request.polled

    def stages(step: Step) -> list[Stage]:
        repeated = held_back(step, targets[step.name], replay, to)
        session.amend(step, not_undone=[*session.concluded(step).not_undone, *repeated.values()])
        return stages_of(step, targets[step.name], replay, repeated, certain=certain)

    return session.each(stages, [step for step in moving if not step.target.observable])


def _keep_what_is_needed(steps: Sequence[Step], moving: Sequence[Step]) -> None:
    """A first release cannot be taken back, so the migration that it came with must stay as well."""
    if any(step.target.observable for step in moving):
        return
    for step in steps:
        needed = [other.name for other in moving if other.name in step.spec.needs]
        if needed and step.target.observable and step.target.can_undo and step.target.live():
            cause = f"{step.location.label} has no earlier version, and still needs what `{needed[0]}` did"
            raise Refused("nothing-to-roll-back", f"{cause}. To undo that all the same, add --step {needed[0]}")


def _killed_after_last_write(steps: Sequence[Step], to: int | None) -> dict[str, RollbackTarget]:
    """A rollback that was killed after its last write is confirmed, not taken for a wish to go further back."""
    targets = {}
    for step in steps:
        last = step.record.last
        if last and last.status in UNSETTLED:
            return {}
        if last and last.kind == "rollback" and last.to == to and last.attempt == step.lock.predecessor:
            targets[step.name] = RollbackTarget([], last.previous)
    return targets


def _newest(loaded: Loaded, removed: Sequence[RemovedStep]) -> dict[str, RollbackTarget]:
    one_off = {step.name for step in loaded.steps if not step.target.can_undo}
    targets = undo_newest({step.name: step.record for step in loaded.steps}, one_off)
    number = min((target.undone[0].number for target in targets.values()), default=0)
    for step in removed:
        top = next(iter(step.record.standing), None)
        if top and top.number >= number > 0 and step.difference is Difference.VERSION:
            cause = f"release {top.number} deployed {step.address.label}, another version than these variables name"
            raise Refused("other-steps", f"{cause}. Name the release to go back to with --to N")
        if top and top.number > number and top.previous:
            cause = f"release {top.number} changed {step.address.label}, which is no longer in the plan"
            raise Refused("other-steps", f"{cause}. Roll that back by its name", next=step.command_line("rollback"))
    return targets


def _to_release(session: Session, loaded: Loaded, removed: Sequence[RemovedStep], to: int) -> dict[str, RollbackTarget]:
    """Release `to` as it ran, or a refusal. Steps are paired by their targets, never by name or position."""
    release = good_release([*(step.record for step in loaded.all_steps), *(step.record for step in removed)], to)
    paired, gone = pair(release.steps, loaded.all_steps)
    whole = session.request.has_plan and not session.request.steps
    if whole and (obstacles := _obstacles(loaded, removed, release, gone)):
        advice = "To roll back only some steps, name them with --step"
        raise Refused("other-steps", "\n".join([f"release {to} cannot be restored as it ran:", *obstacles, advice]))
    targets = {}
    for step in loaded.steps:
        version_id = paired[step.name].version_id if step.name in paired and step.target.can_undo else None
        if (target := back_to(to, step.record, version_id)) is None:
            raise Refused("unknown-release", f"the history of `{step.name}` no longer reaches back to release {to}")
        if target.undone or target.to:
            targets[step.name] = target
    return targets


def _obstacles(
    loaded: Loaded, removed: Sequence[RemovedStep], release: Release, gone: Sequence[StepAddress]
) -> list[str]:
    number, names = release.number, {step.name: step for step in loaded.steps}
    obstacles = []
    for address in (address for address in gone if not address.one_off):
        if address.step in names:
            obstacles.append(
                f"its step `{address.step}` was {address.label}, and is now {names[address.step].location.label}"
            )
    for step in removed:
        if any(r.number > number for r in step.record.standing) and any(
            r.number <= number for r in step.record.releases
        ):
            obstacles.append(f"{step.address.label} has changed since, and is no longer in the plan")
    if release.has_unlisted_steps:
        records = [*(step.record for step in loaded.steps), *(step.record for step in removed)]
        on_platforms = [step for step in loaded.steps if step.target.observable]
        newer = [step.name for step in on_platforms if all(r.number > number for r in step.record.releases)]
        changed_in_plan = sum(step.record.release(number) is not None for step in loaded.steps)
        parts = min(entry.parts for record in records if (entry := record.release(number)))
        if newer and changed_in_plan < parts:
            obstacles.append(f"it changed a step that the plan no longer has, and `{newer[0]}` has no record of it")
    return obstacles


def _preflight(session: Session, step: Step, target: RollbackTarget) -> Version | None:
    if not _can_move(step, target):
        return None
    record = step.record
    if session.locked:
        step.target.settle()
    found = look(step)
    live = version_of(found)
    session.amend(step, live=live, earlier_faults=found.faults() if found else [])
    if _is_there(step, target, live):
        return live
    if live and is_deployed_over(step, target, live):
        message = f"{live.label} was deployed outside this plan"
        if target.undone and target.undone[0].status is Status.DEPLOYED and target.undone[0] is record.good[0]:
            message += f". To undo only that, and keep the last good release, add --to {record.good[0].number}"
        enforce(step, [Finding("newer-change", message)])
    if target.to:
        step.checks_of(target.to.release)  # a missing secret must stop us now, not after the change
        enforce(step, [*step.target.preflight_rollback(target.to.version), *retired_secret(step, target.to.release)])
    return live


def is_deployed_over(step: Step, target: RollbackTarget, live: Version | None) -> bool:
    """Whether going back would undo someone else's change as well."""
    blind = not step.target.notes_before_change and any(release.version is None for release in target.undone)
    if blind or live is None or not step.target.observable:
        return False
    return live.id not in accounted_for(step.record, target)


def _can_move(step: Step, target: RollbackTarget) -> bool:
    unfinished = bool(target.undone) and target.undone[0].status in (*UNSETTLED, Status.HEALTHY)
    return step.target.can_undo and (target.to is not None or unfinished)


def _is_there(step: Step, target: RollbackTarget, live: Version | None) -> bool:
    if target.by_the_record:
        return False
    if not (target.to and step.target.observable and step.target.can_undo):
        return True
    return live is not None and live.id == target.to.version.id


def _why_not(steps: Sequence[Step], targets: Mapping[str, RollbackTarget], to: int | None) -> str:
    for step in steps:
        undone = targets[step.name].undone
        if not step.target.can_undo and undone and undone[0].status is not Status.DEPLOYED:
            cause = f"release {undone[0].number} changed only `{step.name}`, which cannot be undone"
            return f"{cause}. Run it again to finish it, or name an earlier release with --to N"
    return "there is no earlier version that can be put back" if steps or to is None else f"release {to} is live"
