"""Choosing the proxy for a cluster by Go's rules, so that deployer takes the same way as kubectl and Helm.

urllib knows no ranges in NO_PROXY, and requests and the `kubernetes` package know no IPv6 ones and no `*.domain`.
"""

import os
import socket
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from ipaddress import ip_address, ip_network
from urllib.parse import unquote

from urllib3.util import Url, make_headers, parse_url

from deployer.errors import Refused

_DIAL_SECONDS = 20.0
_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


def choose_proxy(server: Url, proxy_url: str | None) -> Url | None:
    """The kubeconfig's `proxy-url`, else the environment's proxy, else None."""
    given = proxy_url or _variable(f"{server.scheme}_proxy")
    if not given or (not proxy_url and _is_exempt(server)):
        return None
    with suppress(ValueError):  # its text would show the password
        proxy = parse_url(given if "://" in given else f"http://{given}")
        if proxy.host and proxy.scheme in _PORTS:
            return Url(proxy.scheme, proxy.auth, proxy.host, proxy.port or _PORTS[proxy.scheme])
    source = "the kubeconfig's proxy-url" if proxy_url else f"{server.scheme}_proxy".upper()
    raise Refused("bad-address", f"{source} is not an http://, https:// or socks5:// address")


def dial(server: Url, proxy: Url | None) -> socket.socket:
    """A TCP connection to the server, for what is not a plain request."""
    address = (server.host or "").strip("[]"), server.port or _PORTS[server.scheme or "https"]
    if not proxy:
        wire = socket.create_connection(address, _DIAL_SECONDS)
    elif proxy.scheme == "https":
        raise Refused("bad-address", "a port-forward cannot pass an https:// proxy. Use `reach: direct`, or http://")
    elif proxy.scheme == "http":
        through = HTTPConnection(proxy.netloc or "", timeout=_DIAL_SECONDS)
        through.set_tunnel(*address, login_headers(proxy))
        try:
            through.connect()
        except HTTPException as error:
            raise OSError(f"the proxy did not answer in HTTP: {error}") from error
        wire = through.sock
    else:
        import socks  # type: ignore[import-untyped]

        way = socks.SOCKS5, proxy.host, proxy.port, True, *login(proxy)
        wire = socks.create_connection(address, _DIAL_SECONDS, None, *way)
    wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return wire


def login(proxy: Url) -> tuple[str | None, str]:
    user, _, password = (proxy.auth or "").partition(":")
    return unquote(user) or None, unquote(password)


def login_headers(proxy: Url) -> dict[str, str]:
    user, password = login(proxy)
    return make_headers(proxy_basic_auth=f"{user}:{password}") if user else {}


def is_loopback(server: Url) -> bool:
    return server.host == "localhost" or _is_within(server, "127.0.0.0/8") or _is_within(server, "::1")


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _is_exempt(server: Url) -> bool:
    entries = [entry.strip() for entry in _variable("no_proxy").lower().split(",")]
    return is_loopback(server) or any(_matches(server, entry) for entry in entries if entry)


def _matches(server: Url, entry: str) -> bool:
    name = entry.removesuffix(f":{server.port or _PORTS.get(server.scheme or '')}")
    if entry == "*" or _is_within(server, entry) or _is_within(server, name.strip("[]")):
        return True
    return server.host == name or (server.host or "").endswith("." + name.removeprefix("*").removeprefix("."))


def _is_within(server: Url, network: str) -> bool:
    try:
        return ip_address((server.host or "").strip("[]")) in ip_network(network, strict=False)
    except ValueError:
        return False
