"""A proxy that speaks SOCKS5 and HTTP's CONNECT, wants a login, and leads only to the API server."""

import base64
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from integration.kubernetes import node

USER, PASSWORD = "me", "p@ss:word"


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            host = self.socks() if self.rfile.peek(1)[:1] == b"\x05" else self.connect()
            self.server.asked.append(host)
            with socket.create_connection((node.ADDRESS, 6443)) as real:
                other_end = {real: self.connection, self.connection: real}
                while data := (source := select.select(list(other_end), [], [])[0][0]).recv(65536):
                    other_end[source].sendall(data)

    def socks(self):
        def field():
            return self.rfile.read(self.rfile.read(1)[0])

        self.rfile.read(1), field()
        self.wfile.write(b"\x05\x02")
        assert (self.rfile.read(1), field().decode(), field().decode()) == (b"\x01", USER, PASSWORD)
        self.wfile.write(b"\x01\x00")
        host = field().decode() if self.rfile.read(4)[3] == 3 else socket.inet_ntoa(self.rfile.read(4))
        self.rfile.read(2)
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        return host

    def connect(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        assert base64.b64encode(f"{USER}:{PASSWORD}".encode()) in head
        self.wfile.write(b"HTTP/1.1 200 OK\r\n")
        self.wfile.write(b"Via: test\r\n\r\n")
        return head.split()[1].decode().rpartition(":")[0]


@contextmanager
def proxy(kube):
    """Gives its address with the login, and the list of hosts that it was asked for."""

    def start():
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler)
        server.daemon_threads, server.asked = True, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server

    with kube.cluster.inside(start) as server:
        try:
            yield f"me:p%40ss%3Aword@127.0.0.1:{server.server_address[1]}", server.asked
        finally:
            server.shutdown()
