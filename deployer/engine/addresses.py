"""The list of a plan's steps that its records carry, and pairing it with today's steps."""

from collections.abc import Sequence
from typing import TypeVar

from deployer.engine.load import Loaded
from deployer.engine.step import Step
from deployer.state.release import StepAddress

A = TypeVar("A", bound=StepAddress)
_MOST_WITH_FULL_LIST = 25


def address_of(step: Step) -> StepAddress:
    known = bool(step.rendered.digest or step.record.releases)
    return step.address.model_copy(update={"one_off": known and not step.target.can_undo})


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


def with_full_list(loaded: Loaded) -> set[str]:
    """The steps whose records list every step. In a fleet, a list in each would grow with the square of its size."""
    steps = loaded.all_steps
    stored = [step for step in steps if step.location.store] or steps
    return {step.name for step in (steps if len(steps) <= _MOST_WITH_FULL_LIST else (stored[0], stored[-1]))}


def remember_steps(loaded: Loaded, removed: Sequence[StepAddress]) -> None:
    """Put the plan's steps, and those that have left it, in its records. They are stored with the next write."""
    listing = with_full_list(loaded)
    earlier = {address.step: address for step in loaded.steps for address in step.record.plan_steps}
    listed = [address_of(step) if step.location.key else earlier.get(step.name) for step in loaded.all_steps]
    addresses = [*filter(None, listed), *removed]
    for step in loaded.steps:
        step.record.plan_steps = addresses if step.name in listing else []
