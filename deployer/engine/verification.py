"""From an applied version to a verified one: wait, check, promote, and wait again."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from deployer.checks.base import Check
from deployer.clock import describe
from deployer.contracts.protocols import Canaries
from deployer.contracts.values import InstanceState, Observation, State, Version
from deployer.engine.checking import run_checks
from deployer.engine.patience import READY, Stability
from deployer.engine.step import StepRun
from deployer.errors import Failed, Refused, Unfinished, Unreachable

Lens = Callable[[Observation], Observation]
_MOST_PROMOTIONS = 20


def verify(
    step: StepRun,
    version: Version,
    checks: Sequence[Check],
    *,
    hold: bool = False,
    lens: Lens = lambda seen: seen,
) -> bool:
    """True once the version is fully live; False if `hold` stopped it at checked canaries."""
    target, stability = step.target, Stability()

    def look() -> Observation:
        try:
            return lens(target.observe(version))
        except Refused as error:  # such as a token that has expired: that is no verdict on the version
            if isinstance(error, Unreachable) or not step.touched:
                raise
            raise Unfinished("lost-sight", f"cannot look at the target any more: {error.cause}") from error

    def wait() -> Observation:
        return step.waiter(look, target.signals(version), stability=stability)

    promoted: Counter[object] = Counter()
    while True:
        step.is_live(version, verified=False)
        seen = wait()
        unproven = target.prove(version, seen)
        if checks:
            run_checks(step, checks, version, seen)
        if seen.pause and seen.state is State.CANARIES_READY and not (hold and not seen.more_canaries):
            _watch(step, version, seen.pause)
            run_checks(step, checks, version, seen)
        if checks or seen.pause:
            checked, seen = seen, wait()
            if _identity(seen) != _identity(checked):
                continue  # what was checked is not what runs now
        if seen.state is State.HEALTHY or (hold and not seen.more_canaries):
            step.is_live(version, verified=(target.observable or bool(checks)) and not unproven)
            for reason in unproven:
                step.context.warn(f"not verified: {reason}")
            step.result.earlier_faults = list(dict.fromkeys([*step.result.earlier_faults, *seen.old_faults]))
            return seen.state is State.HEALTHY
        assert isinstance(target, Canaries)
        if (tries := promoted[_identity(seen)]) >= _MOST_PROMOTIONS:
            raise Failed("promotion-failed", f"the same canaries still wait after {tries} promotions: {seen.summary}")
        promoted[_identity(seen)] += 1
        step.context.clock.sleep(tries / 4)
        step.phase("promote", "widening the canary" if seen.more_canaries else "promoting the canaries")
        step.touched = True
        version = target.promote(version)


def bake(step: StepRun, version: Version, seconds: float) -> None:
    """Watch a verified version for a while longer, then check it again."""
    step.phase("bake", f"baking for {describe(seconds)} before the next wave")
    _watch(step, version, seconds)
    verify(step, version, step.spec.checks)


def _watch(step: StepRun, version: Version, seconds: float) -> None:
    clock = step.context.clock
    end = clock.monotonic() + seconds
    watching = step.spec.options.wait.model_copy(update={"timeout": seconds + 600, "stable_for": 0.0})

    def look() -> Observation:
        seen = impatient(step.target.observe(version))
        if seen.state in READY and clock.monotonic() < end:
            return replace(seen, state=State.PROGRESSING, summary=f"baking: {seen.summary}")
        return seen

    step.waiter.end_budget()
    step.waiter(look, poll=min(10, seconds / 10), wait=watching)


def impatient(seen: Observation) -> Observation:
    """For a version that nobody is changing: what is sick now will not be cured by waiting long."""
    unwell = [i for i in seen.instances if i.current and i.state in (InstanceState.SICK, InstanceState.STOPPED)]
    if seen.state is State.PROGRESSING and unwell:
        summary = f"{unwell[0].label} is {unwell[0].state}" + f": {unwell[0].detail}" * bool(unwell[0].detail)
        return replace(seen, state=State.BLOCKED, reason="unhealthy", summary=summary)
    return seen


def _identity(seen: Observation) -> object:
    return seen.state, frozenset(instance.id for instance in seen.instances if instance.current)
