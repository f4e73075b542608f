"""The server under both simulators: real HTTP or TLS on loopback, a clock, and a table of routes."""

import re
import socket
import ssl
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import trustme


class Routes:
    def __init__(self):
        self._table = []

    def __call__(self, method, pattern, consumes=None):
        """Registers a handler. Each `{}` in the pattern is a segment of the path, which the handler is given."""

        def register(handler):
            self._table.append((method, re.compile(pattern.replace("{}", "([^/]+)")), consumes, handler))
            return handler

        return register

    def at(self, path):
        """For each route with this path: its method, the content type that it needs, its handler and arguments."""
        return [
            (method, consumes, handler, [part and unquote(part) for part in found.groups()])
            for method, pattern, consumes, handler in self._table
            if (found := pattern.fullmatch(path))
        ]


class Service(ABC):
    """Serves within a `with` block, at whose end the simulator's own bugs fail the test."""

    def __init__(self, tick, tls=True):
        self.errors = []
        self.ca, self.tls = trustme.CA(), None
        if tls:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # for a proxy in front, too
            self.ca.issue_cert("127.0.0.1", "localhost").configure_cert(self.tls)
        self._tick = tick
        self._stopped = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.port, self.protocol = self._server.server_port, "https" if tls else "http"
        self.url = f"{self.protocol}://127.0.0.1:{self.port}"

    @abstractmethod
    def serve(self, method, url, headers, body):
        """(status, body, headers), or None to hang up."""

    @abstractmethod
    def advance(self):
        """One step of the work that goes on between requests."""

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        threading.Thread(target=self._keep_time, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()
        assert not self.errors, self.errors[0]

    def _keep_time(self):
        while not self._stopped.wait(self._tick):
            try:
                self.advance()
            except Exception:
                self.errors.append(traceback.format_exc())


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def finish_request(self, request, address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self.service.tls.wrap_socket(request, server_side=True) if self.service.tls else request as ready:
            super().finish_request(ready, address)

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):  # a client that was killed, or that distrusts us
            self.service.errors.append(traceback.format_exc())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        answer = self.server.service.serve(self.command, urlsplit(self.path), self.headers, read_body(self))
        if answer is None:
            self.close_connection = True
            return
        status, body, headers = answer
        data = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Type": "text/html", "Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        """Tests read the state instead."""


def read_body(handler):
    """Raises `ConnectionResetError` if the client went before its request was whole."""

    def exactly(size):
        if len(data := handler.rfile.read(size)) < size:
            raise ConnectionResetError
        return data

    if handler.headers.get("Transfer-Encoding") != "chunked":
        return exactly(int(handler.headers.get("Content-Length", 0)))
    body = b""
    while size := int(handler.rfile.readline() or exactly(1), 16):
        body += exactly(size + 2)[:-2]
    handler.rfile.readline()
    return body
