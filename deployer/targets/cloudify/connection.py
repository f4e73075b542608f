"""Where the manager is and who calls it: from the step, the environment and the `cfy` CLI's profile."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from deployer.contracts.context import Sources
from deployer.documents import parse_yaml, read_text, untagged_scalar
from deployer.errors import Invalid, Problem
from deployer.quoting import to_url_host
from deployer.targets.cloudify.settings import CloudifySettings

# For each setting, its environment variable and its key in a profile.
_ORIGINS = {
    "tenant": ("CLOUDIFY_TENANT", "manager_tenant"),
    "username": ("CLOUDIFY_USERNAME", "manager_username"),
    "password": ("CLOUDIFY_PASSWORD", "manager_password"),
    "token": ("CLOUDIFY_TOKEN", "manager_token"),
    "ca_cert": ("LOCAL_REST_CERT_FILE", "rest_certificate"),
}
_OFF = ("", "0", "false", "no", "off")
_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Connection:
    url: str
    tenant: str
    verify: bool | str
    username: str = ""
    password: str = field(default="", repr=False)
    token: str = field(default="", repr=False)


def resolve(settings: CloudifySettings, sources: Sources, env: Mapping[str, str] = os.environ) -> Connection:
    given = settings.model_dump(include={"manager", "profile", *_ORIGINS})
    sources.require_known(repr(given))
    profile = _read_profile(settings.profile, env)
    address = _address_in(profile)
    if not (settings.manager or address):
        hint = "Run `cfy profiles use ADDRESS`, or set `manager` in the step"
        raise Invalid(Problem("no Cloudify manager is chosen", hint=hint))
    url = _normal_url(settings.manager or address)
    if not settings.profile and address and _normal_url(address) != url:
        profile = {}  # its credentials are for another manager
    if settings.ca_cert:
        given["ca_cert"] = str(sources.path(settings.ca_cert))
    values = {name: given[name] or _inherited(name, profile, env) for name in _ORIGINS}
    if settings.password and not settings.token:
        values["token"] = ""
    values["token"] = values["token"].strip()
    if not (values["token"] or (values["username"] and values["password"])):
        hint = "Set CLOUDIFY_TOKEN, or CLOUDIFY_USERNAME and CLOUDIFY_PASSWORD"
        raise Invalid(Problem(f"there are no credentials for {url}", hint=hint))
    for name in ("token", "tenant"):
        if not (values[name].isascii() and values[name].isprintable()):
            raise Invalid(f"the Cloudify {name} has a character that cannot be sent in a header")
    trusting = env.get("CLOUDIFY_SSL_TRUST_ALL", "").lower() not in _OFF and not settings.ca_cert
    verify = False if trusting else values["ca_cert"] or True
    tenant = values["tenant"].strip() or "default_tenant"
    return Connection(url, tenant, verify, values["username"], values["password"], values["token"])


def _inherited(name: str, profile: Mapping[str, Any], env: Mapping[str, str]) -> str:
    variable, key = _ORIGINS[name]
    from_env, from_profile = env.get(variable, ""), str(profile.get(key) or "")
    if from_env and from_profile and from_env != from_profile:
        hint = f"Unset one of them, or set `{name}` in the step"
        raise Invalid(Problem(f"{variable} and the Cloudify profile's {key} disagree", hint=hint))
    return from_env or from_profile


def _read_profile(chosen: str | None, env: Mapping[str, str]) -> dict[str, Any]:
    root = Path(env.get("CFY_WORKDIR") or Path.home()) / ".cloudify"
    active = root / "active.profile"
    name = chosen or (read_text(active).strip() if active.is_file() else "")
    for file in (root / "profiles" / name / "context.json", root / "profiles" / name / "context"):
        if name and os.path.isfile(file):  # noqa: PTH113 - Path.is_file raises on an overlong name
            documents = parse_yaml(read_text(file), str(file), untagged_scalar)  # older CLIs write Python's tags
            if len(documents) != 1 or not isinstance(documents[0].value, dict):
                raise Invalid(Problem("is not a Cloudify profile: expected one mapping", str(file)))
            return dict(documents[0].value)
    if chosen:
        raise Invalid(f"there is no Cloudify profile `{chosen}` in {root / 'profiles'}")
    return {}


def _address_in(profile: Mapping[str, Any]) -> str:
    host = str(profile.get("manager_ip") or "")
    if not host:
        return ""
    port = f":{profile['rest_port']}" if profile.get("rest_port") else ""
    return f"{profile.get('rest_protocol') or 'http'}://{to_url_host(host)}{port}"


def _normal_url(address: str) -> str:
    """One spelling for one manager, since the address is part of the record's key."""
    try:
        parts = urlsplit(address if "://" in address else f"https://{address}")
        usable = parts.scheme in _PORTS and parts.hostname and not (parts.username or parts.query or parts.fragment)
        port = "" if parts.port in (None, _PORTS.get(parts.scheme)) else f":{parts.port}"
    except ValueError:
        usable = False
    if not usable:
        raise Invalid("the Cloudify manager's address must look like https://HOST[:PORT], with no credentials in it")
    host = to_url_host(str(parts.hostname))
    return f"{parts.scheme}://{host}{port}{parts.path.rstrip('/').removesuffix('/api/v3.1')}"
