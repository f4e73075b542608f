"""The keys of a `nomad` step."""

from typing import Any

from deployer.fields import Duration, Settings, Text, Texts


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
    keep_counts: bool = False
    """Keep the counts that the groups have been scaled to, also in a rollback."""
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


class NamedJob(NomadSettings):
    """A job that is named on the command line: `job` is its ID, and there is no jobspec."""
