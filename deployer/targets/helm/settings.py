"""The keys of a `helm` step."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from deployer.fields import Settings, Text, Texts, one_or_many
from deployer.kube.settings import ClusterSettings

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


def release_name(name: str) -> str:
    if len(name) > 53 or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name):
        raise ValueError("a release's name is at most 53 lower-case letters, digits, and inner dashes and dots")
    return name


def _without_login(address: str) -> str:
    if "://" in address and "@" in urlsplit(address).netloc:
        raise ValueError("a login here would show in the process list. Use `helm repo add` or `helm registry login`")
    return address


def _layers(value: Any) -> Any:
    if not all(isinstance(layer, str | dict) for layer in one_or_many(value)):
        raise ValueError("expected a file's name, a mapping of values, or a list of those")
    return one_or_many(value)


Address = Annotated[Text, Field(min_length=1), AfterValidator(_without_login)]
Layers = Annotated[
    list[Any],
    BeforeValidator(_layers),
    WithJsonSchema({"type": ["array", "string", "object"], "items": {"type": ["string", "object"]}}),
]


class Login(Settings):
    username: Text
    """The account's name."""
    password: Text
    """Its password or token. Keep it in `secrets`."""


class HelmSettings(ClusterSettings):
    """Installs or upgrades a Helm release, with Helm 3 or 4."""

    chart: Address
    """A directory or an archive; `REPO/NAME`; an `oci://` or `https://` address; or a name in `repository`."""
    release: Annotated[Text, AfterValidator(release_name)] | None = None
    """Default: the plan's name."""
    values: Layers = []
    """Files and mappings, of which the later win. Files whose names end in .j2 are templates."""
    repository: Address | None = None
    """The address of the chart's repository, which then needs no `helm repo add`."""
    version: Text | None = None
    """The version of a chart that is fetched, or a range. Default: the newest."""
    ca_file: Text | None = None
    """The authority that signed the certificate of the repository or registry."""
    plain_http: bool = False
    """Reach an OCI registry without TLS."""
    logins: dict[Text, Login] = {}
    """For each OCI registry's host, the login to use in place of those of `helm registry login`."""
    post_renderer: Texts = []
    """A program, or a list of it and its arguments, that reads the rendered manifests and prints changed ones."""
    skip_crds: bool = False
    """Neither install nor upgrade what is in `crds/`."""
    create_namespace: bool = False
    """Create the namespace if it is missing."""
    post_hooks: Literal["when-ready", "at-once"] = "when-ready"
    """When post-install, post-upgrade and post-rollback hooks start. `at-once` is for pods that wait for one."""
    binary: Annotated[Text, Field(min_length=1)] = "helm"
    """The program to run: a name on the PATH, or a path."""
