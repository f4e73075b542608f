"""An HTTPS server on a loopback port, in the test's own process."""

import json
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(certificate, answer=lambda request: (200, {}, {}), clients=None):
    """Gives its URL and the requests it got. `certificate` is trustme's or a file; `clients` a CA that they need."""
    tls, requests = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    certificate.configure_cert(tls) if hasattr(certificate, "configure_cert") else tls.load_cert_chain(certificate)
    if clients:
        clients.configure_trust(tls)
        tls.verify_mode = ssl.CERT_REQUIRED

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            requests.append(self)
            status, headers, content = answer(self)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(json.dumps(content))}.items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(json.dumps(content).encode())

        def log_message(self, *args):
            pass

        do_GET = do_POST = reply

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
