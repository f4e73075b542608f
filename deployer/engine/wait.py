"""The only wait loop."""

import random
from collections.abc import Callable, Sequence

from deployer.clock import Clock, describe
from deployer.contracts.context import Wait
from deployer.contracts.values import Observation, Signal
from deployer.engine.wait_rules import READY, Stability, WaitTracker
from deployer.engine.wakeups import Wakeups
from deployer.errors import Unfinished, Unreachable
from deployer.report.events import Reporter

_FIRST_POLL = 0.1
_LONGEST_POLL = 2.0
_FIRST_LOOK_DESPITE_SIGNALS = 30.0  # in case one was missed
_LONGEST_TRUST_IN_SIGNALS = 180.0
_SHORTEST_PAUSE = 0.02  # gathers a burst of signals into one look
_REPORTED_INSTANCES = 200


class Waiter:
    """A step's waits. They share its deadline, and the crashes that happened before it began."""

    def __init__(self, step: str, wait: Wait, clock: Clock, reporter: Reporter, checkpoint: Callable[[], None]) -> None:
        self.last: Observation | None = None
        self._step = step
        self._wait = wait
        self._clock = clock
        self._reporter = reporter
        self._checkpoint = checkpoint
        self._wakeups = Wakeups()
        self._earlier_crashes: dict[str, int] = {}
        self._deadline: float | None = None
        self._said: object = None

    def start_budget(self) -> None:
        total = self._wait.deadline
        self._deadline = None if total is None else self._clock.monotonic() + total

    def end_budget(self) -> None:
        self._deadline = None

    def forgive(self, observation: Observation) -> None:
        self._earlier_crashes = {instance.id: instance.crashes for instance in observation.instances}

    def __call__(
        self,
        look: Callable[[], Observation],
        signals: Sequence[Signal] = (),
        *,
        poll: float = _LONGEST_POLL,
        stability: Stability | None = None,
        wait: Wait | None = None,
    ) -> Observation:
        clock, wake = self._clock, self._wakeups.event
        stability = stability or Stability()
        tracker = WaitTracker(wait or self._wait, stability, self._earlier_crashes, self._deadline, clock.monotonic())
        pause, trust = _FIRST_POLL, _FIRST_LOOK_DESPITE_SIGNALS
        with self._wakeups.listening(signals):
            while True:
                wake.clear()
                observation = self._look(look, tracker)
                left = tracker.judge(observation, clock.monotonic())
                changed = self._report(observation, settling=left is not None and observation.state in READY)
                if left is None:
                    return observation
                pause = min(_FIRST_POLL * 2 if changed else pause * 1.5, poll)
                trust = _FIRST_LOOK_DESPITE_SIGNALS if changed else min(trust * 2, _LONGEST_TRUST_IN_SIGNALS)
                longest = trust if signals else pause * random.uniform(0.8, 1)
                clock.sleep(_SHORTEST_PAUSE)
                clock.sleep(min(left, longest) - _SHORTEST_PAUSE, wake)

    def _look(self, look: Callable[[], Observation], tracker: WaitTracker) -> Observation:
        """Losing sight of a deploy says nothing about it, so it ends in neither success nor failure."""
        clock = self._clock
        started = clock.monotonic()
        while True:
            self._checkpoint()
            try:
                self.last = look()
            except Unreachable as error:
                blind = clock.monotonic() - started
                if blind >= tracker.timeout(self.last) or clock.monotonic() >= (self._deadline or float("inf")):
                    raise Unfinished("lost-sight", f"no view of the target for {describe(blind)}: {error}") from error
                self._reporter.emit("warning", self._step, f"cannot see the target, still trying: {error}")
                clock.sleep(1)
                continue
            if (took := clock.monotonic() - started) > _LONGEST_POLL:
                tracker.excuse(took)
            return self.last

    def _report(self, observation: Observation, settling: bool) -> bool:
        message = observation.summary + ("; watching that it lasts" if settling else "")
        instances = [
            {key: getattr(i, key) for key in ("id", "label", "state", "current", "canary", "crashes", "detail")}
            for i in observation.instances[:_REPORTED_INSTANCES]
        ]
        fields = {"state": observation.state, "instances": instances, "canary_traffic": observation.canary_traffic}
        if self._said == (message, fields):
            return False
        self._said = (message, fields)
        self._reporter.emit("progress", self._step, message, **fields)
        return True
