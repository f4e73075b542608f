"""Threads that block on a platform's signals while a wait is under way, and wake it."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from deployer.contracts.values import Signal
from deployer.errors import Interrupted
from deployer.parallel import Task

_PAUSE_AFTER_ERROR = 1.0
_LONGEST_PAUSE = 8.0


class Wakeups:
    def __init__(self) -> None:
        self.event = threading.Event()
        self._wanted: list[Signal] = []
        self._running: set[Signal] = set()
        self._lock = threading.Lock()

    @contextmanager
    def listening(self, signals: Sequence[Signal]) -> Iterator[None]:
        """A thread that is still blocked from an earlier wait serves this one too."""
        with self._lock:
            self._wanted += signals
            for signal in set(signals) - self._running:
                self._running.add(signal)
                Task(partial(self._listen, signal))
        try:
            yield
        finally:
            with self._lock:
                for signal in signals:
                    self._wanted.remove(signal)

    def _listen(self, signal: Signal) -> None:
        pause = _PAUSE_AFTER_ERROR
        while self._still_wanted(signal):
            started = time.monotonic()
            try:
                changed, pause = signal(), _PAUSE_AFTER_ERROR
            except Interrupted:
                return
            except Exception:  # a broken signal degrades to polling; the look reports real trouble
                time.sleep(pause)
                changed, pause = True, min(pause * 2, _LONGEST_PAUSE)
            if changed:
                self.event.set()
            else:  # a proxy that answers at once must not make this spin
                time.sleep(max(0.0, _PAUSE_AFTER_ERROR - (time.monotonic() - started)))

    def _still_wanted(self, signal: Signal) -> bool:
        with self._lock:
            if signal not in self._wanted:
                self._running.remove(signal)
            return signal in self._wanted
