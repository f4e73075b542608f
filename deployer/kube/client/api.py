"""Single attempts at the API server, with its errors turned into ours.

Importing any part of the `kubernetes` package adds 0.08 s to a run, and its client needs private keys in files.
"""

import json
import socket
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlencode, urlsplit

import urllib3

from deployer.contracts.context import Context
from deployer.errors import Refused, Transient, retry_after
from deployer.kube.client.credentials import Credentials, Identity
from deployer.kube.client.kubeconfig import Connection
from deployer.kube.client.proxy import dial, login, login_headers
from deployer.kube.objects.model import Object, dig, entries
from deployer.quoting import to_json
from deployer.server_clock import ServerClock
from deployer.tls import is_transient, silence_unverified_warning

Pool = urllib3.PoolManager | urllib3.HTTPConnectionPool

JSON = "application/json"
_CONNECT_SECONDS = 5.0
_READ_SECONDS = 35.0  # admission webhooks may take 30
_NO_RETRIES = urllib3.Retry(False, redirect=False)  # `Retry` of this package decides on those
_RELAYED_BYTES = 2048
_REASONS = {401: "unauthorized", 403: "forbidden", 404: "not-found", 409: "conflict"}
# An answer of 500 that says this of the request itself would be the same every time.
_BAD_REQUEST = ("failed to create typed", "admission webhook", "failed to convert", "request is too large")
# A quiet watch would otherwise be dropped by a load balancer, or outlast a dead server, without a word.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPALIVE": 20, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, key), value) for key, value in _KEEP_ALIVE.items() if hasattr(socket, key)),
]


@lru_cache
def _query_text(pairs: tuple[tuple[str, Any], ...]) -> str:
    return urlencode([(key, value) for key, value in pairs if value])


class ApiError(Refused):
    """The server understood the request, and said no."""

    def __init__(self, code: int, status: Object) -> None:
        super().__init__(_REASONS.get(code, "rejected"), str(status.get("message", code)))
        self.code = code
        self.details: Object = dig(status, "details", default={})
        self.causes = entries(status, "details", "causes")


