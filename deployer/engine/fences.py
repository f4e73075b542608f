"""Flags that are written down before they are set, and lifted on every way out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from deployer.contracts.protocols import Recreates
from deployer.contracts.values import Fence
from deployer.engine.step import Step


@contextmanager
def fenced(step: Step, target: Recreates, fences: Sequence[Fence]) -> Iterator[None]:
    if fences:
        with step.journal.changing() as record:
            record.fences += [fence for fence in fences if fence not in record.fences]
    try:
        for fence in fences:
            step.context.say(f"setting the {fence.label}")
            target.set_fence(fence, True)
        yield
    finally:
        lift_fences(step)  # after a signal this is refused, and the closing of the command does it


def lift_abandoned_fences(step: Step) -> None:
    """The flags of a killed run still protect the other instances from the work that it began."""
    if step.record.fences:
        with step.context.tolerating("wait for the interrupted run's work"):
            step.target.settle()
        lift_fences(step)


def lift_fences(step: Step, *, forget: bool = True) -> None:
    """Lift exactly the flags in the record: this run's, or those of one that was killed."""
    if not (fences := step.record.fences) or not isinstance(step.target, Recreates):
        return
    for fence in fences:
        step.target.set_fence(fence, False)
        step.context.say(f"lifted the {fence.label}")
    if forget:
        with step.journal.changing() as record:
            record.fences = []
