"""A proxy on loopback that lets Helm reach the API server, and nothing else.

Helm follows a redirect from the server to any address, and sends its token there. No option turns that off, but
a kubeconfig's `proxy-url` applies to every request. TLS stays between Helm and the server.
"""

import json
import secrets
import select
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from deployer.kube.client.kubeconfig import Connection
from deployer.quoting import to_base64

CONTEXT = "deployer-proxy"
REDIRECTED = "the API server redirects to another address, where Helm must not take its token"
_CHUNK = 1 << 16


@contextmanager
def serving(connection: Connection, dial: Callable[[], socket.socket]) -> Iterator[Path]:
    """Gives a kubeconfig with the context `CONTEXT`. It goes before the user's own, which keep the credentials."""
    server, password = urlsplit(connection.server), secrets.token_hex(16)

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self) -> None:
            asked = urlsplit(f"//{self.path}")
            if self.headers["Proxy-Authorization"] != f"Basic {to_base64(f'helm:{password}')}":
                self.send_error(407)
            elif (asked.hostname, asked.port) != (server.hostname, server.port or 443):
                self.refuse()
            else:
                self.tunnel()

        def tunnel(self) -> None:
            try:
                wire = dial()
            except OSError as error:
                return self.send_error(502, f"cluster unreachable: {error!a}")
            with wire, suppress(OSError):
                self.send_response_only(200)
                self.end_headers()
                _carry(self.connection, wire)

        def refuse(self) -> None:
            self.send_response_only(403, REDIRECTED)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(REDIRECTED.encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = refuse

    with _Server(("127.0.0.1", 0), Handler) as proxy, tempfile.TemporaryDirectory(prefix="deployer-") as folder:
        threading.Thread(target=proxy.accept_until_closed, daemon=True).start()
        cluster = {**connection.cluster, "server": connection.server}
        cluster["proxy-url"] = f"http://helm:{password}@127.0.0.1:{proxy.server_port}"
        context = {"cluster": CONTEXT, "user": connection.user_name if connection.context else CONTEXT}
        config = {
            "clusters": [{"name": CONTEXT, "cluster": cluster}],
            "contexts": [{"name": CONTEXT, "context": context}],
            "users": [] if connection.context else [{"name": CONTEXT, "user": connection.user}],  # a token's path
        }
        (file := Path(folder, "kubeconfig")).touch(0o600)
        file.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **config}))
        try:
            yield file
        finally:
            with suppress(OSError):
                proxy.socket.shutdown(socket.SHUT_RDWR)  # wakes the thread that accepts


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def server_bind(self) -> None:
        """Without the look-up of its own name, which can take seconds."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def accept_until_closed(self) -> None:
        with suppress(OSError):
            while True:
                self.process_request(*self.get_request())


def _carry(one: socket.socket, other: socket.socket) -> None:
    ends, poll = {one.fileno(): (one, other), other.fileno(): (other, one)}, select.poll()
    for end in (one, other):
        end.settimeout(None)
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        poll.register(end, select.POLLIN)
    while True:
        for descriptor, _ in poll.poll():
            source, sink = ends[descriptor]
            if not (data := source.recv(_CHUNK)):
                return
            sink.sendall(data)
