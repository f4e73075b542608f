"""Calls to Nomad's HTTP API, with its errors translated into ours."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import requests
from nomad.api.base import Requester
from nomad.api.exceptions import BaseNomadException

from deployer.errors import Refused, Transient
from deployer.retry import Retry
from deployer.web import TIMEOUT, Session

Json = dict[str, Any]

# Nomad answers 500 to nearly everything, so only the text tells a passing fault from a lasting one.
_PASSING = re.compile(
    r"no cluster leader|not ready to serve|leadership (lost|transfer)|node is not the leader|\bEOF\b|timed out"
    r"|timeout|connection (refused|reset)|broken pipe|failed to get conn|no servers|raft is already shutdown"
    r"|session shutdown|stream closed|internal server error|^\s*<|^\s*$",
    re.IGNORECASE,
)
_LASTING = re.compile(r"No path to region|ACL token|Permission denied|namespace")
_RIGHTS = {
    "var": 'read, write and destroy on the variables "deployer/*" (or put `state: local` in the plan)',
    "client": "read-logs",
    "node": 'node { policy = "write" }',
    "allocation": "read-job, and alloc-lifecycle to stop one",
}


class Rejected(Refused):
    """Nomad's own no, with its status and text."""

    def __init__(self, status: int, text: str, cause: str) -> None:
        super().__init__("permission" if status in (401, 403) else "rejected", cause)
        self.status = status
        self.text = text


def is_about_the_job(text: str) -> bool:
    return bool(re.search(r"errors? occurred|validation failed", text, re.IGNORECASE))


def segment(name: str) -> str:
    return quote(name, safe="")


class Api:
    """Bound to one namespace and region, which every call carries."""

    def __init__(self, session: Session, url: str, retry: Retry, namespace: str, region: str | None) -> None:
        self.session = session
        self.url = url
        self.retry = retry
        self.namespace = namespace
        self.region = region
        self._nomad = Requester(address=url, session=session, verify=session.verify, cert=session.cert)

    def within(self, namespace: str, region: str | None) -> "Api":
        return Api(self.session, self.url, self.retry, namespace, region)

    def call(self, method: str, path: str, body: Any = None, timeout: Any = TIMEOUT, **query: Any) -> requests.Response:
        """One attempt."""
        query = {"namespace": self.namespace, "region": self.region, **query}
        try:
            response: requests.Response = self._nomad._request(
                method, f"v1/{path}", query, json=body, timeout=timeout, allow_redirects=False
            )
        except BaseNomadException as error:
            raise self._translate(error.nomad_resp, method, path) from None
        if response.status_code >= 300:
            raise self._translate(response, method, path)
        return response

    def send(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """One attempt, giving the answer's JSON."""
        response = self.call(method, path, body, **query)
        try:
            return response.json() if response.content else None
        except ValueError:
            raise Transient(f"{self.url} did not answer /v1/{path} with JSON; is it Nomad?") from None

    def find(self, path: str, **query: Any) -> Any:
        """One attempt. None if Nomad itself says that there is no such thing."""
        try:
            return self.send("GET", path, **query)
        except Rejected as error:
            if error.status == 404 and re.search(r"(job|versions|alloc|variable|node) not found", error.text):
                return None
            raise

    def get(self, path: str, **query: Any) -> Any:
        return self.retry.read(lambda: self.find(path, **query))

    def ask(self, path: str, body: Any) -> Any:
        """A POST that changes nothing."""
        return self.retry.read(lambda: self.send("POST", path, body))

    def change(self, method: str, path: str, body: Any, landed: Callable[[], Any] | None, **query: Any) -> Any:
        try:
            return self.retry.write(lambda: self.send(method, path, body, **query) or {}, landed)
        except Rejected as error:
            # A 500 that we do not know may still have come after the write.
            if error.status >= 500 and landed and (found := self.retry.read(landed)) is not None:
                return found
            raise

    def _translate(self, response: requests.Response, method: str, path: str) -> Exception:
        status, text = response.status_code, response.text.strip().replace("rpc error: ", "")
        unexplained = status > 500 or (_PASSING.search(text) and not is_about_the_job(text))
        if status >= 500 and (unexplained or (method == "GET" and not _LASTING.search(text))):
            return Transient(f"Nomad answered {status} to {method} /v1/{path}: {text[:300]}")
        if status == 403 and "denied" in text.lower():
            right = _RIGHTS.get(path.partition("/")[0], "read-job and submit-job")
            cause = f'Nomad refused {method} /v1/{path}. In the namespace "{self.namespace}" the token needs {right}'
            return Rejected(status, text, cause)
        return Rejected(status, text, f"Nomad answered {status} to {method} /v1/{path}: {text[:2000]}")
