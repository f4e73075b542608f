"""From an applied version to a verified one: wait, check, promote, and wait again."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from deployer.checks.base import Check
from deployer.clock import describe
from deployer.contracts.protocols import Canaries
from deployer.contracts.values import Instance, Observation, State, Version
from deployer.engine.check import run_checks
from deployer.engine.conclusion import Conclusion
from deployer.engine.step import Step
from deployer.engine.wait_rules import DOWN, READY, Stability
from deployer.errors import Failed, Refused, Unfinished, Unreachable
from deployer.report.result import Outcome
from deployer.state.transitions import Status

Adjust = Callable[[Observation], Observation]
_MOST_PROMOTIONS = 20
_MOST_REPEATED_CHECKS = 3
_SECONDS_BETWEEN_CHECKS = 30.0  # of canaries that are paused


class Verified(NamedTuple):
    version: Version
    seen: Observation
    proven: bool  # something ran every change
    unproven: Sequence[str] = ()

    @property
    def awaits_promotion(self) -> bool:
        return self.seen.state is State.CANARIES_READY

    @property
    def images(self) -> list[str]:
        return images_of(instance for instance in self.seen.instances if instance.current)

    def concluded(self, outcome: Outcome) -> Conclusion:
        return Conclusion(outcome, live=self.version, verified=self.proven, earlier_faults=self.seen.old_faults)


def images_of(instances: Iterable[Instance]) -> list[str]:
    return sorted({image.strip() for instance in instances for image in instance.image.split(",")} - {""})


def verify(
    step: Step, version: Version, checks: Sequence[Check], *, hold: bool = False, adjust: Adjust = lambda seen: seen
) -> Verified:
    """Returns once the version is fully live, or with `hold` at its last checked canaries. Raises `Failed`."""
    target, stability = step.target, Stability()

    def look() -> Observation:
        try:
            return adjust(target.observe(version))
        except Refused as error:  # such as a token that has expired: that is no verdict on the version
            if isinstance(error, Unreachable) or not step.touched:
                raise
            raise Unfinished("lost-sight", f"cannot look at the target any more: {error.cause}") from error

    def wait() -> Observation:
        return step.waiter(look, target.signals(version), stability=stability)

    def check(seen: Observation) -> None:
        """A failure on instances that were removed meanwhile, as by an autoscaler, says nothing about the version."""
        for repeats_left in reversed(range(_MOST_REPEATED_CHECKS + 1)):
            try:
                return run_checks(step, checks, version, seen)
            except Failed as failure:
                if not (repeats_left and failure.suspects):
                    raise
                if any(instance.id in failure.suspects for instance in look().instances):
                    raise
                crashes = {instance.id: instance.crashes for instance in seen.instances}
                seen = wait()
                if any(instance.crashes > crashes.get(instance.id, 0) for instance in seen.instances):
                    raise  # it was not removed: it crashed, and was replaced

    promoted: Counter[object] = Counter()
    while True:
        seen = wait()
        at_canaries = seen.state is State.CANARIES_READY
        stops = not at_canaries or (hold and not seen.more_canaries)
        # A change that has no canary waits whole, and checks would only reach the old version.
        started = not at_canaries or any(instance.current for instance in seen.instances)
        unproven = target.prove(version, seen) if started else ()
        pause = seen.pause if started and not stops else 0
        if started and (checks or pause):
            check(seen)
            _pause(step, version, check, pause)
            checked, seen = seen, wait()
            if _identity(seen) != _identity(checked):
                continue  # what was checked is not what runs now
        if stops:
            for reason in unproven:
                step.context.warn(f"not verified: {reason}")
            proven = started and (target.observable or bool(checks)) and not unproven
            return Verified(version, seen, proven, unproven)
        assert isinstance(target, Canaries)
        if (tries := promoted[_identity(seen)]) >= _MOST_PROMOTIONS:
            raise Failed("promotion-failed", f"the same canaries still wait after {tries} promotions: {seen.summary}")
        promoted[_identity(seen)] += 1
        step.context.clock.sleep(tries / 4)
        step.phase("promote", "widening the canary" if seen.more_canaries else "promoting the canaries")
        step.touch()
        version = target.promote(version)
        if step.journal.entry and step.journal.entry.status is Status.APPLYING:
            step.journal.note(version)


def bake(step: Step, version: Version, seconds: float) -> Verified:
    """Watch a verified version for a while longer, then check it again."""
    step.phase("bake", f"baking for {describe(seconds)} before the next wave")
    step.waiter.end_budget()
    _watch(step, version, seconds, "baking")
    return verify(step, version, step.spec.checks)


def fail_fast(seen: Observation) -> Observation:
    """For a version that nobody is changing: what is sick now will not be cured by waiting long."""
    unwell = [i for i in seen.instances if i.current and i.state in DOWN]
    if seen.state is State.PROGRESSING and unwell:
        summary = ": ".join(filter(None, (f"{unwell[0].label} is {unwell[0].state}", unwell[0].detail)))
        return replace(seen, state=State.BLOCKED, reason="unhealthy", summary=summary)
    return seen


def _pause(step: Step, version: Version, check: Callable[[Observation], None], seconds: float) -> None:
    """Hold the canaries where they are, while their health is watched and the checks are repeated."""
    if seconds:
        step.phase("pause", f"watching the canaries for {describe(seconds)}")
    end = step.context.clock.monotonic() + seconds
    while (left := end - step.context.clock.monotonic()) > 0:
        check(_watch(step, version, min(left, _SECONDS_BETWEEN_CHECKS), "paused"))


def _watch(step: Step, version: Version, seconds: float, activity: str) -> Observation:
    clock = step.context.clock
    end = clock.monotonic() + seconds
    rules = step.spec.options.wait.model_copy(update={"timeout": seconds + 600, "stable_for": 0.0})

    def look() -> Observation:
        seen = fail_fast(step.target.observe(version))
        if seen.state in READY and clock.monotonic() < end:
            return replace(seen, state=State.PROGRESSING, summary=f"{activity}: {seen.summary}")
        return seen

    return step.waiter(look, poll=max(0.2, min(10, seconds / 10)), wait=rules)


def _identity(seen: Observation) -> object:
    return seen.state, seen.canary_traffic, frozenset(instance.id for instance in seen.instances if instance.current)
