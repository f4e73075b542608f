"""Blocking queries, within the connections that Nomad allows one address.

The server holds a query until it times out, even once its wait is over and the client has hung up.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from deployer.targets.nomad.client.api import Api, segment
from deployer.web import TIMEOUT

_LONGEST = 55.0  # under the usual 60 s idle limit of a proxy
_SHORTEST = 1.0
_MANY_OPEN = 9
_MOST_OPEN = 60
_MOST_SPURIOUS_WAKEUPS = 3  # in a row, before the caller pauses
_open: Counter[str] = Counter()
_counting = threading.Lock()


class BlockingQuery:
    """A signal that returns when the answer to a query has changed.

    The index that comes with an answer is its whole table's, so on a busy cluster it moves when the answer has not.
    """

    def __init__(self, api: Api, job_id: str, what: str, on_change: Callable[..., None] | None = None) -> None:
        """`on_change` gets the items of each new answer."""
        self._on_change = on_change
        self._api = api
        self._path = (segment(job_id), what)
        self._index = 0
        self._answer: int | None = None
        self._changed = time.monotonic()

    def __call__(self) -> bool:
        started = time.monotonic()
        for _ in range(_MOST_SPURIOUS_WAKEUPS):
            index, answer = self._index, self._answer
            with _counted(self._api.url) as open_queries:
                self._ask(seconds := seconds_to_block(open_queries, time.monotonic() - self._changed))
            if self._answer != answer:
                self._changed = time.monotonic()
                return True
            if self._index == index or not seconds or time.monotonic() - started >= _SHORTEST:
                break
        return False

    def _ask(self, seconds: float) -> None:
        timeout, wait = (TIMEOUT[0], seconds + 15), f"{max(1, round(seconds * 1000))}ms"
        # python-nomad's named calls take no index, and give no headers.
        query = {"index": self._index, "wait": wait}
        response = self._api.once(
            lambda: self._api.job.request(*self._path, method="get", params=query, timeout=timeout)
        )
        if self._on_change and hash(response.content) != self._answer:
            self._on_change(*(response.json() or []))
        self._index, self._answer = max(1, int(response.headers["X-Nomad-Index"])), hash(response.content)


@contextmanager
def _counted(server: str) -> Iterator[int]:
    with _counting:
        _open[server] += 1
        open_queries = _open[server]
    try:
        yield open_queries
    finally:
        with _counting:
            _open[server] -= 1


def seconds_to_block(open_queries: int, quiet: float) -> float:
    """Among many, a query outlives its wait by no more than it has been quiet. Past the limit it only polls."""
    if open_queries > _MOST_OPEN:
        return 0.0
    return _LONGEST if open_queries <= _MANY_OPEN else min(max(quiet, _SHORTEST), _LONGEST)
