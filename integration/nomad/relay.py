"""A relay in front of an agent, through which a test acts at an exact moment of a run."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


class Relay:
    """`before` and `after` get each request's method and path. `before` may answer it with a status and headers."""

    def __init__(self, agent, before=lambda method, path: None, after=lambda method, path: None):
        class Handler(BaseHTTPRequestHandler):
            def relay(self):
                body, path = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.path.partition("?")[0]
                with suppress(OSError):  # the run, or the agent, has gone
                    if own := before(self.command, path):
                        return self.answer(*own, b"")
                    with requests.Session() as session:
                        session.trust_env = False
                        got = session.request(self.command, agent.address + self.path, data=body, timeout=90)
                    after(self.command, path)
                    headers = {name: value for name, value in got.headers.items() if name.startswith("X-Nomad")}
                    self.answer(got.status_code, headers, got.content)
                return None

            def answer(self, status, headers, content):
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(content)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *args):
                pass

            do_GET = do_POST = do_PUT = do_DELETE = relay

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
