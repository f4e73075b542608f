"""The one retry policy for calls to a platform."""

from collections.abc import Callable
from typing import TypeVar

from deployer.clock import Clock
from deployer.errors import Transient, Unreachable

T = TypeVar("T")

# Until something is changed, giving up costs nothing; afterwards it leaves a deploy unwatched.
PATIENCE_BEFORE_CHANGE = 8.0
PATIENCE_AFTER_CHANGE = 90.0
_FEWEST_ATTEMPTS = 4
_LONGEST_RETRY_AFTER = 60.0


class Retry:
    """Repeats calls that raise `Transient`, and raises `Unreachable` when its patience ends."""

    def __init__(self, clock: Clock, before_write: Callable[[], None] = lambda: None) -> None:
        self.patience = PATIENCE_BEFORE_CHANGE
        self._clock = clock
        self._before_write = before_write

    def read(self, call: Callable[[], T], *, patience: float = 0.0) -> T:
        """`patience` lengthens the usual one, for a call that is slow by nature or that counts its own attempts."""
        end = self._clock.monotonic() + max(self.patience, patience)
        try:
            return call()
        except Transient as error:
            first = error
        return self._repeat(call, first, end)

    def _repeat(self, call: Callable[[], T], first: Transient, end: float) -> T:
        import tenacity  # most runs never retry, and its import and set-up cost more than their calls

        backoff = tenacity.wait_exponential(multiplier=0.1, max=3) + tenacity.wait_random(0, 0.1)

        def pause(state: tenacity.RetryCallState) -> float:
            error = state.outcome.exception() if state.outcome else None
            asked = error.retry_after if isinstance(error, Transient) else None
            return max(backoff(state), min(asked or 0, _LONGEST_RETRY_AFTER))

        def attempt() -> T:
            if retrying.statistics["attempt_number"] == 1:
                raise first
            return call()

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Transient),
            wait=pause,
            stop=lambda state: state.attempt_number >= _FEWEST_ATTEMPTS and self._clock.monotonic() >= end,
            sleep=self._clock.sleep,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except Transient as error:
            raise Unreachable(str(error)) from error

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
