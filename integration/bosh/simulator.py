"""A BOSH director and its UAA, simulated over real HTTPS on loopback.

    with Simulator(auth="uaa") as bosh:
        project.env.update(bosh.env)
        bosh.director.add_release("shop", "1")       # the state: see model.py
        bosh.director.faults.failing.add("shop/1")
        ...
        bosh.writes                                  # every request that could change something, in order
        bosh["shop"]["web/0"].vm                     # a deployment, and one of its instances

`before_write` and `after_write` are called with each such request: the first before it takes effect, and
drops it by returning True; the second after that and before the answer, which it loses by returning True.
"""

import base64
import json
import secrets
import socket
import ssl
import sys
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import requests
import trustme

from integration.bosh import jobs
from integration.bosh.api import ROUTES, Request, not_found
from integration.bosh.deploying import locked
from integration.bosh.model import Director, DirectorError, Task
from integration.harness import eventually

CLIENT, READER, SECRET = "admin", "reader", "director-s3cret"
REFRESH_TOKEN = "a-stored-refresh-token"
_TICK = 0.005


class Simulator:
    def __init__(self, auth="basic"):
        self.auth = auth
        self.director = Director()
        self.lock = threading.RLock()  # hold it to change several things at once while tasks run
        self.writes = []
        self.before_write = self.after_write = lambda request: False
        self.tokens = {}  # to (client, expiry)
        self.token_seconds = 120.0
        self.port_in_redirects = True
        self.errors = []  # the simulator's own bugs
        self.ca = trustme.CA()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # for a proxy in front, too
        self.ca.issue_cert("127.0.0.1", "localhost").configure_cert(self.tls)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.simulator = self
        self._stopped = threading.Event()
        self.port = self._server.server_address[1]
        self.url = self.uaa_url = f"https://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        threading.Thread(target=self._work, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()
        assert not self.errors, self.errors[0]

    def __getitem__(self, deployment):
        return self.director.deployments[deployment]

    @property
    def env(self):
        return {
            "BOSH_ENVIRONMENT": self.url,
            "BOSH_CLIENT": CLIENT,
            "BOSH_CLIENT_SECRET": SECRET,
            "BOSH_CA_CERT": self.ca.cert_pem.bytes().decode(),
        }

    def sent(self, start):
        """The writes whose `METHOD /path` starts like this."""
        return [request for request in self.writes if str(request).startswith(start)]

    def idle(self):
        eventually(lambda: not self.director.busy, pause=_TICK)

    def by_hand(self, method, path, body="", **query):
        """What an operator's CLI would send. Returns the task, if it starts one, once that has ended."""
        text = body if isinstance(body, str) else json.dumps(body)
        kind = "text/yaml" if isinstance(body, str) else "application/json"
        with self.lock:
            answer = self._route(Request(method, path, query, {"Content-Type": kind}, text.encode()))
        if isinstance(answer, Task):
            eventually(lambda: answer.work is None, pause=_TICK)
        return answer

    def deploy(self, manifest, **query):
        return self.by_hand("POST", "/deployments", json.dumps(manifest), **query)

    def resurrect(self, name):
        """Start the resurrector's task, which takes the deployment's lock."""
        director = self.director

        def job(task):
            return locked(director, task, name, jobs.scan_and_fix(director, task, self[name]))

        with self.lock:
            return director.enqueue("scan and fix", job, name, hidden=True)

    def session(self, folder):
        """A plain HTTP client with basic credentials."""
        self.ca.cert_pem.write_to_path(folder / "ca.pem")
        session = requests.Session()
        session.auth, session.verify, session.trust_env = (CLIENT, SECRET), str(folder / "ca.pem"), False
        return session

    def answer(self, request):
        """(status, body, headers), or None to hang up."""
        if request.path in ("/info", "/oauth/token"):
            return self._shape(self._info(request) if request.path == "/info" else self._grant(request), request)
        user = self._user(request)
        writes = request.method != "GET" and not request.path.endswith("/diff")
        if user is None:
            return 401, f"Not authorized: '{request.path}'\n", {}
        if writes and user == READER:
            return 401, json.dumps({"code": 600000, "description": "Require one of the scopes: bosh.admin"}), {}
        if writes and self.before_write(request):
            return None
        with self.lock:
            self.writes += [request] * writes
            answer = self._shape(self._route(request), request)
            losing = self.director.faults.lose_answers
            if lost := next((start for start in losing if writes and str(request).startswith(start)), None):
                losing.remove(lost)
        return None if (writes and self.after_write(request)) or lost else answer

    def _route(self, request):
        for method, pattern, consumes, handler in ROUTES:
            found = pattern.fullmatch(request.path)
            if found and method == request.method and consumes in (None, request.headers.get("Content-Type")):
                try:
                    return handler(self.director, request, *(part and unquote(part) for part in found.groups()))
                except DirectorError as error:
                    return error.status, json.dumps({"code": error.code, "description": str(error)})
        return not_found(request)

    def _shape(self, answer, request):
        if isinstance(answer, Task):
            host = request.headers["Host"] if self.port_in_redirects else request.headers["Host"].split(":")[0]
            return 302, "", {"Location": f"https://{host}/tasks/{answer.id}"}
        return (*answer, {})[:3] if isinstance(answer, tuple) else (200, json.dumps(answer), {})

    def _info(self, request):
        options = {"url": self.uaa_url, "urls": [self.uaa_url]} if self.auth == "uaa" else {}
        return {
            "name": "simulated",
            "uuid": f"director-{self.port}",
            "version": "283.1.6 (00000000)",
            "user": self._user(request),
            "user_authentication": {"type": self.auth, "options": options},
            "features": {"config_server": {"status": self.director.config_server}},
        }

    def _grant(self, request):
        form, client = dict(parse_qsl(request.body.decode())), _basic(request)
        if form == {"grant_type": "refresh_token", "refresh_token": REFRESH_TOKEN} and client == ("bosh_cli", ""):
            client = (CLIENT, SECRET)
        elif form != {"grant_type": "client_credentials"} or client not in ((CLIENT, SECRET), (READER, SECRET)):
            return 401, json.dumps({"error": "unauthorized", "error_description": "Bad credentials"})
        token = secrets.token_hex(16)
        self.tokens[token] = (client[0], time.time() + self.token_seconds)
        return {"access_token": token, "token_type": "bearer", "expires_in": self.token_seconds}

    def _user(self, request):
        if self.auth == "basic":
            user, password = _basic(request)
            return user if user in (CLIENT, READER) and password == SECRET else None
        user, expiry = self.tokens.get(request.headers.get("Authorization", "").removeprefix("bearer "), (None, 0))
        return user if expiry > time.time() else None

    def _work(self):
        while not self._stopped.wait(_TICK):
            with self.lock:
                try:
                    self.director.tick()
                except Exception:
                    self.errors.append(traceback.format_exc())


def _basic(request):
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    return tuple(base64.b64decode(encoded).decode().split(":", 1)) if scheme == "Basic" else (None, None)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def finish_request(self, request, address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self.simulator.tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, address)

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):  # a client that was killed, or that distrusts us
            self.simulator.errors.append(traceback.format_exc())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url, length = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, self.rfile.read(length))
        answer = self.server.simulator.answer(request) if len(request.body) == length else None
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

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *args):
        """Tests read the state instead."""
