"""Single HTTP calls to a director: logging in, and turning its answers into our errors."""

import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

import requests

from deployer import web
from deployer.caching import cached_property
from deployer.clock import Clock
from deployer.errors import Refused, Transient
from deployer.quoting import to_base64
from deployer.targets.bosh.connection import Connection, JumpBox
from deployer.targets.bosh.tunnel import Tunnel

YAML = {"Content-Type": "text/yaml"}
JSON = {"Content-Type": "application/json"}
TARBALL = {"Content-Type": "application/x-compressed"}
_TOO_LITTLE_SCOPE = 600000
_TIMEOUT = (10.0, 120.0)  # the diff of a large manifest is worked out while we wait


class Rejected(Refused):
    """The director understood the request and said no."""

    def __init__(self, cause: str, status: int, code: int | None) -> None:
        super().__init__("rejected", cause)
        self.status = status
        self.code = code  # None when the answer was plain text


def route(*segments: object) -> str:
    return "".join(f"/{quote(str(segment), safe='*')}" for segment in segments)


def decoded(response: requests.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise Transient(f"{response.url.partition('?')[0]} did not answer with JSON") from None


class Director:
    """Each call is one attempt, and may raise `Transient`."""

    def __init__(self, connection: Connection, hide: Callable[[str], None], clock: Clock | None = None) -> None:
        self.url = connection.url
        self._connection = connection
        self._hide = hide
        proxy = connection.proxy
        self._proxy = Tunnel(proxy, clock or Clock()) if isinstance(proxy, JumpBox) else proxy
        self._refresh_token = connection.refresh_token
        self._authorization: str | None = None
        self._logging_in = threading.Lock()  # the lock is renewed from another thread
        self._session = web.Session()
        ca_cert = connection.ca_cert
        self._session.verify = web.ca_file(ca_cert.encode()) if "-----BEGIN" in ca_cert else ca_cert or True
        for secret in (connection.secret, connection.refresh_token, connection.access_token):
            hide(secret)

    @cached_property
    def info(self) -> dict[str, Any]:
        response = self._send("GET", f"{self.url}/info")
        info = decoded(response) if response.status_code == 200 else None
        if not isinstance(info, dict) or "user_authentication" not in info:
            raise Refused("not-a-director", f"{self.url}/info answered {response.status_code}, unlike a director")
        return info

    def has_config_server(self) -> bool:
        return bool(self.info.get("features", {}).get("config_server", {}).get("status"))

    def now(self) -> float:
        return self._session.server_time()

    def get(self, path: str, **params: Any) -> Any:
        return decoded(self.call("GET", path, params=params))

    def call(
        self, method: str, path: str, headers: Mapping[str, str] = {}, accept: int | None = None, **request: Any
    ) -> requests.Response:
        """`accept` is an error status that the caller reads by itself."""
        stale = None
        for _ in range(2):  # a token can expire at any time
            stale = self._login(stale)
            response = self._send(method, self.url + path, headers={**headers, "Authorization": stale}, **request)
            if response.status_code != 401 or not self._uaa or _error(response)[0] == _TOO_LITTLE_SCOPE:
                break
        if response.status_code < 400 or response.status_code == accept:
            return response
        code, text = _error(response)
        if code == _TOO_LITTLE_SCOPE:
            raise Refused("forbidden", f"the director does not let this client {method} {path}: {text}")
        if response.status_code == 401:
            raise Refused("unauthorized", f"{self.url} does not accept the credentials: {text}")
        raise Rejected(f"the director refused {method} {path}: {text}", response.status_code, code)

    def _send(self, method: str, url: str, file: Path | None = None, **request: Any) -> requests.Response:
        """`file` is sent as the body, without reading it into memory."""
        proxy = self._proxy.proxy() if isinstance(self._proxy, Tunnel) else self._proxy
        request["timeout"] = _TIMEOUT if file or url.endswith("/diff") else None
        try:
            with file.open("rb") if file else nullcontext(request.pop("data", None)) as data:
                response = self._session.request(
                    method, url, proxies={"https": proxy} if proxy else None, data=data, **request
                )
        except Transient as error:
            if isinstance(self._proxy, Tunnel):
                raise Transient(f"{error}, {self._proxy.describe()}", error.retry_after) from error
            raise
        if response.status_code >= 500:
            raise Transient(f"{url} answered {response.status_code}: {response.text.strip()[:300]}")
        return response

    @property
    def _uaa(self) -> str | None:
        how = self.info["user_authentication"]
        return str(how["options"]["url"]).rstrip("/") if how.get("type") == "uaa" else None

    def _login(self, stale: str | None) -> str:
        with self._logging_in:
            if self._authorization is None or self._authorization == stale:
                self._authorization = self._new_authorization()
            return self._authorization

    def _new_authorization(self) -> str:
        login = self._connection
        if login.client and self._uaa:
            return self._token(login.client, login.secret, {"grant_type": "client_credentials"})
        if login.client:
            return _basic(login.client, login.secret)
        if self._uaa and self._refresh_token:
            return self._token("bosh_cli", "", {"grant_type": "refresh_token", "refresh_token": self._refresh_token})
        if self._uaa and login.access_token:
            return f"bearer {login.access_token}"
        cause = f"there are no credentials for {self.url}: set BOSH_CLIENT and BOSH_CLIENT_SECRET, or `bosh log-in`"
        raise Refused("unauthorized", cause)

    def _token(self, client: str, secret: str, form: dict[str, str]) -> str:
        if not str(self._uaa).startswith("https://"):
            raise Refused("tls", f"the director's UAA, {self._uaa}, does not use TLS")
        # UAA versions differ on whether they decode the secret, so it may take both spellings.
        for spelling in dict.fromkeys((secret, quote_plus(secret))):
            headers = {"Authorization": _basic(client, spelling), "Accept": "application/json"}
            response = self._send("POST", f"{self._uaa}/oauth/token", data=form, headers=headers)
            if response.status_code == 200:
                break
        else:
            advice = "Check BOSH_CLIENT_SECRET" if self._connection.client else "Run `bosh log-in` again"
            raise Refused("unauthorized", f"{self._uaa} refused to log in {client} ({response.status_code}). {advice}")
        grant = decoded(response)
        self._refresh_token = grant.get("refresh_token") or self._refresh_token
        self._hide(grant["access_token"])
        self._hide(self._refresh_token)
        return f"{grant.get('token_type', 'bearer')} {grant['access_token']}"


def _basic(user: str, password: str) -> str:
    return "Basic " + to_base64(f"{user}:{password}")


def _error(response: requests.Response) -> tuple[int | None, str]:
    try:
        body = response.json()
        return body["code"], body["description"]
    except (ValueError, KeyError, TypeError):
        return None, response.text.strip()[:300] or f"status {response.status_code}"
