"""The one retry policy for calls to a platform."""

import random
from collections.abc import Callable, Iterator
from itertools import count
from typing import TypeVar

from deployer.clock import Clock
from deployer.errors import Transient, Unreachable

T = TypeVar("T")

# Until something is changed, giving up costs nothing; afterwards it leaves a deploy unwatched.
PATIENCE_BEFORE_CHANGE = 8.0
PATIENCE_AFTER_CHANGE = 90.0
_FEWEST_ATTEMPTS = 4
_LONGEST_RETRY_AFTER = 60.0


def backoff(first: float, longest: float) -> Iterator[float]:
    """Pauses that double up to `longest`, without end."""
    while True:
        yield min(first, longest)
        first = min(first * 2, longest)


class Retry:
    """Repeats calls that raise `Transient`, and raises `Unreachable` when its patience ends."""

    def __init__(
        self, clock: Clock, before_write: Callable[[], None] = lambda: None, patience: float = PATIENCE_BEFORE_CHANGE
    ) -> None:
        self.patience = patience  # in seconds; with none, a call still gets a few attempts
        self._clock = clock
        self._before_write = before_write

    def read(self, call: Callable[[], T], *, patience: float = 0.0) -> T:
        """`patience` lengthens the usual one, for a call that is slow by nature or that counts its own attempts."""
        end = self._clock.monotonic() + max(self.patience, patience)
        attempts, pauses = count(1), backoff(0.1, 3)
        while True:  # shorter than the same rules in tenacity, whose import would add 10 ms to every run
            try:
                return call()
            except Transient as error:
                if next(attempts) >= _FEWEST_ATTEMPTS and self._clock.monotonic() >= end:
                    raise Unreachable(str(error)) from error
                asked = min(error.retry_after or 0, _LONGEST_RETRY_AFTER)
            self._clock.sleep(max(next(pauses) + random.uniform(0, 0.1), asked))

    def write(self, send: Callable[[], T], landed: Callable[[], T | None] | None = None) -> T:
        """Make a change once, and only while the lock is held.

        After a lost answer `landed` looks the change up, and returns None if it is not there.
        Leave it out only when sending twice is the same as sending once.
        """
        in_doubt = False

        def attempt() -> T:
            nonlocal in_doubt
            if in_doubt and landed and (found := landed()) is not None:
                return found
            self._clock.check()
            self._before_write()
            try:
                return send()
            except Transient:
                in_doubt = True
                raise
            except Exception:
                # The conflict may be with our own first attempt, which arrived late.
                if in_doubt and landed and (found := landed()) is not None:
                    return found
                raise

        return self.read(attempt)
