"""Time, and the request to stop, as one object that tests can replace."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from deployer.errors import Interrupted

_HALT_CHECK_SECONDS = 0.1


class Clock:
    def __init__(self) -> None:
        self.halted_by: int | None = None
        self._thread = threading.local()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float, wake: threading.Event | None = None) -> None:
        """Pause until the time is up or `wake` is set. Raises `Interrupted` once halted."""
        wake = wake or threading.Event()
        end = self.monotonic() + seconds
        self.check()
        while (left := end - self.monotonic()) > 0 and not wake.wait(min(left, _HALT_CHECK_SECONDS)):
            self.check()

    def halt(self, signal_number: int) -> None:
        self.halted_by = self.halted_by or signal_number

    def check(self) -> None:
        if self.halted_by and not getattr(self._thread, "shielded", False):
            raise Interrupted

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """Let this thread clean up after a halt."""
        before = getattr(self._thread, "shielded", False)
        self._thread.shielded = True
        try:
            yield
        finally:
            self._thread.shielded = before


def describe(seconds: float) -> str:
    if 0 < seconds < 1:
        return f"{seconds:.2g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [f"{amount}{unit}" for amount, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if amount]
    return "".join(parts) or "0s"
