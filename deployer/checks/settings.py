"""What several checks are given. A check that could never pass is refused before it can undo a good deploy."""

from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from deployer.contracts.context import Sources
from deployer.fields import Duration, Text
from deployer.tls import silence_unverified_warning
from deployer.unset import unset_names


def _not_zero(seconds: float) -> float:
    if not seconds:
        raise ValueError("must be more than 0")
    return seconds


def _web_address(url: str) -> str:
    with suppress(ValueError):  # its text may quote a password
        if unset_names(url) or (
            (parts := urlsplit(url)).scheme in ("http", "https") and parts.hostname and parts.port != 0
        ):
            return url
    raise ValueError("expected http:// or https://, a host, and perhaps a port from 1 to 65535")


Period = Annotated[Duration, AfterValidator(_not_zero)]
WebAddress = Annotated[Text, AfterValidator(_web_address)]


def trust(sources: Sources, ca_cert: str | None, verify: bool) -> str | bool:
    """The `verify` argument of a request."""
    if not (ca_cert or verify):
        silence_unverified_warning()
    return str(sources.path(ca_cert)) if ca_cert else verify
