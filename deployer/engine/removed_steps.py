"""What a plan once deployed and no longer names: a removed step, or an old job ID. It keeps running."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from deployer.engine.load import Loaded, in_context
from deployer.engine.locate import located, records_beside
from deployer.engine.request import Named, Request
from deployer.engine.session import Session
from deployer.engine.step import Step, build_step
from deployer.errors import DeployerError
from deployer.plan.named import plan_for_name
from deployer.report.events import Reporter
from deployer.state.record import Record
from deployer.state.release import StepAddress

A = TypeVar("A", bound=StepAddress)
_MOST_CARRIERS = 25
_MOST_NAMED = 10


@dataclass(frozen=True)
class RemovedStep:
    address: StepAddress
    record: Record = field(default_factory=Record)
    reachable: bool = False  # by its name, with this machine's settings

    def command_line(self, command: str, *extra: str) -> str | None:
        return command_by_name(self.address, command, *extra) if self.reachable else None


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
    return [removed for removed in found if removed]


def announce(session: Session, removed: Sequence[RemovedStep]) -> list[str]:
    """Warn of each, with the commands that remove or forget it."""
    lines = []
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


def address_of(step: Step) -> StepAddress:
    known = bool(step.rendered.digest or step.record.releases)
    return step.address.model_copy(update={"one_off": known and not step.target.can_undo})


def _looked_up(session: Session, loaded: Loaded, address: StepAddress) -> RemovedStep | None:
    """None once it has been destroyed, or taken over."""
    step = _by_name(session, address)
    if step is None or step.address.key != address.key:
        return RemovedStep(address)
    in_plan = any(other.location.key == step.location.key for other in loaded.all_steps)
    if in_plan or step.record.plan != loaded.plan.name or not step.record.standing:
        return None
    return RemovedStep(address, step.record, reachable=True)


def _discovered(session: Session, loaded: Loaded) -> list[RemovedStep]:
    places = {(s.spec.kind, s.location.namespace, s.address.context): s for s in loaded.steps if s.location.name}
    found = []
    for beside in places.values():
        for name, namespace, record in records_beside(beside):
            update = {"name": name, "namespace": namespace, "step": record.step or name, "key": "", "stored_as": None}
            address = beside.address.model_copy(update={**update, "label": f"{beside.spec.kind} {name}"})
            newest = next(iter(record.standing), None)
            theirs = (newest and newest.checkout) or record.checkout
            if newest is None or any(address.is_same_target(step.address) for step in loaded.all_steps):
                continue
            if theirs and loaded.checkout and theirs.is_other_plan_file(loaded.checkout):
                continue
            step = _by_name(session, address)
            if step and step.record == record:
                address = address_of(step).model_copy(update={"step": address.step})
            found.append(RemovedStep(address, record, reachable=bool(address.key)))
    return [step for step in found if not step.address.one_off]


def _by_name(session: Session, address: StepAddress) -> Step | None:
    if address.name:
        with suppress(DeployerError):
            plan = in_context(plan_for_name(address.target, address.name, address.namespace), address.context)
            request = Request(Named(address.target, address.name), local_state=session.request.local_state)
            step = build_step(plan, plan.steps[0], request, session.clock, Reporter())
            step.context.retry.patience = 0
            step = located(step)
            step.journal.read()
            return step
    return None
