"""python-nomad's endpoints, with the one retry policy and with its errors translated into ours."""

import copy
import re
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

import nomad.api
import requests
from nomad.api.exceptions import BaseNomadException

from deployer.errors import Refused, Transient
from deployer.retry import Retry
from deployer.web import TIMEOUT, Session

T = TypeVar("T")

# Nomad answers 500 to nearly everything, so only the text tells a transient fault from a permanent one.
_TRANSIENT = re.compile(
    r"no cluster leader|not ready to serve|leadership (lost|transfer)|node is not the leader|\bEOF\b|timed out"
    r"|timeout|connection (refused|reset)|broken pipe|failed to get conn|no servers|raft is already shutdown"
    r"|session shutdown|stream closed|internal server error|^\s*<|^\s*$",
    re.IGNORECASE,
)
_PERMANENT = re.compile(r"No path to region|ACL token|Permission denied|namespace")
# Before it stores a job, Nomad writes its gateways to Consul, and older servers look up its Consul and Vault tokens.
_DEPENDENCY = re.compile(
    r'(?P<Consul>"http[^"]*/v1/(?:config|acl/token/self)\b|Unexpected response code: 5)'
    r'|(?P<Vault>"http[^"]*/v1/auth/token/lookup)'
)
_RIGHTS = {
    "var": 'read, write and destroy on the variables "deployer/*" (or put `state: local` in the plan)',
    "vars": 'list on the variables "deployer/*"',
    "client": "read-logs",
    "node": 'node { policy = "write" }',
    "allocation": "read-job, and alloc-lifecycle to stop one",
}


class Rejected(Refused):
    """An error answer from Nomad, with its status and text."""

    def __init__(self, status: int, text: str, cause: str) -> None:
        super().__init__("permission" if status in (401, 403) else "rejected", cause)
        self.status = status
        self.text = text


class DependencyDown(Rejected):
    """Nomad did not take a job, because a service that it must call first has failed."""

    def __init__(self, service: str, text: str) -> None:
        cause = f"Nomad did not register the job, because its call to {service} failed: {text[:300]}"
        super().__init__(500, text, cause)
        self.reason, self.retryable = "dependency-down", True


def is_about_the_job(text: str) -> bool:
    return bool(re.search(r"errors? occurred|validation failed", text, re.IGNORECASE))


def segment(name: str) -> str:
    """python-nomad puts IDs into paths as they are."""
    return quote(name, safe="")


class Api:
    """Bound to one namespace and region. `nomad.Nomad` is not used, since it would fill gaps from the environment."""

    def __init__(self, session: Session, url: str, retry: Retry, namespace: str, region: str | None) -> None:
        self.session = session
        self.url = url
        self.retry = retry
        self.namespace = namespace
        self.region = region
        session.hooks["response"] = [_refuse_redirect]
        shared = {"address": url, "session": session, "verify": session.verify, "cert": session.cert}
        shared |= {"namespace": namespace, "region": region, "timeout": TIMEOUT}
        self.agent = nomad.api.Agent(**shared)
        self.allocation = nomad.api.Allocation(**shared)
        self.client = nomad.api.Client(**shared)
        self.deployment = nomad.api.Deployment(**shared)
        self.event = nomad.api.Event(**shared)
        self.job = nomad.api.Job(**shared)
        self.jobs = nomad.api.Jobs(**shared)
        self.node = nomad.api.Node(**shared)
        self.nodes = nomad.api.Nodes(**shared)
        self.variable = nomad.api.Variable(**shared)
        self.variables = nomad.api.Variables(**shared)

    def within(self, namespace: str, region: str | None) -> "Api":
        return Api(self.session, self.url, self.retry, namespace, region)

    def once(self, call: Callable[[], T]) -> T:
        """Make one attempt."""
        try:
            return call()
        except BaseNomadException as error:
            raise self._translate(error.nomad_resp) from None
        except requests.JSONDecodeError:
            raise Transient(f"{self.url} did not answer with JSON; is it Nomad?") from None

    def find(self, call: Callable[[], Any]) -> Any:
        """Make one attempt. None if Nomad itself says that there is no such thing."""
        try:
            return self.once(call)
        except Rejected as error:
            if error.status == 404 and re.search(r"(job|versions|alloc|variable|node) not found", error.text):
                return None
            raise

    def read(self, call: Callable[[], Any]) -> Any:
        """`find`, with retries. For calls that change nothing."""
        return self.retry.read(lambda: self.find(call))

    def read_briefly(self, call: Callable[[], T]) -> T:
        """With the fewest retries, for what a run can do without."""
        return self._impatient().read(lambda: self.once(call))

    def write_briefly(self, call: Callable[[], T]) -> T:
        """The same, for a change that may be sent twice."""
        return self._impatient().write(lambda: self.once(call))

    def _impatient(self) -> Retry:
        retry = copy.copy(self.retry)
        retry.patience = 0
        return retry

    def write(self, call: Callable[[], Any], landed: Callable[[], Any] | None = None) -> Any:
        """Make a change once. `landed` looks it up after a lost answer."""
        try:
            return self.retry.write(lambda: self.once(call), landed)
        except Rejected as error:
            # A 500 that we do not know may still have come after the write.
            if error.status >= 500 and landed and (found := self.retry.read(landed)) is not None:
                return found
            raise

    def _translate(self, response: requests.Response) -> Exception:
        status, text = response.status_code, response.text.strip().replace("rpc error: ", "")
        method, path = response.request.method, response.request.path_url.partition("?")[0].partition("/v1/")[2]
        registers = method == "POST" and (path == "jobs" or path.endswith("/revert"))
        if status == 500 and registers and (dependency := _DEPENDENCY.search(text)):
            return DependencyDown(str(dependency.lastgroup), text)
        unexplained = status > 500 or (_TRANSIENT.search(text) and not is_about_the_job(text))
        if status >= 500 and (unexplained or (method == "GET" and not _PERMANENT.search(text))):
            return Transient(f"Nomad answered {status} to {method} /v1/{path}: {text[:300]}")
        if status == 403 and "denied" in text.lower():
            right = _RIGHTS.get(path.partition("/")[0], "read-job and submit-job")
            cause = f'Nomad refused {method} /v1/{path}. In the namespace "{self.namespace}" the token needs {right}'
            return Rejected(status, text, cause)
        return Rejected(status, text, f"Nomad answered {status} to {method} /v1/{path}: {text[:2000]}")


def _refuse_redirect(response: requests.Response, **_: Any) -> None:
    """python-nomad takes any status below 400 for success."""
    if 300 <= response.status_code < 400:
        where = response.headers.get("Location", "").partition("?")[0]
        cause = (
            f"Nomad's address answered {response.status_code}, a redirect to {where}, which the token must not follow"
        )
        raise Refused("redirect", f"{cause}. Give the address of the API itself")
