"""The results of the service checks that Consul runs, which Nomad heeds only during a deployment."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

import requests

from deployer.caching import cached_property
from deployer.contracts.context import Context
from deployer.errors import Refused, Transient
from deployer.targets.nomad.client.api import Api, Rejected
from deployer.targets.nomad.model.job import Json
from deployer.targets.nomad.settings import NomadSettings
from deployer.web import Session

_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


class Consul:
    def __init__(self, api: Api, settings: NomadSettings, context: Context) -> None:
        self._api = api
        self._context = context
        self._given = settings.consul_address or os.getenv("CONSUL_HTTP_ADDR")

    def checks(self, allocation_ids: Sequence[str], namespace: str | None) -> list[Json]:
        """Those of the services that these allocations registered. Raises `Refused` if Consul cannot be asked."""
        if self._url is None:
            raise Refused("no-consul", "its address is not known; set CONSUL_HTTP_ADDR or `consul_address`")
        # Shortened, so that hundreds fit in a URL.
        query = {"filter": f'ServiceID matches "^_nomad-task-({"|".join(one[:8] for one in allocation_ids)})"'}
        query |= {"ns": namespace} if namespace else {}

        def ask() -> list[Json]:
            response = self._session.get(f"{self._url}/v1/health/state/any", params=query)
            if response.status_code >= 500:
                raise Transient(f"Consul answered {response.status_code}: {response.text[:200]}")
            with suppress(requests.JSONDecodeError):
                if response.status_code == 200:
                    return list(response.json() or [])
            raise Refused("no-consul", f"it answered {response.status_code}: {response.text[:200].strip()}")

        return self._api.read_briefly(ask)

    @cached_property
    def _url(self) -> str | None:
        address, secure = self._given, os.getenv("CONSUL_HTTP_SSL", "").lower() in ("1", "true")
        if not address and urlsplit(self._api.url).hostname in _THIS_MACHINE:
            with suppress(Rejected):  # it needs agent:read
                config = self._api.read(self._api.agent.get_agent)["config"]
                own = (config.get("Consuls") or [config.get("Consul") or {}])[0]
                address, secure = own.get("Addr"), bool(own.get("EnableSSL"))
        if not address:
            return None
        return address.rstrip("/") if "://" in address else f"{'https' if secure else 'http'}://{address}"

    @cached_property
    def _session(self) -> Session:
        session = Session()
        # The token goes only to an address that the user gave.
        if self._given and (token := os.getenv("CONSUL_HTTP_TOKEN", "").strip()):
            self._context.hide(token)
            session.headers["X-Consul-Token"] = token
        session.verify = os.getenv("CONSUL_CACERT") or True
        certificate, key = os.getenv("CONSUL_CLIENT_CERT"), os.getenv("CONSUL_CLIENT_KEY")
        session.cert = (certificate, key) if certificate and key else None
        return session


def as_results(found: Sequence[Json], declared: Sequence[Json]) -> list[Json]:
    """Consul's checks in the form of Nomad's own, as far as the `on_update` of the declared ones lets them count."""
    results = []
    for check in found:
        on_update = next((one.get("OnUpdate") for one in declared if _is_named(check["Name"], one["Name"])), None)
        passes = check["Status"] == "passing" or (check["Status"] == "warning" and on_update == "ignore_warnings")
        if on_update != "ignore":
            status = "success" if passes else "failure"
            results.append({"Check": check["Name"], "Status": status, "Output": check.get("Output") or ""})
    return results


def _is_named(name: str, written: str) -> bool:
    """The node fills in any ${...} of the name that was written."""
    return bool(re.fullmatch(".*".join(map(re.escape, re.split(r"\$\{[^}]*\}", written))), name))
