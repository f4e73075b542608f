"""A word after every 30 quiet seconds, so that neither a reader nor a CI runner thinks it hung."""

from deployer.clock import Clock, describe
from deployer.report.events import Event, Reporter
from deployer.report.streams import EventLines

QUIET_SECONDS = 30.0


class Reminder:
    def __init__(self, reporter: Reporter, clock: Clock) -> None:
        self._reporter = reporter
        self._clock = clock
        self._lines_of = EventLines()
        self._last: Event | None = None
        self._last_at = self._spoke_at = clock.monotonic()
        reporter.add(self._hear)

    def tick(self) -> None:
        now = self._clock.monotonic()
        if self._last and now - self._spoke_at >= QUIET_SECONDS:
            self._spoke_at = now
            about = self._last["message"].partition("\n")[0]
            message = f"still waiting after {describe(now - self._last_at)}: {about}"
            self._reporter.emit("waiting", self._last["step"], message)

    def _hear(self, event: Event) -> None:
        if event["event"] == "question":  # the wait is for a person now
            self._last = None
        elif event["event"] != "waiting" and self._lines_of(event):
            self._last = event
            self._last_at = self._spoke_at = self._clock.monotonic()
