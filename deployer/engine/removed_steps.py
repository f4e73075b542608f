"""What a plan once deployed and no longer names: a removed step, or an old job ID. It keeps running."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from deployer.contracts.store import FolderStore, state_directory
from deployer.engine.load import Loaded, in_context
from deployer.engine.locate import located, records_beside
from deployer.engine.request import Named, Request
from deployer.engine.session import Session
from deployer.engine.step import Step, build_step
from deployer.engine.variables import Replay
from deployer.errors import DeployerError
from deployer.plan.named import plan_for_name
from deployer.report.events import Reporter
from deployer.state.record import Record, decode
from deployer.state.release import StepAddress

A = TypeVar("A", bound=StepAddress)
_MOST_CARRIERS = 25
_MOST_NAMED = 10


@dataclass(frozen=True)
class RemovedStep:
    address: StepAddress
    record: Record = field(default_factory=Record)
    reachable: bool = False  # by its name, with this machine's settings
    local_state: bool = False
    other_variables: bool = False  # the plan still deploys it, with the variables of another environment

    def command_line(self, command: str, *extra: str) -> str | None:
        flags = ["--local-state"] if self.local_state else []
        return command_by_name(self.address, command, *flags, *extra) if self.reachable else None


def command_by_name(address: StepAddress, command: str, *extra: str) -> str | None:
    if address.name is None:
        return None
    request = Request(Named(address.target, address.name, address.namespace), context=address.context)
    return request.command_line(command, *extra)


def pair(known: Sequence[A], steps: Sequence[Step]) -> tuple[dict[str, A], list[A]]:
    """Which of the known addresses each step has now, and those that no step has."""
    paired: dict[str, A] = {}
    by_name, rest = {step.name: step for step in steps}, []
    for address in known:
        step = by_name.get(address.step)
        if step and (not step.location.key or address.is_same_target(step.address)):
            paired[step.name] = address
        else:
            rest.append(address)
    unpaired = []
    for address in rest:
        renamed = next((s for s in steps if s.name not in paired and address.is_same_target(s.address)), None)
        if renamed:
            paired[renamed.name] = address
        else:
            unpaired.append(address)
    return paired, unpaired


def carriers(loaded: Loaded) -> set[str]:
    """The steps whose records list every step. In a fleet, a list in each would grow with the square of its size."""
    steps = loaded.all_steps
    stored = [step for step in steps if step.location.store] or steps
    return {step.name for step in (steps if len(steps) <= _MOST_CARRIERS else (stored[0], stored[-1]))}


def find_removed(session: Session, loaded: Loaded) -> list[RemovedStep]:
    if not session.request.has_plan:
        return []
    steps = loaded.all_steps
    lists = [step.record for step in steps if step.record.plan_steps]
    known = (
        max(lists, key=lambda record: record.history[-1].number if record.history else 0).plan_steps if lists else []
    )
    _, gone = pair(known, steps)
    found = [_looked_up(session, loaded, address) for address in gone if not address.one_off]
    if not known:  # then only the platform can tell, as when a plan's one job gets another ID
        found += _discovered(session, loaded)
    replay, by_name = Replay(session, loaded), {step.name: step for step in steps if step.location.key}

    def explained(removed: RemovedStep) -> RemovedStep:
        newest, step = next(iter(removed.record.standing), None), by_name.get(removed.address.step)
        other = bool(newest and step and replay.had_another_target(newest, step))
        return replace(removed, local_state=_is_local(loaded), other_variables=other)

    return [explained(removed) for removed in found if removed]


def announce(session: Session, removed: Sequence[RemovedStep]) -> list[str]:
    """Warn of each, with the commands that remove or forget it."""
    lines = []
    if others := [step.address.label for step in removed if step.other_variables]:
        named = ", ".join(others[:_MOST_NAMED])
        session.steps[0].context.say(f"this plan has also deployed {named}, with other variables")
    removed = [step for step in removed if not step.other_variables]
    for step in removed[:_MOST_NAMED]:
        address, destroy = step.address, step.command_line("destroy")
        forget = replace(session.request, steps=()).command_line("forget", "--name", address.name or address.step)
        remove = f"To remove it: {destroy}\n" if destroy else ""
        lines.append(
            f"{address.label} is no longer in the plan, and is left as it is (it was the step `{address.step}`)\n"
            f"{remove}To keep it, and hear no more of it: {forget}"
        )
    if more := removed[_MOST_NAMED:]:
        lines.append(f"no longer in the plan either: {shlex.join(s.address.name or s.address.step for s in more)}")
    for line in lines:
        session.steps[0].context.warn(line)
    return lines


def remember_steps(loaded: Loaded, removed: Sequence[RemovedStep]) -> None:
    """Put the plan's steps in its records, to be stored with their next write."""
    carrying = carriers(loaded)
    earlier = {address.step: address for step in loaded.steps for address in step.record.plan_steps}
    listed = [address_of(step) if step.location.key else earlier.get(step.name) for step in loaded.all_steps]
    addresses = [*filter(None, listed), *(step.address for step in removed)]
    for step in loaded.steps:
        step.record.plan_steps = addresses if step.name in carrying else []


