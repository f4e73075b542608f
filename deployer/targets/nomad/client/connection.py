"""A session for Nomad, set up from the step and from the CLI's environment variables."""

import os
import socket
from functools import cache
from pathlib import Path
from typing import Any

import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth

from deployer.contracts.context import Context
from deployer.errors import Invalid
from deployer.targets.nomad.settings import NomadSettings
from deployer.tls import silence_unverified_warning
from deployer.web import Pool, Session, ca_file

_MOST_CONNECTIONS = 80  # for all steps together; Nomad allows an address 100
_GO_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_SOCKET_URL = "http://nomad.socket"


def address_of(settings: NomadSettings) -> str:
    address = (settings.address or os.environ.get("NOMAD_ADDR") or "http://127.0.0.1:4646").strip().rstrip("/")
    if not address.startswith(("http://", "https://", "unix://")):
        raise Invalid(f"the Nomad address `{address.rpartition('@')[2]}` must start with http://, https:// or unix://")
    try:
        urllib3.util.parse_url(address)
    except ValueError:
        raise Invalid(f"the Nomad address `{address.rpartition('@')[2]}` is not a valid URL") from None
    return address


def connect(settings: NomadSettings, context: Context) -> tuple[Session, str]:
    """The session, and the URL to call through it."""

    def file(setting: str | None, *variables: str) -> str | None:
        return str(context.sources.path(setting)) if setting else next(filter(None, map(os.getenv, variables)), None)

    address = address_of(settings)
    context.sources.require_known(f"{address} {settings.token}")
    session = Session(_shared_pool(settings.tls_server_name or os.getenv("NOMAD_TLS_SERVER_NAME")))
    token = (settings.token or os.getenv("NOMAD_TOKEN", "")).strip()
    context.hide(token)
    if not (token.isascii() and token.isprintable()):
        raise Invalid("the Nomad token holds characters that no token has")
    session.headers.update({"X-Nomad-Token": token} if token else {})
    parsed = urllib3.util.parse_url(address) if "@" in address else None
    if credentials := (parsed and parsed.auth) or os.getenv("NOMAD_HTTP_AUTH"):
        user, _, password = credentials.partition(":")
        context.hide(password)
        session.auth = HTTPBasicAuth(user.encode(), password.encode())
        address = address.replace(f"{credentials}@", "", 1)

    skip = os.getenv("NOMAD_SKIP_VERIFY") in _GO_TRUE if settings.skip_verify is None else settings.skip_verify
    authority = file(settings.ca_cert, "NOMAD_CACERT", "NOMAD_CAPATH")
    if skip and address.startswith("https"):
        silence_unverified_warning()
        context.warn("Nomad's TLS certificate is not verified")
        session.verify = False
    elif authority:
        session.verify = _bundle(Path(authority)) if Path(authority).is_dir() else authority
    certificate, key = file(settings.client_cert, "NOMAD_CLIENT_CERT"), file(settings.client_key, "NOMAD_CLIENT_KEY")
    if bool(certificate) != bool(key):
        raise Invalid("a client certificate for Nomad needs both NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY")
    session.cert = (certificate, key) if certificate and key else None

    if address.startswith("unix://"):
        session.trust_env = False
        session.mount(_SOCKET_URL, _SocketAdapter(address.removeprefix("unix://")))
        return session, _SOCKET_URL
    return session, address


@cache
def _shared_pool(server_name: str | None) -> Pool:
    return Pool(server_name, _MOST_CONNECTIONS)


def _bundle(folder: Path) -> str:
    """Nomad reads every file in NOMAD_CAPATH; OpenSSL would read only those with hashed names."""
    return ca_file(b"\n".join(file.read_bytes() for file in sorted(folder.rglob("*")) if file.is_file()))


class _SocketAdapter(HTTPAdapter):
    def __init__(self, path: str) -> None:
        class Connection(urllib3.connection.HTTPConnection):
            def connect(self) -> None:
                self.sock = socket.socket(socket.AF_UNIX)
                self.sock.settimeout(self.timeout)
                self.sock.connect(path)

        super().__init__()
        self._pool = urllib3.HTTPConnectionPool("localhost", maxsize=8)
        self._pool.ConnectionCls = Connection

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> urllib3.HTTPConnectionPool:
        return self._pool
