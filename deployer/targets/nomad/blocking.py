"""Blocking queries, within the connections that Nomad allows one address.

The server holds a query until it times out, even once its wait is over and the client has hung up.
"""

import threading
import time
from collections import Counter

from deployer.targets.nomad.api import Api
from deployer.web import TIMEOUT

_LONGEST = 55.0  # under the usual 60 s idle limit of a proxy
_SHORTEST = 1.0
_CROWDED = 9
_MOST_OPEN = 60
_open: Counter[str] = Counter()
_counting = threading.Lock()


class BlockingQuery:
    """A signal that returns when the answer to a query has changed."""

    def __init__(self, api: Api, path: str) -> None:
        self._api = api
        self._path = path
        self._index = 0
        self._changed = time.monotonic()

    def __call__(self) -> bool:
        with _counting:
            _open[self._api.url] += 1
            crowd = _open[self._api.url]
        try:
            return self._ask(seconds_to_block(crowd, time.monotonic() - self._changed))
        finally:
            with _counting:
                _open[self._api.url] -= 1

    def _ask(self, seconds: float) -> bool:
        timeout, wait = (TIMEOUT[0], seconds + 15), f"{max(1, round(seconds * 1000))}ms"
        response = self._api.call("GET", self._path, timeout=timeout, index=self._index, wait=wait)
        before, self._index = self._index, max(1, int(response.headers["X-Nomad-Index"]))
        if self._index != before:
            self._changed = time.monotonic()
        return self._index != before


def seconds_to_block(crowd: int, quiet: float) -> float:
    """Among many, a query outlives its wait by no more than it has been quiet. Past the limit it only polls."""
    if crowd > _MOST_OPEN:
        return 0.0
    return _LONGEST if crowd <= _CROWDED else min(max(quiet, _SHORTEST), _LONGEST)
