"""Watches that wake a wait. They carry no state: what is true is always read afresh.

The `kubernetes` package's watch works only through its own client, which api.py does without.
"""

import json
import threading
from collections.abc import Callable

import urllib3

from deployer.kube.client.api import Api, ApiError
from deployer.kube.client.cluster import Resource
from deployer.kube.objects.model import Object, dig

_SECONDS = 300
_CHUNK = 1 << 20


class Watch:
    """A `Signal` for the objects of one kind in one namespace that `matter`."""

    def __init__(self, api: Api, resource: Resource, namespace: str, matters: Callable[[Object], bool]) -> None:
        self._api = api
        self._path = resource.path(namespace)
        self._matters = matters
        self._version: str | None = None
        self._stream: urllib3.BaseHTTPResponse | None = None
        self._partial = b""
        self._reading = threading.Lock()

    def __call__(self) -> bool:
        with self._reading:
            try:
                return self._await_change()
            except ApiError as error:
                self._close()
                if error.code != 410:
                    raise
                self._version = None
                return self._await_change()
            except BaseException:
                self._close()
                raise

    def _await_change(self) -> bool:
        if self._version is None:
            # Whatever happened before this list, the look that follows it will see.
            self._version = self._api.call("GET", self._path, query={"limit": 1})["metadata"]["resourceVersion"]
            return True
        if self._stream is None:
            query = {"watch": "1", "resourceVersion": self._version, "allowWatchBookmarks": "true"}
            query["timeoutSeconds"] = str(_SECONDS)
            self._stream = self._api.open("GET", self._path, query=query, stream_for=_SECONDS + 10)
        while chunk := self._stream.read1(_CHUNK):
            *lines, self._partial = (self._partial + chunk).split(b"\n")
            changes = [self._take(json.loads(line)) for line in lines if line.strip()]
            if any(changes):
                return True
        self._close()
        return False

    def _take(self, event: Object) -> bool:
        item = event["object"]
        if event["type"] == "ERROR":  # expiry arrives this way, inside an answer of 200
            raise ApiError(item.get("code", 500), item)
        self._version = dig(item, "metadata", "resourceVersion")
        return event["type"] != "BOOKMARK" and self._matters(item)

    def _close(self) -> None:
        stream, self._stream, self._partial = self._stream, None, b""
        if stream:
            stream.close()
