"""The one stream of events. Everything that deployer says passes through `Reporter.emit`."""

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from deployer.report.masking import Masker
from deployer.report.result import Result

# `event` and `time` always; `step` and `message` on all but the result. docs/output.md lists the rest.
Event = dict[str, Any]
Sink = Callable[[Event], None]

# Scripts match on these, so a secret that happens to be the same word must not change them.
_STABLE_WORDS = frozenset({"event", "reason", "phase", "command", "state", "plan", "step", "name", "target"})


class Reporter:
    def __init__(self, sinks: Sequence[Sink] = ()) -> None:
        self.masker = Masker()
        self.lost_result = False  # an output or a report file could not be written
        self._sinks = list(sinks)
        self._lock = threading.RLock()
        self._finished = False

    def add(self, sink: Sink) -> None:
        self._sinks.append(sink)

    def emit(self, kind: str, step: str | None, message: str, **fields: Any) -> None:
        self._send(kind, self.masked({"step": step, "message": message, **fields}))

    def finish(self, result: Result) -> Result:
        """Emit the result, and nothing after it: an abandoned thread may still be talking."""
        fields = self.masked(result.as_fields())
        with self._lock:
            self._send("result", fields)
            self._finished = True
        return Result.from_fields(fields)

    def _send(self, kind: str, masked: dict[str, Any]) -> None:
        time = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        event = {"event": kind, "time": time, **masked}
        with self._lock:
            if not self._finished:
                for sink in self._sinks:
                    try:
                        sink(event)
                    except Exception as error:  # a broken report must not change the outcome
                        self.lost_result |= kind == "result"
                        _complain(error)

    def masked(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {
            key: [self.masked(step) for step in value]
            if key == "steps"
            else (value if key in _STABLE_WORDS else self.masker.value(value))
            for key, value in fields.items()
        }


def _complain(error: Exception) -> None:
    """Only an `OSError`'s own words are sure to hold no secret."""
    if isinstance(error, OSError):
        text = f"could not write {error.filename or 'the output'}: {error.strerror}"
    else:
        text = f"could not report an event: {type(error).__name__}"
    with suppress(OSError, ValueError):
        if sys.stderr:
            print(f"deployer: {text}", file=sys.stderr)
