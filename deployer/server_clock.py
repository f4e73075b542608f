"""The time on a server's clock, from the `Date` of its answers."""

import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime


class ServerClock:
    def __init__(self) -> None:
        self._offset = 0.0
        self._date = ""

    @property
    def is_set(self) -> bool:
        return bool(self._date)

    def now(self) -> float:
        return time.time() + self._offset

    def note(self, headers: Mapping[str, str]) -> None:
        if (date := headers.get("Date", "")) != self._date:
            with suppress(ValueError):
                self._date, offset = date, parsedate_to_datetime(date).timestamp() - time.time()
                self._offset = offset if abs(offset) > 2 else 0.0  # the header has whole seconds only
