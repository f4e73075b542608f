"""A plain HTTP relay to the API server, whose `meddle` decides the fate of each request."""

import json
import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import urllib3

from integration.kubernetes import node

_GREETING_BYTES = 10
_EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}


@contextmanager
def relay(kube, meddle):
    """`meddle(method, path)` gives None, or one of: reset, busy, lost (the answer is), expired (a watch),
    cut or stalled (a tunnel, once the kubelet has greeted), or a path (a tunnel is cut once that file exists).

    Or it gives a function of the headers and the body, which returns a status and a body in the server's place.
    """
    authority = str(kube.cluster.state / "pki/apiserver.crt")
    pool = urllib3.PoolManager(ca_certs=authority, retries=False, maxsize=32)

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fate = meddle(self.command, self.path)
            if callable(fate):
                status, content = fate(self.headers, body)
                self.answer(status, [content])
            elif fate == "busy":
                self.answer(429, [b"Too many requests, please try again later."])
            elif fate == "expired":
                self.answer(200, [json.dumps(_EXPIRED).encode() + b"\n"])
            elif fate != "reset" and "Upgrade" in self.headers:
                with suppress(OSError):
                    self.tunnel(fate)
            elif fate != "reset":
                headers = {name: value for name, value in self.headers.items() if name != "Host"}
                if self.headers.get("User-Agent", "").startswith("Helm"):  # it sends no token over plain HTTP
                    headers["Authorization"] = f"Bearer {kube.token}"
                url = node.SERVER + self.path
                with pool.urlopen(self.command, url, body=body, headers=headers, preload_content=False) as real:
                    if fate != "lost":
                        self.answer(real.status, iter(lambda: real.read1(65536), b""), real.headers.get("Content-Type"))

        def tunnel(self, fate):
            server, tls = urlsplit(node.SERVER), ssl.create_default_context(cafile=authority)
            plain = socket.create_connection((server.hostname, server.port))
            with tls.wrap_socket(plain, server_hostname=server.hostname) as real:
                lines = [self.requestline, *(f"{name}: {value}" for name, value in self.headers.items()), "", ""]
                real.sendall("\r\n".join(lines).encode())
                if fate in ("cut", "stalled"):
                    with real.makefile("rb") as answer:
                        head = b"".join(iter(answer.readline, b"\r\n"))
                        self.wfile.write(head + b"\r\n" + answer.read(_GREETING_BYTES))
                    while fate == "stalled" and self.connection.recv(65536):
                        pass
                    return
                other_end = {real: self.connection, self.connection: real}
                while not (isinstance(fate, Path) and fate.exists()):
                    for source in select.select(list(other_end), [], [], 0.2)[0]:
                        if not (data := source.recv(65536)):
                            return
                        other_end[source].sendall(data)

        def answer(self, status, chunks, content_type=None):
            with suppress(OSError, urllib3.exceptions.HTTPError):
                self.send_response(status)
                self.send_header("Content-Type", content_type or "application/json")
                self.end_headers()
                for chunk in chunks:
                    self.wfile.write(chunk)

        def log_message(self, *args):
            pass

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def start():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server

    with kube.cluster.inside(start) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        kube.project.env["KUBECONFIG"] = str(kube.write_kubeconfig("relayed", {"token": kube.token}, address))
        try:
            yield
        finally:
            server.shutdown()
