"""Which director to call and as whom, found the way the `bosh` CLI finds it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from requests.utils import should_bypass_proxies

from deployer.documents import read_mapping
from deployer.errors import Invalid, Problem
from deployer.fields import as_text
from deployer.quoting import to_url_host
from deployer.targets.bosh.settings import BoshSettings

DEFAULT_PORT = 25555


@dataclass(frozen=True)
class JumpBox:
    user: str
    host: str
    port: int | None
    key: str  # the private key's file

    @property
    def label(self) -> str:
        return f"{self.user}@{self.host}:{self.port}" if self.port else f"{self.user}@{self.host}"


@dataclass(frozen=True)
class Connection:
    url: str
    ca_cert: str = ""  # PEM text or a path; empty for the usual roots
    client: str = ""
    secret: str = field(default="", repr=False)
    refresh_token: str = field(default="", repr=False)
    access_token: str = field(default="", repr=False)
    proxy: str | JumpBox = field(default="", repr=False)  # a SOCKS proxy's URL, or the way to one


def find_connection(settings: BoshSettings, base: Path, env: Mapping[str, str] = os.environ) -> Connection:
    name = settings.environment or env.get("BOSH_ENVIRONMENT")
    if not name:
        raise Invalid("no director is named: set BOSH_ENVIRONMENT, or `environment` in the step")
    known = _environments(Path(env.get("BOSH_CONFIG") or "~/.bosh/config").expanduser())
    url = director_url(next((entry["url"] for entry in known if entry.get("alias") == name), name))
    stored = next((e for e in known if e.get("alias") == name), None) or next(
        (e for e in known if director_url(e["url"]) == url), {}
    )
    ca_cert = settings.ca_cert or env.get("BOSH_CA_CERT") or stored.get("ca_cert", "")
    if ca_cert and "-----BEGIN" not in ca_cert:
        ca_cert = str((base if settings.ca_cert else Path()) / Path(ca_cert).expanduser())
    proxy = _proxy(env, url)
    if client := settings.client or env.get("BOSH_CLIENT"):
        secret = settings.client_secret or env.get("BOSH_CLIENT_SECRET", "")
        return Connection(url, ca_cert, client, secret, proxy=proxy)
    user, password, refresh, access = (
        stored.get(key, "") for key in ("username", "password", "refresh_token", "access_token")
    )
    return Connection(url, ca_cert, user, password, refresh, access, proxy)


def director_url(address: str) -> str:
    """Always https, with a port and without a path."""
    try:
        parts = urlsplit(address if "://" in address else f"https://{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host:
        raise Invalid(f"`{address.rpartition('@')[2]}` is not a director's alias, host or URL")
    return f"https://{to_url_host(host)}:{port or DEFAULT_PORT}"


def _environments(path: Path) -> list[dict[str, str]]:
    entries: Any = (read_mapping(path).value.get("environments") or []) if path.exists() else []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) and entry.get("url") for entry in entries):
        raise Invalid(Problem("`environments` must be a list whose entries each have a `url`", str(path)))
    return [{key: str(as_text(value)) for key, value in entry.items() if value is not None} for entry in entries]


def _proxy(env: Mapping[str, str], director: str) -> str | JumpBox:
    value, no_proxy = env.get("BOSH_ALL_PROXY", ""), env.get("NO_PROXY") or env.get("no_proxy")
    scheme, _, rest = value.partition("://")
    if scheme == "ssh+socks5":
        return _jump_box(value)
    if value and scheme not in ("socks5", "socks5h"):
        raise Invalid("BOSH_ALL_PROXY must start with socks5:// or ssh+socks5://")
    if not value or (no_proxy and should_bypass_proxies(director, no_proxy)):
        return ""
    return f"socks5h://{rest}"  # the proxy resolves names, as it does for the CLI


def _jump_box(url: str) -> JumpBox:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and (keys := parse_qs(parts.query).get("private-key")):
            user = unquote(parts.username or "jumpbox")  # the CLI's default
            return JumpBox(user, parts.hostname, parts.port, os.path.expanduser(keys[0]))  # noqa: PTH111
    raise Invalid("BOSH_ALL_PROXY must look like ssh+socks5://USER@HOST:PORT?private-key=FILE")
