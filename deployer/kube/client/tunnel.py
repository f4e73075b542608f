"""One connection to a pod's port, as a WebSocket through the API server.

The `kubernetes` package's port-forward sends its token after a redirect, and cannot tell that a port is open.
"""

import select
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import websocket
from websocket import ABNF

from deployer.errors import Refused, Transient, retry_after
from deployer.kube.client.api import Api
from deployer.kube.client.cluster import PODS
from deployer.kube.client.credentials import Identity
from deployer.kube.objects.model import Ref

_SECONDS = 20.0
# The kubelet never says that it has connected, only that it could not, so the first pong stands for that.
# The pause before it is for a proxy that answers pings itself.
_PING_SECONDS = 2.0
_LINGER_SECONDS = 10.0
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
        self.settled = threading.Event()  # it is known whether the port is open, or the tunnel has ended
        self.answered = False
        self.refusal = ""
        self.goal = f"port {port} of pod {pod.name}"
        self._server = api.connection.server
        self._channel = _DATA
        self._talking = True  # the client has not closed its end
        self._used_at = time.monotonic()
        with self._translating():
            self._socket = _connect(api, f"{PODS.path(pod.namespace, pod.name)}/portforward?ports={port}")
            for _ in (_DATA, _ERROR):  # the kubelet first repeats the port on each
                self._socket.recv()
            with suppress(*_CLOSED):
                self._socket.send_binary(_DATA)  # it reads no further, so answers no ping, until it has connected

    def carry(self, client: socket.socket, stopped: threading.Event) -> None:
        """Both ways, until the pod's end closes. Raises `Transient` if the tunnel breaks while it matters."""
        try:
            self._pump(client, stopped)
        except Transient:
            if self._talking or not self.settled.is_set():
                raise

    def close(self) -> None:
        self._socket.shutdown()  # type: ignore[no-untyped-call]
        self.settled.set()

    def _pump(self, client: socket.socket, stopped: threading.Event) -> None:
        wire, unsent, pinged_at = self._socket.sock, b"", time.monotonic()
        assert wire
        while not stopped.is_set() and not self._is_abandoned():
            due = bool(unsent) or time.monotonic() - pinged_at >= _PING_SECONDS
            poll = select.poll()
            poll.register(wire, select.POLLIN | (select.POLLOUT if due else 0))
            if self._talking and not unsent:
                poll.register(client, select.POLLIN)
            decrypted = isinstance(wire, ssl.SSLSocket) and wire.pending()
            ready = {wire.fileno(): select.POLLIN} if decrypted else dict(poll.poll(_STOP_MILLISECONDS))
            if ready.get(wire.fileno(), 0) & ~select.POLLOUT:
                if not self._pass_on(client):
                    return
            elif wire.fileno() in ready:
                self._send(unsent)
                unsent, pinged_at = b"", pinged_at if unsent else time.monotonic()
            elif ready:
                with suppress(OSError):
                    unsent = client.recv(_CHUNK)
                self._talking, self._used_at = bool(unsent), time.monotonic()

    def _is_abandoned(self) -> bool:
        """The protocol cannot tell the pod that the client has closed, so the pod may never close in turn."""
        return not self._talking and self.settled.is_set() and time.monotonic() - self._used_at > _LINGER_SECONDS

    def _send(self, data: bytes) -> None:
        """With no data, a ping, which also keeps a load balancer from dropping the tunnel."""
        with self._translating(), suppress(*_CLOSED):  # the next read says how it ended
            if data:
                self._socket.send_binary(_DATA + data)
            else:
                self._socket.ping()

    def _pass_on(self, client: socket.socket) -> bool:
        """One frame from the pod. False when either end has finished."""
        with self._translating():
            frame = self._socket.recv_frame()  # type: ignore[no-untyped-call]
            if frame.opcode == ABNF.OPCODE_PING:
                self._socket.pong(frame.data)
        if frame.opcode == ABNF.OPCODE_PONG:
            self.settled.set()
        if frame.opcode == ABNF.OPCODE_BINARY:
            self._channel = frame.data[:1]
            return self._deliver(frame.data[1:], client)
        if frame.opcode == ABNF.OPCODE_CONT:
            return self._deliver(frame.data, client)
        return bool(frame.opcode != ABNF.OPCODE_CLOSE)

    def _deliver(self, data: bytes, client: socket.socket) -> bool:
        if data and self._channel == _ERROR and not self.answered:
            said = data.decode(errors="replace").strip()
            why = "connection refused" if "connection refused" in said else said
            self.refusal = f"cannot connect to {self.goal}: {why}"
            return False
        if data and self._channel == _DATA:
            self.answered, self._used_at = True, time.monotonic()
            self.settled.set()
            try:
                client.sendall(data)
            except OSError:
                return False
        return True

    @contextmanager
    def _translating(self) -> Iterator[None]:
        failed = f"cannot forward a port through {self._server}"
        try:
            yield
        except websocket.WebSocketBadStatusException as error:
            if error.status_code == 403:
                raise Refused("forbidden", "checks on a pod's port need get and create on pods/portforward") from error
            body = (error.resp_body or b"").decode(errors="replace").strip()[:300]
            cause = f"{failed}: it answered {error.status_code} {body}".strip()
            raise Transient(cause, retry_after(error.resp_headers or {})) from error
        except (OSError, websocket.WebSocketException) as error:
            raise Transient(f"{failed}: {error}") from error


def _connect(api: Api, path: str) -> websocket.WebSocket:
    identity = api.credentials.current()
    try:
        return _connect_as(identity, api, path)
    except websocket.WebSocketBadStatusException as error:
        if error.status_code != 401:
            raise
    return _connect_as(api.credentials.current(rejected=identity), api, path)


def _connect_as(identity: Identity, api: Api, path: str) -> websocket.WebSocket:
    server = api.connection.server
    wire = api.open_socket()
    if server.startswith("https"):
        name = api.connection.cluster.get("tls-server-name") or urlsplit(server).hostname
        wire = identity.tls.wrap_socket(wire, server_hostname=name)
    return websocket.create_connection(
        f"ws{server.removeprefix('http')}{path}",
        timeout=_SECONDS,
        socket=wire,
        header=[f"{name}: {value}" for name, value in identity.headers],
        subprotocols=["v4.channel.k8s.io"],
        redirect_limit=0,
    )