def leave_forwarding(session: Session, loaded: Loaded, removed: Sequence[RemovedStep]) -> None:
    """Tell an old job's record what has replaced it, in case the plan goes back to that job's ID."""
    for old in removed:
        step = next((step for step in loaded.steps if step.name == old.address.step and step.journal.entry), None)
        if step is None or old.other_variables or not old.reachable:
            continue
        knows = any(map(step.address.is_same_target, old.record.plan_steps))
        if not knows and (theirs := _by_name(session, loaded, old.address)):
            with step.context.tolerating(f"note in the record of {old.address.label} what has replaced it"):
                try:
                    theirs.lock.acquire(session.command, session.clock.monotonic(), step.context.say)
                    theirs.journal.read()
                    with theirs.journal.changing() as record:
                        record.plan_steps = [*(record.plan_steps or [old.address]), address_of(step)]
                finally:
                    theirs.lock.release()


def address_of(step: Step) -> StepAddress:
    known = bool(step.rendered.digest or step.record.releases)
    return step.address.model_copy(update={"one_off": known and not step.target.can_undo})


def _looked_up(session: Session, loaded: Loaded, address: StepAddress) -> RemovedStep | None:
    """None once it has been destroyed, or taken over."""
    step = _by_name(session, loaded, address)
    if step is None or step.address.key != address.key:
        return RemovedStep(address)
    in_plan = any(other.location.key == step.location.key for other in loaded.all_steps)
    if in_plan or step.record.plan != loaded.plan.name or not step.record.standing:
        return None
    if _moved_to_another_plan_file(loaded, step.record):
        return None
    return RemovedStep(address, step.record, reachable=True)


def _moved_to_another_plan_file(loaded: Loaded, record: Record) -> bool:
    """Several files may share a plan's name. A place where this very plan once was does not count."""
    past = [release.checkout for step in loaded.all_steps for release in step.record.history]
    ours, theirs = [checkout for checkout in (loaded.checkout, *past) if checkout], record.checkout
    return bool(theirs and ours and all(map(theirs.is_other_plan_file, ours)))


def _shares_a_past(loaded: Loaded, record: Record) -> bool:
    """For format 1, which knew no plan files. With a record for each step, only a common release shows one plan."""
    steps = [step for step in loaded.all_steps if step.target.observable]
    ours = {release.plan_digest for step in steps for release in step.record.releases if release.kind == "run"}
    return any(not step.record.releases for step in steps) or any(r.plan_digest in ours for r in record.releases)


def _is_local(loaded: Loaded) -> bool:
    return loaded.steps[0].context.policy.local_state


def _local_records(beside: Step) -> Iterator[tuple[str, str | None, Record]]:
    """As `records_beside`, for a plan that keeps its records in the state directory."""
    for file in sorted(state_directory().glob("*/record")):
        with suppress(DeployerError):
            stored = FolderStore(file.parent).read("record")
            if stored and (record := decode(stored.text, "")).plan == beside.context.plan:
                listed = [address for release in record.releases[-1:] for address in release.steps]
                for address in (address for address in listed if address.step == record.step and address.name):
                    if (address.target, address.namespace) == (beside.spec.kind, beside.location.namespace):
                        yield str(address.name), address.namespace, record


def _discovered(session: Session, loaded: Loaded) -> list[RemovedStep]:
    places = {(s.spec.kind, s.location.namespace, s.address.context): s for s in loaded.steps if s.location.name}
    found = []
    for beside in places.values():
        for name, namespace, record in (_local_records if _is_local(loaded) else records_beside)(beside):
            update = {"name": name, "namespace": namespace, "step": record.step or name, "key": "", "stored_as": None}
            address = beside.address.model_copy(update={**update, "label": f"{beside.spec.kind} {name}"})
            newest = next(iter(record.standing), None)
            theirs = (newest and newest.checkout) or record.checkout
            if newest is None or any(address.is_same_target(step.address) for step in loaded.all_steps):
                continue
            if theirs and loaded.checkout and theirs.is_other_plan_file(loaded.checkout):
                continue
            if theirs is None and not _shares_a_past(loaded, record):
                continue
            step = _by_name(session, loaded, address)
            if step and step.record == record:
                address = address_of(step).model_copy(update={"step": address.step})
            elif _is_local(loaded):  # it is on another server
                continue
            found.append(RemovedStep(address, record, reachable=bool(address.key)))
    return [step for step in found if not step.address.one_off]


def _by_name(session: Session, loaded: Loaded, address: StepAddress) -> Step | None:
    if address.name:
        with suppress(DeployerError):
            plan = in_context(plan_for_name(address.target, address.name, address.namespace), address.context)
            request = Request(Named(address.target, address.name), local_state=_is_local(loaded))
            step = build_step(plan, plan.steps[0], request, session.clock, Reporter())
            step.context.retry.patience = 0
            step = located(step)
            step.journal.read()
            return step
    return None
