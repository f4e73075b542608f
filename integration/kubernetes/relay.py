"""A plain HTTP relay to the API server, whose `meddle` decides the fate of each request."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

from integration.kubernetes import node

_EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}


@contextmanager
def relay(kube, meddle):
    """`meddle(method, path)` gives None, or one of: reset, busy, lost (the answer is), expired (a watch).

    Or it gives a function of the headers and the body, which returns a status and a body in the server's place.
    """
    pool = urllib3.PoolManager(ca_certs=str(kube.cluster.state / "pki/apiserver.crt"), retries=False, maxsize=32)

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
            elif fate != "reset":
                headers = {name: value for name, value in self.headers.items() if name != "Host"}
                if self.headers.get("User-Agent", "").startswith("Helm"):  # it sends no token over plain HTTP
                    headers["Authorization"] = f"Bearer {kube.token}"
                url = node.SERVER + self.path
                with pool.urlopen(self.command, url, body=body, headers=headers, preload_content=False) as real:
                    if fate != "lost":
                        self.answer(real.status, iter(lambda: real.read1(65536), b""), real.headers.get("Content-Type"))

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
