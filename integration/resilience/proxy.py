"""A loopback HTTPS proxy between deployer and a platform, where a test decides the fate of each request."""

import http.client
import select
import socket
import ssl
import struct
import sys
import threading
import traceback
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import trustme

from integration.simulation.serving import read_body

_HOP_BY_HOP = ("connection", "transfer-encoding", "content-length", "keep-alive")


class Exchange(BaseHTTPRequestHandler):
    """One request. Unless `meddle` sees that it gets a whole answer, its connection is reset."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    _upstream = None

    def __str__(self):
        return f"{self.command} {self.path.partition('?')[0]}"

    @property
    def is_write(self):
        return self.server.platform.is_write(self.command, self.path)

    def forward(self):
        """Let it take effect. The answer is held back."""
        self._upstream = self._upstream or self.server.connect()
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _HOP_BY_HOP}
        self._upstream.request(self.command, self.path, self.body or None, headers)
        self._real = self._upstream.getresponse()
        if self.is_write:
            self.server.writes.append((str(self), self._real.status))

    def relay(self, cut=False):
        """`cut` breaks the answer off in its first piece."""
        self.forward()
        real = self._real
        self._begin(
            real.status, [(name, value) for name, value in real.getheaders() if name.lower() not in _HOP_BY_HOP]
        )
        if real.status == 204:
            self.end_headers()
            real.read()
        else:
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            while piece := real.read1(65536):
                self.wfile.write(b"%x\r\n%s" % (len(piece), piece[: len(piece) // 2] if cut else piece + b"\r\n"))
                if cut:
                    return
            real.close()
            self.wfile.write(b"0\r\n\r\n")
        self._answered = True

    def answer(self, status, text="", **headers):
        named = [(name.replace("_", "-"), value) for name, value in headers.items()]
        self._begin(status, [*named, ("Content-Length", len(text.encode()))])
        self.end_headers()
        self.wfile.write(text.encode())
        self._answered = True
        self._hang_up_upstream()  # an answer that was held back is still on it

    def stay_silent(self, seconds=70):
        """Until the client gives up."""
        select.select([self.connection], [], [], seconds)

    def do_GET(self):
        self.body, self._answered = read_body(self), False
        try:
            self.server.meddle(self)
        finally:
            if not self._answered:
                self.close_connection = True
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def finish(self):
        self._hang_up_upstream()
        super().finish()

    def log_message(self, *args):
        """Tests read `writes` instead."""

    def _begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)

    def _hang_up_upstream(self):
        if self._upstream:
            self._upstream.close()


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, platform, host):
        super().__init__((host, 0), Exchange)
        self.platform, self.url = platform, f"https://{host}:{self.server_port}"
        self.meddle = Exchange.relay
        self.writes = []  # ("METHOD /path", status) of each that reached the platform
        self.errors = []
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()

    def connect(self):
        url = urlsplit(self.platform.address)
        if url.scheme == "http":
            return http.client.HTTPConnection(url.netloc, timeout=300)
        return http.client.HTTPSConnection(url.netloc, timeout=300, context=_trusting())

    def finish_request(self, request, address):
        with _serving().wrap_socket(request, server_side=True) as secured, suppress(http.client.HTTPException):
            super().finish_request(secured, address)

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):  # a client that was killed, or a server that restarts
            self.errors.append(traceback.format_exc())

    def stop(self):
        self.shutdown()
        self.server_close()
        assert not self.errors, self.errors[0]


def start_proxy(platform, host="127.0.0.1"):
    """It ends with the platform."""
    proxy = platform.on_its_network(lambda: Proxy(platform, host))
    platform.cleanup.callback(proxy.stop)
    return proxy


def put_proxy_before(platform):
    """Later runs go through it."""
    proxy, ca_file = start_proxy(platform), platform.project.path.parent / "proxy-ca.pem"
    _authority().cert_pem.write_to_path(ca_file)
    platform.connect_to(proxy.url, ca_file)
    return proxy


@cache
def _authority():
    return trustme.CA()


@cache
def _serving():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _authority().issue_cert("127.0.0.1", "127.0.0.2").configure_cert(context)
    return context


@cache
def _trusting():
    """What is behind the proxy is a test's own server, with a certificate of its own making."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
