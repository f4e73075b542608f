"""One connection to a pod's port, as a WebSocket through the API server."""

import select
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote, urlsplit

import websocket

from deployer.errors import Refused, Transient
from deployer.targets.kubernetes.api import Api
from deployer.targets.kubernetes.cluster import PODS
from deployer.targets.kubernetes.credentials import Identity
from deployer.targets.kubernetes.objects import Ref

_SECONDS = 20.0
_STOP_MILLISECONDS = 50
_CHUNK = 8192
_DATA, _ERROR = b"\x00", b"\x01"  # each message starts with its channel
_CLOSED = (ConnectionError, websocket.WebSocketConnectionClosedException)


class Tunnel:
    """One thread alone may carry and close it.

    OpenSSL keeps the descriptor's number. Closed under a reader, that number goes to the next connection,
    whose bytes the reader then takes.
    """

    def __init__(self, api: Api, pod: Ref, port: int) -> None:
        self.settled = threading.Event()  # the pod has answered, or the connection has ended
        self.answered = False
        self.refusal = ""
        self._channel = _DATA
        self._server = api.connection.server
        with self._translating():
            self._socket = _connect(api, f"{PODS.path(pod.namespace, pod.name)}/portforward?ports={port}")
            for _ in (_DATA, _ERROR):  # the kubelet first repeats the port on each
                self._socket.recv()

    def carry(self, client: socket.socket, stopped: threading.Event) -> None:
        """Both ways, until the pod's end closes. Raises `Transient` if the tunnel breaks before that."""
        wire, unsent, talking = self._socket.sock, b"", True
        assert wire
        while not stopped.is_set():
            poll = select.poll()
            poll.register(wire, select.POLLIN | (select.POLLOUT if unsent else 0))
            if talking and not unsent:
                poll.register(client, select.POLLIN)
            decrypted = isinstance(wire, ssl.SSLSocket) and wire.pending()
            ready = {wire.fileno(): select.POLLIN} if decrypted else dict(poll.poll(_STOP_MILLISECONDS))
            if ready.get(wire.fileno(), 0) & ~select.POLLOUT:
                if not self._pass_on(client):
                    return
            elif wire.fileno() in ready:
                with self._translating(), suppress(*_CLOSED):  # the next read says how it ended
                    self._socket.send_binary(_DATA + unsent)
                unsent = b""
            elif ready:
                with suppress(OSError):
                    unsent = client.recv(_CHUNK)
                talking = bool(unsent)

    def close(self) -> None:
        self._socket.shutdown()  # type: ignore[no-untyped-call]
        self.settled.set()

    def _pass_on(self, client: socket.socket) -> bool:
        """One frame from the pod. False when either end has finished."""
        with self._translating():
            frame = self._socket.recv_frame()  # type: ignore[no-untyped-call]
            if frame.opcode == websocket.ABNF.OPCODE_PING:
                self._socket.pong(frame.data)
        data = frame.data
        if frame.opcode == websocket.ABNF.OPCODE_BINARY:
            self._channel, data = data[:1], data[1:]
        elif frame.opcode != websocket.ABNF.OPCODE_CONT:
            return bool(frame.opcode != websocket.ABNF.OPCODE_CLOSE)
        if data and self._channel == _ERROR and not self.answered:
            said = data.decode(errors="replace").strip()
            self.refusal = "connection refused" if "connection refused" in said else said
            return False
        if data and self._channel == _DATA:
            self.answered = True
            self.settled.set()
            try:
                client.sendall(data)
            except OSError:
                return False
        return True

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (OSError, websocket.WebSocketException) as error:
            status = getattr(error, "status_code", None) or 0
            if status in (401, 403):
                raise Refused("forbidden", "checks on a pod's port need get and create on pods/portforward") from error
            body = (getattr(error, "resp_body", None) or b"").decode(errors="replace").strip()[:300]
            said = f"it answered {status} {body}".strip() if status else error
            cause = f"cannot forward a port through {self._server}: {said}"
            if 400 <= status < 500 and status not in (408, 429):  # the pod has gone, or does not run
                raise ConnectionError(cause) from error
            asked = (getattr(error, "resp_headers", None) or {}).get("retry-after", "")
            raise Transient(cause, float(asked) if asked.isdecimal() else None) from error


def _connect(api: Api, path: str) -> websocket.WebSocket:
    identity = api.credentials.current()
    try:
        return _connect_as(identity, api, path)
    except websocket.WebSocketBadStatusException as error:
        if error.status_code != 401:
            raise
    return _connect_as(api.credentials.current(rejected=identity), api, path)


def _connect_as(identity: Identity, api: Api, path: str) -> websocket.WebSocket:
    server, proxy = urlsplit(api.connection.server), urlsplit(api.proxy or "")
    return websocket.create_connection(
        f"ws{api.connection.server.removeprefix('http')}{path}",
        timeout=_SECONDS,
        header=[f"{name}: {value}" for name, value in identity.headers],
        subprotocols=["v4.channel.k8s.io"],
        sslopt={"context": identity.tls, "server_hostname": api.connection.cluster.get("tls-server-name")},
        redirect_limit=0,
        http_proxy_host=proxy.hostname,
        http_proxy_port=proxy.port or 80,
        http_proxy_auth=(unquote(proxy.username), unquote(proxy.password or "")) if proxy.username else None,
        http_no_proxy=["none.invalid"] if api.proxy else [server.hostname],
    )
