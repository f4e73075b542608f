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
import re
import secrets
import threading
import time
from urllib.parse import parse_qsl

import requests

from integration.bosh import jobs
from integration.bosh.api import Request, not_found, route
from integration.bosh.deploying import locked
from integration.bosh.model import Director, DirectorError, Task
from integration.simulation.serving import Service
from testkit.waiting import eventually

CLIENT, READER, TEAM, SECRET = "admin", "reader", "team-admin", "director-s3cret"
REFRESH_TOKEN = "a-stored-refresh-token"
_LOGINS = [(user, SECRET) for user in (CLIENT, READER, TEAM)]
_NOT_FOR_TEAMS = r"GET /(locks|resources/)|DELETE /task/|(POST|DELETE) /(releases|stemcells)"
_TICK = 0.005


class Simulator(Service):
    def __init__(self, auth="basic"):
        super().__init__(_TICK)
        self.auth = auth
        self.director = Director()
        self.lock = threading.RLock()  # hold it to change several things at once while tasks run
        self.writes = []
        self.before_write = self.after_write = lambda request: False
        self.tokens = {}  # to (client, expiry)
        self.token_seconds = 120.0
        self.port_in_redirects = True
        self.uaa_url = self.url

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

    def advance(self):
        with self.lock:
            self.director.tick()

    def serve(self, method, url, headers, body):
        request = Request(method, url.path, dict(parse_qsl(url.query)), headers, body)
        if request.path in ("/info", "/oauth/token"):
            return self._shape(self._info(request) if request.path == "/info" else self._grant(request), request)
        user = self._user(request)
        writes = request.method != "GET" and not request.path.endswith("/diff")
        if user is None:
            return 401, f"Not authorized: '{request.path}'\n", {}
        if (writes and user == READER) or (user == TEAM and re.match(_NOT_FOR_TEAMS, str(request))):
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
        for method, consumes, handler, arguments in route.at(request.path):
            if method == request.method and consumes in (None, request.headers.get("Content-Type")):
                try:
                    return handler(self.director, request, *arguments)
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
        elif form != {"grant_type": "client_credentials"} or client not in _LOGINS:
            return 401, json.dumps({"error": "unauthorized", "error_description": "Bad credentials"})
        token = secrets.token_hex(16)
        self.tokens[token] = (client[0], time.time() + self.token_seconds)
        return {"access_token": token, "token_type": "bearer", "expires_in": self.token_seconds}

    def _user(self, request):
        if self.auth == "basic":
            user, password = _basic(request)
            return user if (user, password) in _LOGINS else None
        user, expiry = self.tokens.get(request.headers.get("Authorization", "").removeprefix("bearer "), (None, 0))
        return user if expiry > time.time() else None


def _basic(request):
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    return tuple(base64.b64decode(encoded).decode().split(":", 1)) if scheme == "Basic" else (None, None)
