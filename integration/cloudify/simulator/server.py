"""The simulator's server and clock, and what tests use to steer and inspect it."""

import base64
import itertools
import json
import secrets
import signal
import threading
from urllib.parse import parse_qs

from integration.cloudify.simulator import catalog_routes, deployment_routes  # noqa: F401 - they add the routes
from integration.cloudify.simulator.routing import Request, route
from integration.cloudify.simulator.state import NOT_LIVE, ApiError, Fault, Tenant, set_state
from integration.simulation.serving import Service

USER, PASSWORD = "operator", "correct-horse-9"


class Simulator(Service):
    """`version` is what it reports; `like` is the release that it behaves as, for a community build."""

    def __init__(self, folder, version="7.0.4", *, like=None, tls=True, tick=0.01):
        super().__init__(tick, tls)
        self.folder, self.version = folder, version
        self.release = tuple(map(int, (like or version).split(".")))
        self.tenants = {name: Tenant(name) for name in ("default_tenant", "other")}
        self.tenant = self.tenants["default_tenant"]
        self.resources = {}
        self.tokens = {}  # each with whether it is still valid
        self.writes = []  # every request but GET that was accepted
        self.work = []
        self.changed = threading.Condition()  # hold it to read or change state while a workflow runs
        # What tests may set:
        self.faults = []
        self.default_page_size = 1000
        self.largest_page = None  # cuts every page, whatever size was asked for
        self.deaf_to = set()  # such as "cancelling": an execution stays in that status
        self.dependents = {}  # a deployment's ID, with those of the deployments that use it
        self.imported = set()  # blueprints that another one imports
        self.denied = set()  # rights such as "secret_create"
        self.maintenance = False
        self.before = None  # called with each request; it may raise ApiError
        self.after = None  # called once a request has taken effect; if it returns true, the answer is lost
        folder.mkdir(parents=True, exist_ok=True)
        self.ca_file = str(folder / f"ca-{self.port}.pem") if tls else None
        if tls:
            self.ca.cert_pem.write_to_path(self.ca_file)

    def environment(self, port=None):
        """As the `cfy` CLI would be set up: a profile, and credentials in variables. `port` may be a proxy's."""
        root = self.folder / f"cfy-{port or self.port}"
        profile = root / ".cloudify" / "profiles" / "simulator"
        profile.mkdir(parents=True, exist_ok=True)
        address = {"manager_ip": "127.0.0.1", "rest_port": port or self.port, "rest_protocol": self.protocol}
        (profile / "context.json").write_text(json.dumps({**address, "rest_certificate": self.ca_file}))
        (root / ".cloudify" / "active.profile").write_text("simulator\n")
        return {"CFY_WORKDIR": str(root), "CLOUDIFY_USERNAME": USER, "CLOUDIFY_PASSWORD": PASSWORD}

    def settings(self):
        """The keys of a step that needs no environment."""
        return {"manager": self.url, "username": USER, "password": PASSWORD, "ca_cert": self.ca_file}

    def issue_token(self):
        token = f"ctok-{secrets.token_hex(16)}"
        self.tokens[token] = True
        return token

    def expire_tokens(self):
        self.tokens = dict.fromkeys(self.tokens, False)

    def fail(self, operation, **which):
        """A lifecycle operation such as `start`, or upload, create_environment, delete_environment, or an update's
        two halves: prepare_update, which stores nothing, and update.
        """
        self.faults.append(Fault(operation, **which))
        return self.faults[-1]

    def hang(self, operation, **which):
        """Until the fault's `times` is set to 0."""
        return self.fail(operation, hangs=True, **which)

    def instances(self, deployment, node=None):
        with self.changed:
            found = sorted(self.tenant.instances_of(deployment), key=lambda instance: instance["id"])
            return [instance for instance in found if node in (None, instance["node_id"])]

    def states(self, deployment):
        return {instance["id"]: instance["state"] for instance in self.instances(deployment)}

    def set_state(self, instance_id, state):
        with self.changed:
            set_state(self.tenant.instances[instance_id], state)

    def workflows(self, deployment):
        """The deployment's executions, oldest first, without the system's own."""
        with self.changed:
            executions = self.tenant.executions_of(deployment)
            return [(e["workflow_id"], e["status"]) for e in executions if not e["is_system_workflow"]]

    def running(self, node):
        """The properties of each of a node's real resources that is running."""
        with self.changed:
            return [r.properties for r in self.resources.values() if r.node == node and r.running]

    def leaks(self):
        """The real resources that no live node instance knows of."""
        with self.changed:
            instances = [i for tenant in self.tenants.values() for i in tenant.instances.values()]
            known = {i["runtime_properties"].get("resource_id") for i in instances if i["state"] not in NOT_LIVE}
            return [resource for resource in self.resources.values() if resource.id not in known]

    def await_idle(self):
        with self.changed:
            assert self.changed.wait_for(lambda: not self.work, 60), "a workflow is still running"

    def kill_at(self, point, moment, start):
        """Start a run, and kill it just `before` or `after` its write of that number. False if it made fewer."""
        count, known = itertools.count(1), threading.Event()

        def strike(request):
            if request.method != "GET" and next(count) == point:
                known.wait()
                run.process.kill()
                run.process.wait()
                raise ConnectionResetError

        setattr(self, moment, strike)
        run = start()
        known.set()
        killed = run.finish().code == -signal.SIGKILL
        setattr(self, moment, None)
        return killed

    def advance(self):
        with self.changed:
            self.work[:] = [steps for steps in self.work if next(steps, steps) is not steps]
            self.changed.notify_all()

    def serve(self, method, url, headers, body):
        path = "version" if url.path == "/api/version" else url.path.removeprefix("/api/v3.1/")
        answer = self._answer(Request(self, method, path, parse_qs(url.query), headers, body))
        return answer and (*answer, {"Content-Type": "application/json"})

    def _answer(self, request):
        try:
            if self.before:
                self.before(request)
            with self.changed:
                status, body = self._route(request)
                encoded = body or b"" if isinstance(body, bytes | None) else json.dumps(body, default=str).encode()
                if request.method != "GET":
                    self.writes.append(request)
        except ApiError as error:
            traceback = "Traceback (most recent call last): ..." if self.release < (5, 0) else None
            body = {"message": str(error), "error_code": error.code, "server_traceback": traceback}
            return error.status, json.dumps(body).encode()
        return None if self.after and self.after(request) else (status, encoded)

    def _route(self, request):
        if self.maintenance:
            raise ApiError(503, "maintenance_mode_active", "Request rejected since maintenance mode is active")
        self._authenticate(request)
        matches = route.at(request.path)
        for method, _, handler, arguments in matches:
            if method == request.method:
                return handler(request, *arguments)
        raise ApiError(405, "method_not_allowed_error", "Not allowed") if matches else ApiError(404, None, "Not found")

    def _authenticate(self, request):
        token, basic = request.headers.get("Authentication-Token"), request.headers.get("Authorization")
        if token and not self.tokens.get(token):
            why = "Token is expired" if token in self.tokens else "Authentication failed, invalid authentication token"
            raise ApiError(401, "unauthorized_error", f"User unauthorized: {why}")
        if not token and basic != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode():
            why = "Authentication failed: wrong credentials" if basic else "No authentication info provided"
            raise ApiError(401, "unauthorized_error", f"User unauthorized: {why}")
        name = request.headers.get("Tenant")
        if name not in self.tenants:
            why = f"Tried to authenticate with invalid tenant name: {name}" if name else "tenant not provided"
            raise ApiError(403, "forbidden_error", f"Authorization failed: {why}")
        request.user, request.tenant = USER, self.tenants[name]
