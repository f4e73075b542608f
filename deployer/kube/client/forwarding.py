"""A local port that leads to a pod's, through the API server, for checks from outside the pod network."""

import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from deployer.errors import DeployerError, Transient
from deployer.kube.client.api import Api
from deployer.kube.client.tunnel import Tunnel
from deployer.kube.objects.model import Ref

_SETTLE_SECONDS = 8.0  # leaves room for a second attempt within a check's default `retry_for`
_SLOW_OPENING_SECONDS = 2.0
_STOP_SECONDS = 0.02


@contextmanager
def forward(api: Api, pod: Ref, port: int) -> Iterator[tuple[str, int]]:
    """Raises what the local end cannot show: `ConnectionError` for a closed port, `Transient` for a broken tunnel."""
    listener = _Listener(partial(Tunnel, api, pod, port))
    threading.Thread(target=listener.serve_forever, args=(_STOP_SECONDS,), daemon=True).start()
    try:
        yield listener.socket.getsockname()
    except Exception:
        listener.raise_refusal()
        listener.raise_trouble()
        raise
    else:
        listener.confirm()
    finally:
        listener.stop()


class _Listener(socketserver.ThreadingTCPServer):
    """Gives each connection a tunnel. The first is opened at once, so that no check starts without a way in."""

    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, open_tunnel: Callable[[], Tunnel]) -> None:
        self._open_tunnel = open_tunnel
        self._first = open_tunnel()
        self._first_taken = threading.Lock()
        self._opening_since: dict[object, float] = {}
        self._troubles: list[Exception] = []
        self._stopped = threading.Event()
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        tunnel = None
        try:
            tunnel = self._first if self._first_taken.acquire(blocking=False) else self._another(request)
            tunnel.carry(request, self._stopped)
        except (Transient, DeployerError) as error:
            self._troubles.append(error)
        finally:
            if tunnel:
                tunnel.close()

    def _another(self, request: object) -> Tunnel:
        self._opening_since[request] = time.monotonic()
        try:
            return self._open_tunnel()
        finally:
            del self._opening_since[request]

    def confirm(self) -> None:
        """The local end accepts whatever the pod does, so a check that heard nothing has not passed yet."""
        if not self._first_taken.locked():
            socket.create_connection(self.socket.getsockname()).close()
        if not self._first.settled.wait(_SETTLE_SECONDS):
            raise ConnectionError(f"{self._first.goal} neither accepts nor refuses a connection")
        self.raise_refusal()
        if not self._first.answered:
            self.raise_trouble()

    def raise_refusal(self) -> None:
        if self._first.refusal:
            raise ConnectionError(self._first.refusal)

    def raise_trouble(self) -> None:
        if self._troubles:
            raise self._troubles[0]
        if any(time.monotonic() - since > _SLOW_OPENING_SECONDS for since in self._opening_since.copy().values()):
            raise Transient("a port-forward is slow to open")

    def stop(self) -> None:
        self._stopped.set()
        self.shutdown()
        self.server_close()
        if self._first_taken.acquire(blocking=False):
            self._first.close()
