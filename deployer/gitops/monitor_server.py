"""The HTTP server for the poller's /healthz and /metrics."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from deployer.gitops.monitor import Monitor


@contextmanager
def serving(monitor: Monitor, host: str, port: int) -> Iterator[int]:
    """Yields the port, which the system chooses if it was 0."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            pages = {"/healthz": monitor.health(), "/metrics": (200, monitor.metrics())}
            status, text = pages.get(self.path.partition("?")[0], (404, "see /healthz and /metrics\n"))
            body = text.encode(errors="replace")
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Scrapes would drown the deploys in the log."""

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, request: object, client_address: object) -> None:
            """A client that hangs up is not worth a traceback."""

    with Server((host, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
