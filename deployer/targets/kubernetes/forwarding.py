"""A local port that leads to a pod's, through the API server, for checks from outside the pod network."""

import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from deployer.errors import DeployerError, Transient
from deployer.targets.kubernetes.api import Api
from deployer.targets.kubernetes.objects import Ref
from deployer.targets.kubernetes.tunnel import Tunnel

_REFUSAL_SECONDS = 2.0  # the kubelet never says that it has connected, only that it could not
_STOP_SECONDS = 0.02


@contextmanager
def forward(api: Api, pod: Ref, port: int) -> Iterator[tuple[str, int]]:
    """Raises what the local end cannot show: `ConnectionError` for a closed port, `Transient` for a broken tunnel."""
    listener = _Listener(partial(Tunnel, api, pod, port))
    first, in_doubt = listener.first, False
    threading.Thread(target=listener.serve_forever, args=(_STOP_SECONDS,), daemon=True).start()
    try:
        yield listener.socket.getsockname()
        first.settled.wait(_REFUSAL_SECONDS)
        in_doubt = not first.answered  # the local end accepts, whatever the pod does
    except Exception:
        in_doubt = True
        raise
    finally:
        listener.stop()
        if first.refusal:
            raise ConnectionError(f"cannot connect to port {port} of pod {pod.name}: {first.refusal}")
        if in_doubt and listener.troubles:
            raise listener.troubles[0]


class _Listener(socketserver.ThreadingTCPServer):
    """Gives each connection a tunnel. The first is opened at once, so that no check starts without a way in."""

    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, open_tunnel: Callable[[], Tunnel]) -> None:
        self.first = open_tunnel()
        self.troubles: list[Exception] = []
        self._open_tunnel = open_tunnel
        self._first_taken = threading.Lock()
        self._stopped = threading.Event()
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        tunnel = None
        try:
            tunnel = self.first if self._first_taken.acquire(blocking=False) else self._open_tunnel()
            tunnel.carry(request, self._stopped)
        except (Transient, DeployerError, ConnectionError) as error:
            self.troubles.append(error)
        finally:
            if tunnel:
                tunnel.close()

    def stop(self) -> None:
        self._stopped.set()
        self.shutdown()
        self.server_close()
        if self._first_taken.acquire(blocking=False):
            self.first.close()
