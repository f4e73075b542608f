"""HTTP sessions that follow no redirect, so that credentials go only where they were sent."""

import atexit
import tempfile
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from deployer.errors import Refused, Transient, retry_after
from deployer.server_clock import ServerClock
from deployer.tls import is_transient, new_context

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

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
        if conn.scheme == "https":
            conn.ConnectionCls = partial(_tls_connection, type(conn).ConnectionCls, bool(verify))


def _tls_connection(kind: Any, verify: bool, **options: Any) -> Any:
    """Each has a context of its own, since urllib3 loads the CA and the client's certificate into it."""
    return kind(**{"ssl_context": new_context(verify=verify), **options})


class Session(requests.Session):
    """Makes one attempt with a deadline. Raises `Transient` for what another attempt may cure."""

    def __init__(self, pool: Pool | None = None) -> None:
        super().__init__()
        self.adapters.update(dict.fromkeys(self.adapters, pool or Pool()))
        self.auth = lambda request: request  # keeps ~/.netrc from replacing an Authorization header
        self._server_clock = ServerClock()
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
        self._server_clock.note(response.headers)
        if response.status_code in _BUSY:
            raise Transient(
                f"{url} answered {response.status_code}: {response.text.strip()[:300]}",
                retry_after(response.headers),
            )
        return response

    @property
    def knows_server_time(self) -> bool:
        return self._server_clock.is_set

    def server_time(self) -> float:
        """The time on the server's clock, up to a second behind."""
        return self._server_clock.now()


@cache
def ca_file(pem: bytes) -> str:
    """requests takes trusted certificates only from a file. This one lasts as long as the process."""
    file = tempfile.NamedTemporaryFile(suffix=".pem")  # noqa: SIM115
    atexit.register(file.close)
    file.write(pem)
    file.flush()
    return file.name


def root_cause(error: BaseException) -> BaseException:
    while (deeper := error.__cause__ or error.__context__) is not None:
        error = deeper
    return error


def _translate(error: requests.RequestException, url: str) -> Exception:
    root = root_cause(error)
    if isinstance(error, requests.exceptions.SSLError) and not is_transient(root):
        return Refused("tls", f"TLS to {url} failed: {root}")
    if isinstance(error, ValueError):
        return Refused("bad-address", f"cannot call {url}: {error}")
    return Transient(f"no answer from {url}: {root}")
