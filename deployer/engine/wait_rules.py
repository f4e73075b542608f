"""The rules of a wait that need time: stability, forgiven crashes, blocked states and deadlines."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from deployer.clock import describe
from deployer.contracts.context import Wait
from deployer.contracts.values import Instance, InstanceState, Observation, State
from deployer.errors import Failed, NeedsAttention, Unfinished

DEFAULT_TIMEOUT = 600.0
DEFAULT_STABLE_FOR = 10.0
_LONGEST_SHORT_LIFE = 120.0
READY = (State.HEALTHY, State.CANARIES_READY)
DOWN = (InstanceState.SICK, InstanceState.STOPPED)
WELL = (InstanceState.HEALTHY, InstanceState.DONE)


def first_set(*values: float | None) -> float:
    return next(value for value in values if value is not None)


def suspects(observation: Observation) -> list[str]:
    unwell = [i for i in observation.instances if i.current and i.state not in WELL]
    return [i.id for i in sorted(unwell, key=lambda i: (i.state is not InstanceState.SICK, -i.crashes))]


@dataclass
class Stability:
    """Since when each instance has been healthy without a crash."""

    _since: dict[tuple[str, int], float] = field(default_factory=dict)
    _lasted: dict[str, tuple[int, float]] = field(default_factory=dict)  # its crashes then, and for how long

    def left(self, observation: Observation, now: float, wanted: float) -> float:
        """The seconds until every healthy instance has been so for long enough."""
        since = {}
        for instance in observation.instances:
            if instance.current and instance.state is InstanceState.HEALTHY:
                key = (instance.id, instance.crashes)
                since[key] = min(self._since.get(key, now), now - (instance.healthy_for or 0))
        for (name, crashes), start in self._since.items():
            if (name, crashes) not in since and now - start <= _LONGEST_SHORT_LIFE:
                self._lasted[name] = (crashes, now - start)
        self._since = since
        return max((max(wanted, self._proof(*key)) - (now - start) for key, start in since.items()), default=0)

    def _proof(self, name: str, crashes: int) -> float:
        """One that crashed after it was healthy must clearly outlive that, or a slow crash loop would pass."""
        crashes_then, seconds = self._lasted.get(name, (crashes, 0))
        return seconds * 1.5 + 1 if crashes > crashes_then else 0


@dataclass
class WaitTracker:
    """One wait. `judge` returns the seconds until a rule could next apply, or None when it is over."""

    wait: Wait
    stability: Stability
    earlier_crashes: Mapping[str, int]
    deadline: float | None
    progressed: float
    _seen: set[Hashable] = field(default_factory=set)
    _blocked_since: float | None = None

    def timeout(self, observation: Observation | None) -> float:
        return first_set(self.wait.timeout, observation.timeout if observation else None, DEFAULT_TIMEOUT)

    def excuse(self, seconds: float) -> None:
        """Time in which the platform could not be seen counts against nothing."""
        self.progressed += seconds
        if self._blocked_since is not None:
            self._blocked_since += seconds

    def judge(self, observation: Observation, now: float) -> float | None:
        try:
            return self._judge(observation, now)
        except Failed as failure:
            if observation.blameless:
                raise Unfinished(observation.reason or failure.reason, failure.cause) from failure
            raise

    def _judge(self, observation: Observation, now: float) -> float | None:
        if observation.state is State.SUPERSEDED:
            raise NeedsAttention(observation.reason or "superseded", observation.summary)
        if observation.state is State.FAILED:
            raise Failed(observation.reason or "failed", observation.summary, suspects=suspects(observation))
        if crashed := [i for i in observation.instances if self._crashed_too_often(i)]:
            times = "once" if crashed[0].crashes == 1 else f"{crashed[0].crashes} times"
            cause = ": ".join(filter(None, (f"{crashed[0].label} crashed {times}", crashed[0].detail)))
            raise Failed("crashed", cause, suspects=[i.id for i in crashed])
        if observation.progress not in self._seen:
            self._seen.add(observation.progress)
            self.progressed, self._blocked_since = now, None
        stable_for = first_set(self.wait.stable_for, observation.stable_for, DEFAULT_STABLE_FOR)
        left = self.stability.left(observation, now, stable_for)
        if observation.state in READY:
            self._blocked_since = None
            if left <= 0:
                return None
        else:
            left = min(self._blocked_left(observation, now), self._timeout_left(observation, now))
        if self.deadline is not None and now >= self.deadline:
            cause = f"not done within wait.deadline ({describe(self.wait.deadline or 0)}): {observation.summary}"
            raise Failed("deadline", cause, suspects=suspects(observation))
        return left if self.deadline is None else min(left, self.deadline - now)

    def _crashed_too_often(self, instance: Instance) -> bool:
        new_crashes = instance.crashes - self.earlier_crashes.get(instance.id, 0)
        return instance.current and instance.state is not InstanceState.DONE and new_crashes > self.wait.restarts

    def _blocked_left(self, observation: Observation, now: float) -> float:
        if observation.state is not State.BLOCKED:
            self._blocked_since = None
            return float("inf")
        self._blocked_since = first_set(self._blocked_since, now)
        bearable = max(self.wait.blocked_for, observation.blocked_for or 0)
        if (left := self._blocked_since + bearable - now) > 0:
            return left
        advice = observation.advice or "If that clears by itself, raise wait.blocked_for"
        cause = f"{observation.summary}\nBlocked for {describe(bearable)}. {advice}"
        raise Failed(observation.reason or "blocked", cause, suspects=suspects(observation))

    def _timeout_left(self, observation: Observation, now: float) -> float:
        timeout = self.timeout(observation)
        if observation.state is State.BLOCKED and self.wait.timeout is None:
            return float("inf")  # a long blocked_for is not cut short by a default
        if (left := self.progressed + timeout - now) > 0:
            return left
        cause = f"no progress for {describe(timeout)} (wait.timeout): {observation.summary}"
        raise Failed("timeout", cause, suspects=suspects(observation))
