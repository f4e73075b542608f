"""The keys of a `nomad` step."""

from typing import Any

from pydantic import Field

from deployer.fields import Duration, Settings, Text, Texts


class Canary(Settings):
    pause: Duration = 0.0
    """How long healthy canaries are watched, and then checked again, before they are promoted."""


class NomadSettings(Settings):
    """Deploys a Nomad job of any type."""

    job: Text
    """The jobspec: HCL2 or JSON, rendered first if its name ends in .j2."""
    variables: dict[str, Any] = {}
    """HCL2 variables. They beat `var_files`, which beat NOMAD_VAR_name."""
    var_files: Texts = []
    """Nomad's own variable files, in HCL or JSON."""
    namespace: Text | None = None
    """For a jobspec that names none. Default: NOMAD_NAMESPACE, else `default`."""
    region: Text | None = None
    """For a jobspec that names none. Default: NOMAD_REGION."""
    keep_counts: bool | None = None
    """true keeps the live counts, false sets the jobspec's. Default: keep a scaled one until the jobspec's changes."""
    canary: Canary = Field(default_factory=Canary)
    """How the jobspec's own canaries are treated."""
    force: bool = False
    """Replace every allocation although the spec is unchanged, as `--force` does."""
    family: Text | None = None
    """For one job ID per release: the name that they share. Older IDs are stopped and pruned."""
    teardown_timeout: Duration = 120.0
    """How long to wait for the poststop tasks of stopped allocations."""
    fence_node: bool = False
    """Make an allocation's node ineligible while it is recreated, so that it moves to another."""
    address: Text | None = None
    """Default: NOMAD_ADDR, else http://127.0.0.1:4646."""
    token: Text | None = None
    """Default: NOMAD_TOKEN."""
    ca_cert: Text | None = None
    """Default: NOMAD_CACERT, else NOMAD_CAPATH."""
    client_cert: Text | None = None
    """Default: NOMAD_CLIENT_CERT."""
    client_key: Text | None = None
    """Default: NOMAD_CLIENT_KEY."""
    tls_server_name: Text | None = None
    """Default: NOMAD_TLS_SERVER_NAME."""
    skip_verify: bool | None = None
    """Default: NOMAD_SKIP_VERIFY, else false."""
    consul_address: Text | None = None
    """Where to read Consul's checks. Default: CONSUL_HTTP_ADDR, else the Consul of a Nomad agent on this machine."""


class NamedJob(NomadSettings):
    """A job that is named on the command line: `job` is its ID or its family, and there is no jobspec."""
