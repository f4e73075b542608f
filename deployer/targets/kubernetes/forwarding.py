"""A local port that leads to a pod's, through the API server, for checks from outside the pod network."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote, urlsplit

import websocket

from deployer.errors import Refused
from deployer.targets.kubernetes.api import Api
from deployer.targets.kubernetes.cluster import PODS
from deployer.targets.kubernetes.objects import Ref

_CONNECT_SECONDS = 20.0
_REFUSAL_SECONDS = 2.0  # the kubelet never says that it has connected, only that it could not
_DATA, _ERROR = b"\x00", b"\x01"


@contextmanager
def forward(api: Api, pod: Ref, port: int) -> Iterator[tuple[str, int]]:
    """Raises `ConnectionError` if the pod's port is closed, which the local end cannot show."""
    tunnels = [_Tunnel(api, pod, port)]

    def accept(listener: socket.socket) -> None:
        with suppress(OSError, Refused):
            tunnels[0].join(listener.accept()[0])
            while True:
                client = listener.accept()[0]
                tunnels.append(_Tunnel(api, pod, port))
                tunnels[-1].join(client)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        try:
            yield listener.getsockname()
            tunnels[0].settled.wait(_REFUSAL_SECONDS)
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            for tunnel in tunnels:
                tunnel.close()
            if refusal := tunnels[0].refusal:
                raise ConnectionError(f"cannot connect to port {port} of pod {pod.name}: {refusal}")


class _Tunnel:
    """One connection. Each message starts with its channel; the first on each only repeats the port."""

    def __init__(self, api: Api, pod: Ref, port: int) -> None:
        self.settled = threading.Event()  # the pod has answered, or the connection has ended
        self.refusal = ""
        self._client: socket.socket | None = None
        self._joined = threading.Event()
        self._socket = _connect(api, f"{PODS.path(pod.namespace, pod.name)}/portforward?ports={port}")
        threading.Thread(target=self._from_pod, daemon=True).start()

    def join(self, client: socket.socket) -> None:
        self._client = client
        self._joined.set()
        threading.Thread(target=self._to_pod, args=(client,), daemon=True).start()

    def close(self) -> None:
        self._joined.set()
        with suppress(OSError):
            self._socket.abort()  # type: ignore[no-untyped-call]
        self._socket.shutdown()  # type: ignore[no-untyped-call]
        if self._client:
            self._client.close()

    def _to_pod(self, client: socket.socket) -> None:
        with suppress(OSError, websocket.WebSocketException):
            while data := client.recv(32768):
                self._socket.send_binary(_DATA + data)

    def _from_pod(self) -> None:
        greeted = set()
        with suppress(OSError, websocket.WebSocketException):
            while isinstance(message := self._socket.recv(), bytes):
                channel, data = message[:1], message[1 if message[:1] in greeted else 3 :]
                greeted.add(channel)
                if data and channel == _ERROR and not self.settled.is_set():
                    said = data.decode(errors="replace").strip()
                    self.refusal = "connection refused" if "connection refused" in said else said
                elif data and channel == _DATA:
                    self.settled.set()
                    if self._joined.wait() and self._client:
                        self._client.sendall(data)
        self.settled.set()
        if self._joined.wait() and self._client:
            with suppress(OSError):
                self._client.shutdown(socket.SHUT_WR)


def _connect(api: Api, path: str) -> websocket.WebSocket:
    identity, server = api.credentials.current(), urlsplit(api.connection.server)
    proxy = urlsplit(api.proxy or "")
    try:
        tunnel = websocket.create_connection(
            f"ws{api.connection.server.removeprefix('http')}{path}",
            timeout=_CONNECT_SECONDS,
            header=[f"{name}: {value}" for name, value in identity.headers],
            subprotocols=["v4.channel.k8s.io"],
            sslopt={"context": identity.tls, "server_hostname": api.connection.cluster.get("tls-server-name")},
            redirect_limit=0,
            http_proxy_host=proxy.hostname,
            http_proxy_port=proxy.port or 80,
            http_proxy_auth=(unquote(proxy.username), unquote(proxy.password or "")) if proxy.username else None,
            http_no_proxy=["none.invalid"] if api.proxy else [server.hostname],
        )
    except (OSError, websocket.WebSocketException) as error:
        if getattr(error, "status_code", None) in (401, 403):
            raise Refused("forbidden", "checks on a pod's port need get and create on pods/portforward") from error
        raise ConnectionError(f"cannot forward a port through {api.connection.server}: {error}") from error
    tunnel.settimeout(None)
    return tunnel
