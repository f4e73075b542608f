"""The keys of a `cloudify` step."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator

from deployer.fields import Settings, Text, Texts

ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,255}")


def _identifier(value: str) -> str:
    if not ID.fullmatch(value):
        raise ValueError("expected an ID of at most 256 letters, digits, `-`, `.` and `_`")
    return value


class CloudifySettings(Settings):
    """Uploads a blueprint to a Cloudify Manager, and installs or updates a deployment of it."""

    blueprint: Text
    """The main YAML file, which is uploaded with its folder; or a folder; or a zip or tar archive."""
    blueprint_file: Text = "blueprint.yaml"
    """The main file's name, when `blueprint` is a folder or an archive."""
    deployment: Annotated[Text, AfterValidator(_identifier)] | None = None
    """The deployment's ID. Default: the plan's name."""
    inputs: dict[str, Any] = {}
    """The deployment's inputs. They win over `inputs_files`."""
    inputs_files: Texts = []
    """YAML files of inputs; later ones win."""
    manager: Text | None = None
    """The manager's URL, such as https://cloudify.example.com. Default: the address in the CLI's profile."""
    profile: Text | None = None
    """The CLI profile to use. Default: the active one."""
    tenant: Text | None = None
    """Default: CLOUDIFY_TENANT or the profile's, else default_tenant."""
    username: Text | None = None
    """Default: CLOUDIFY_USERNAME or the profile's."""
    password: Text | None = None
    """Pass one of the plan's secrets. Default: CLOUDIFY_PASSWORD or the profile's."""
    token: Text | None = None
    """Pass one of the plan's secrets. It wins over a password. Default: CLOUDIFY_TOKEN or the profile's."""
    ca_cert: Text | None = None
    """The file of the CA that signed the manager's certificate. Default: LOCAL_REST_CERT_FILE or the profile's."""
