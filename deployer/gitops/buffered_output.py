"""Holding back the output of a poll until it has something new to report."""

from collections.abc import Callable

from deployer.report.events import Event, Reporter
from deployer.report.result import Outcome, Result


class BufferedOutput:
    """A sink that passes everything on once real work starts, and otherwise only if it is told to."""

    def __init__(self, new_reporter: Callable[[], Reporter], *, unbuffered: bool) -> None:
        self._new_reporter = new_reporter
        self._output = new_reporter() if unbuffered else None
        self._kept: list[Event] = []

    @property
    def has_flushed(self) -> bool:
        return self._output is not None

    def __call__(self, event: Event) -> None:
        if event["event"] != "result":
            self._kept.append(event)
            if self.has_flushed or event["event"] == "phase":
                self._flush()

    def finish(self, result: Result) -> None:
        self._flush().finish(result)

    def _flush(self) -> Reporter:
        self._output = self._output or self._new_reporter()
        while self._kept:
            fields = dict(self._kept.pop(0))
            self._output.emit(fields.pop("event"), fields.pop("step"), fields.pop("message"), **fields)
        return self._output


def change_key(result: Result) -> object:
    """Equal for two results that are not worth reporting twice."""
    drift = [(step.name, step.details["drift"]) for step in result.steps if step.details.get("drift")]
    reasons = [(step.reason, step.cause) for step in result.steps if step.reason in ("held", "paused")]
    if result.retryable:  # its cause may count attempts or name a port
        return result.reason
    by_hand = any("made_by_hand" in step.details for step in result.steps)
    waiting = result.outcome is Outcome.AWAITING_PROMOTION
    return result.exit_code, result.cause if result.exit_code else None, drift, reasons, waiting, by_hand
