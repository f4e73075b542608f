"""Single attempts at the manager's REST API, with its errors as ours."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import requests

from deployer.contracts.context import Context
from deployer.errors import Refused, Transient, Unfinished
from deployer.quoting import to_base64
from deployer.targets.cloudify.connection import Connection
from deployer.tls import silence_unverified_warning
from deployer.web import Session

Json = dict[str, Any]
PAGE = 1000  # the most that managers up to 4.5 accept
SLOW = (5.0, 150.0)  # old managers parse a blueprint before they answer
_TOO_EARLY = ("deployment_environment_creation_pending_error", "deployment_environment_creation_in_progress_error")


class ApiError(Refused):
    """The manager said no. Its traceback is dropped, since it can hold inputs."""

    def __init__(self, status: int, code: str, message: str) -> None:
        reason = {401: "unauthorized", 403: "forbidden"}.get(status) or code.removesuffix("_error").replace("_", "-")
        super().__init__(reason, message, retryable=code == "existing_running_execution_error")
        self.status = status
        self.code = code


def path(*parts: str) -> str:
    return "/".join(quote(part, safe="") for part in parts)


class Client:
    def __init__(self, connection: Connection, context: Context) -> None:
        self.watching = False  # work is under way, so a refused login leaves its fate unknown
        self.session = Session()
        self.session.verify = connection.verify
        self.connection = connection
        self._context = context
        self._token = connection.token
        self._basic = to_base64(f"{connection.username}:{connection.password}")
        for secret in (connection.token, connection.password, self._basic if connection.password else None):
            context.hide(secret)
        if connection.verify is False and connection.url.startswith("https"):
            silence_unverified_warning()
            context.warn("CLOUDIFY_SSL_TRUST_ALL is set, so the manager's certificate is not verified")

    def call(self, method: str, route: str, params: Json | None = None, **request: Any) -> Json:
        return self._answer(self._send(method, route, params, **request), f"{method} /{route}")

    def download(self, route: str) -> bytes:
        response = self._send("GET", route, None, timeout=SLOW)
        if response.status_code != 200:
            self._answer(response, f"GET /{route}")
        return response.content

    def _send(self, method: str, route: str, params: Json | None, **request: Any) -> requests.Response:
        token, connection = self._token, self.connection
        login = {"Authentication-Token": token} if token else {"Authorization": f"Basic {self._basic}"}
        url = f"{connection.url}/api/v3.1/{route}"
        headers = {"Tenant": connection.tenant, **login}
        response = self.session.request(method, url, params=params, headers=headers, **request)
        if response.status_code == 401 and token and connection.username and connection.password:
            self._token = ""
            self._context.warn("the manager refused the token; going on with the password")
            return self._send(method, route, params, **request)
        return response

    def find(self, route: str) -> Json | None:
        try:
            return self.call("GET", route)
        except ApiError as error:
            if error.code != "not_found_error":  # a proxy's 404 says nothing about the manager
                raise
            return None

    def pages(self, route: str, params: Json, offset: int = 0) -> Iterator[Json]:
        """Every item from `offset` on. The manager may give fewer in a page than were asked for."""
        while True:
            page = self.call("GET", route, {**params, "_size": PAGE, "_offset": offset})
            try:
                items, total = page["items"], page["metadata"]["pagination"]["total"]
            except (KeyError, TypeError):
                raise Transient(f"the answer to GET /{route} is not a list") from None
            yield from items
            offset += len(items)
            if not items or offset >= total:
                return

    def _answer(self, response: requests.Response, what: str) -> Json:
        status = response.status_code
        try:
            body = {} if status == 204 else response.json()
        except ValueError:
            body = None
        if 200 <= status < 300:
            if not isinstance(body, dict):
                raise Transient(f"the answer to {what} is not JSON. Is {self.connection.url} a Cloudify manager?")
            return body
        if 300 <= status < 400:
            where = response.headers.get("Location", "another address")
            raise Refused("redirected", f"{self.connection.url} redirects to {where}; give the final address")
        body = body if isinstance(body, dict) else {}
        code, text = str(body.get("error_code") or f"http_{status}"), body.get("message") or response.reason
        message = f"the manager answered {what} with {status} {code}: {text}"
        if status >= 500 or code in _TOO_EARLY:
            raise Transient(message)
        if status == 401 and self.watching:
            raise Unfinished("lost-sight", f"{message}\nThe manager carries on. Run again with fresh credentials")
        raise ApiError(status, code, message)
