"""The keys of a `bosh` step."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator

from deployer.fields import Settings, Text, Texts


def _share(value: str) -> str:
    if not re.fullmatch(r"[0-9]+%?", value):
        raise ValueError("expected a number or a percentage, such as 2 or 25%")
    return value


Share = Annotated[Text, AfterValidator(_share)]


class BoshSettings(Settings):
    """Deploys a manifest on a BOSH director."""

    manifest: Text
    """The deployment manifest."""
    deployment: Text | None = None
    """The manifest's `name` must equal this. Default: BOSH_DEPLOYMENT, else that name."""
    ops_files: Texts = []
    """Applied to the manifest in order, as by `bosh -o`."""
    vars_files: Texts = []
    """Values for `((variables))`, as by `bosh -l`. A later file wins."""
    variables: dict[str, Any] = {}
    """Values for `((variables))` that win over `vars_files`. The rest are left to the director."""
    fix: bool = False
    """Replace the VMs whose agent does not answer, as `bosh deploy --fix` does."""
    recreate: bool = False
    """Replace every VM whenever the step deploys, as `bosh deploy --recreate` does."""
    skip_drain: bool | Texts = False
    """Skip the drain scripts of these instance groups, or with `true` of all."""
    canaries: Share | None = None
    """Overrides the manifest's `update.canaries`."""
    max_in_flight: Share | None = None
    """Overrides the manifest's `update.max_in_flight`."""
    no_processes: Texts = []
    """Instance groups whose jobs run no process, so that having none is healthy."""
    environment: Text | None = None
    """The director's alias, host or URL. Default: BOSH_ENVIRONMENT."""
    client: Text | None = None
    """The user or UAA client. Default: BOSH_CLIENT, else the login in the CLI's config file."""
    client_secret: Text | None = None
    """Its password; take it from `secrets`. Default: BOSH_CLIENT_SECRET."""
    ca_cert: Text | None = None
    """The director's CA, as a file or as PEM text. Default: BOSH_CA_CERT, else the CLI's config file."""