class Api:
    def __init__(self, connection: Connection, context: Context) -> None:
        self.connection = connection
        self.credentials = Credentials(connection, context)
        self._context = context
        self._pools: dict[ssl.SSLContext, tuple[Pool, str]] = {}
        self._pooling = threading.Lock()
        self._server_clock = ServerClock()

    @property
    def knows_the_time(self) -> bool:
        return self._server_clock.is_set

    def now(self) -> float:
        """Unix time by the server's clock."""
        return self._server_clock.now()

    def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        quiet: bool = False,
    ) -> Object:
        """`quiet` drops the server's warnings, for a request about something that the user did not write."""
        answer = self.open(method, path, body, query, headers, quiet=quiet)
        try:
            parsed: Object = json.loads(answer.data)
        except ValueError:
            raise Transient(f"{self.connection.server} did not answer {path} with JSON") from None
        return parsed

    def open(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        stream_for: float | None = None,
        *,
        quiet: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        """With `stream_for` the body is left to be read, and may be silent for that long."""
        given = _query_text(tuple((query or {}).items()))
        target = f"{path}?{given}" if given else path
        sent = None if body is None else to_json(body).encode(errors="replace")  # an apply is read as YAML
        send = partial(self._send, method, target, sent, headers or {}, stream_for)
        with self.translating():
            answer = send(identity := self.credentials.current())
            if answer.status == 401:
                answer = send(self.credentials.current(rejected=identity))
            if answer.status >= 300:
                raise self._error(answer)
        if not quiet:
            self._read_headers(answer)
        return answer

    def relay(self, path: str, seconds: float) -> tuple[int, str] | None:
        """One GET through to a pod: any status, and the start of the body. None after `seconds` of silence."""
        with self.translating():
            try:
                answer = self._send("GET", path, None, {"Accept": "*/*"}, seconds, self.credentials.current())
            except urllib3.exceptions.ReadTimeoutError:
                return None
        start = b""
        with closing(answer), suppress(urllib3.exceptions.HTTPError):
            start = answer.read1(_RELAYED_BYTES)
        return answer.status, start.decode(errors="replace")

    def open_socket(self) -> socket.socket:
        """A TCP connection to the server, through its proxy if it has one. Raises `OSError`."""
        return dial(urllib3.util.parse_url(self.connection.server), self.connection.proxy)

    def _send(
        self,
        method: str,
        target: str,
        body: bytes | None,
        headers: Mapping[str, str],
        stream_for: float | None,
        identity: Identity,
    ) -> urllib3.BaseHTTPResponse:
        pool, prefix = self._pool(identity.tls)
        fields = [*{"Accept": JSON, "Content-Type": JSON, "User-Agent": "deployer", **headers}.items()]
        # The server reads UTF-8, and Python writes Latin-1.
        fields += [(name, value.encode().decode("latin-1")) for name, value in identity.headers]
        return pool.urlopen(
            method,
            prefix + target,
            body=body,
            headers=plain if len(plain := dict(fields)) == len(fields) else urllib3.HTTPHeaderDict(fields),
            timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=stream_for or _READ_SECONDS),
            retries=_NO_RETRIES,
            redirect=False,
            preload_content=stream_for is None,
        )

    @contextmanager
    def translating(self) -> Iterator[None]:
        server = self.connection.server
        try:
            yield
        except ValueError as error:
            raise Refused("bad-address", f"cannot call {server}: {error}") from error
        except (urllib3.exceptions.HTTPError, OSError) as error:
            if isinstance(error, urllib3.exceptions.SSLError) and not is_transient(error):
                raise Refused("tls", f"TLS to {server} failed: {error}") from error
            raise Transient(f"no answer from {server}: {error.__cause__ or error}") from error

    def _pool(self, tls: ssl.SSLContext) -> tuple[Pool, str]:
        """Also what it needs before a path."""
        with self._pooling:
            if tls not in self._pools:
                self._pools = {tls: self._new_pool(tls)}
            return self._pools[tls]

    def _new_pool(self, tls: ssl.SSLContext) -> tuple[Pool, str]:
        server = self.connection.server
        options: Object = {"maxsize": 32, "socket_options": _SOCKET_OPTIONS}
        options |= {"ssl_context": tls, "cert_reqs": tls.verify_mode}
        if name := self.connection.cluster.get("tls-server-name"):
            options["server_hostname"] = name
        if tls.verify_mode == ssl.CERT_NONE:
            silence_unverified_warning()
        if not (proxy := self.connection.proxy):
            return urllib3.PoolManager(**options).connection_from_url(server), urlsplit(server).path
        address = proxy._replace(auth=None)
        if str(proxy.scheme).startswith("socks"):
            from urllib3.contrib.socks import SOCKSProxyManager

            # As in Go, the proxy looks up the server's name.
            return SOCKSProxyManager(address._replace(scheme="socks5h").url, *login(proxy), **options), server
        return urllib3.ProxyManager(address.url, proxy_headers=login_headers(proxy), **options), server

    def _error(self, answer: urllib3.BaseHTTPResponse) -> Exception:
        text, code = answer.data.decode(errors="replace").strip(), answer.status
        status: Object = {"message": f"{self.connection.server} answered {code}: {text[:300]}"}
        with suppress(ValueError):
            status = parsed if dig(parsed := json.loads(text), "message") else status
        if code == 401:
            status = {"message": f"{self.connection.server} does not accept these credentials"}
        elif code < 400:
            status = {"message": f"{self.connection.server} answered {code}; deployer follows no redirect"}
        error = ApiError(code, status)
        if code in (408, 429) or (code >= 500 and not any(sign in error.cause for sign in _BAD_REQUEST)):
            return Transient(error.cause, retry_after(answer.headers))
        return error

    def _read_headers(self, answer: urllib3.BaseHTTPResponse) -> None:
        self._server_clock.note(answer.headers)
        for warning in answer.headers.getlist("Warning"):
            if warning.startswith("299 - "):  # other codes come from caches on the way
                self._context.warn("the server warns: " + warning.removeprefix("299 - ")[1:-1].replace('\\"', '"'))
