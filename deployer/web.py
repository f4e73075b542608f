"""HTTP sessions that follow no redirect, so that credentials go only where they were sent."""

import time
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from deployer.errors import Refused, Transient, retry_after
from deployer.tls import is_passing

TIMEOUT = (5.0, 30.0)
_BUSY = {408, 429, 502, 503, 504}


class Pool(HTTPAdapter):
    """Connections that sessions may share. With `most`, a call waits until one to its server is free."""

    def __init__(self, server_name: str | None = None, most: int | None = None) -> None:
        self._server_name = server_name
        super().__init__(pool_maxsize=most or 32, pool_block=bool(most))

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        if self._server_name and host["scheme"] == "https":
            return host, {**pool, "server_hostname": self._server_name, "assert_hostname": self._server_name}
        return host, pool


class Session(requests.Session):
    """Makes one attempt with a deadline. Raises `Transient` for what another attempt may cure."""

    def __init__(self, pool: Pool | None = None) -> None:
        super().__init__()
        self.adapters.update(dict.fromkeys(self.adapters, pool or Pool()))
        self.auth = lambda request: request  # keeps ~/.netrc from replacing an Authorization header
        self._clock_offset = 0.0
        self._environment: dict[str, Any] = {}

    def merge_environment_settings(self, url: Any, *settings: Any) -> Any:
        """Once for each server, since searching the environment for proxies costs as much as a request."""
        key = repr((urlsplit(url)[:2], settings, self.verify, self.cert))
        if key not in self._environment:
            self._environment[key] = super().merge_environment_settings(url, *settings)
        return self._environment[key]

    def get_redirect_target(self, resp: requests.Response) -> None:
        return None

    def request(self, method: Any, url: Any, *args: Any, **kwargs: Any) -> requests.Response:
        kwargs["timeout"] = kwargs.get("timeout") or TIMEOUT
        if kwargs.get("verify") is None and self.verify is not True:
            kwargs["verify"] = self.verify  # or REQUESTS_CA_BUNDLE would replace it
        try:
            response = super().request(method, url, *args, **kwargs)
        except requests.RequestException as error:
            raise _translate(error, str(url)) from error
        except OSError as error:  # an unreadable certificate file
            raise Refused("tls", str(error)) from error
        self._note_time(response)
        if response.status_code in _BUSY:
            raise Transient(
                f"{url} answered {response.status_code}: {response.text.strip()[:300]}",
                retry_after(response.headers),
            )
        return response

    def server_time(self) -> float:
        """The time on the server's clock, up to a second behind."""
        return time.time() + self._clock_offset

    def _note_time(self, response: requests.Response) -> None:
        try:
            stamp = parsedate_to_datetime(response.headers.get("Date", "")).timestamp()
        except ValueError:
            return
        offset = stamp - time.time()
        self._clock_offset = offset if abs(offset) > 2 else 0.0  # the header has whole seconds only


def root_cause(error: BaseException) -> BaseException:
    while (deeper := error.__cause__ or error.__context__) is not None:
        error = deeper
    return error


def _translate(error: requests.RequestException, url: str) -> Exception:
    root = root_cause(error)
    if isinstance(error, requests.exceptions.SSLError) and not is_passing(root):
        return Refused("tls", f"TLS to {url} failed: {root}")
    if isinstance(error, ValueError):
        return Refused("bad-address", f"cannot call {url}: {error}")
    return Transient(f"no answer from {url}: {root}")
