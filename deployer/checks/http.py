"""The `http` check."""

import re
from functools import partial
from typing import Annotated, Literal, Self

import requests
import urllib3
from pydantic import BeforeValidator, Field, model_validator

from deployer.checks.base import Check, CheckFailed, Subject
from deployer.checks.settings import Period, WebAddress, trust
from deployer.clock import Clock, describe
from deployer.fields import Pattern, Text, one_or_many
from deployer.parallel import Task
from deployer.quoting import to_url_host
from deployer.report.masking import MASK
from deployer.web import Session, root_cause

_READ_BYTES = 1024 * 1024
_SHOWN_CHARACTERS = 1000
_PHASES = 3


class HttpCheck(Check):
    """Sends a GET to a port of each new instance, or once to a URL. Redirects are not followed."""

    shorthand = "url"

    url: WebAddress | None = None
    """Called once."""
    port: Text | None = None
    """A port's name or number, called on each new instance."""
    path: Text = "/"
    """The path, with `port`."""
    scheme: Literal["http", "https"] = "http"
    """The scheme, with `port`."""
    status: Annotated[list[Annotated[int, Field(ge=100, le=999)]], BeforeValidator(one_or_many)] | None = None
    """The status or statuses that pass. Default: any 2xx."""
    body: Pattern | None = None
    """A regular expression that the body must contain."""
    headers: dict[str, Text] = {}
    """Request headers."""
    ca_cert: Text | None = None
    """The certificate authority to trust."""
    verify: bool = True
    """Whether to verify TLS certificates."""
    timeout: Period = 5.0
    """For each of connecting, the headers and the body."""

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if (self.url is None) == (self.port is None):
            raise ValueError("give either `url` or `port`")
        if self.url is not None and {"path", "scheme"} & self.model_fields_set:
            raise ValueError("`path` and `scheme` go with `port`; write them into the `url`")
        return self

    @property
    def on_each_instance(self) -> bool:
        return self.port is not None

    def files(self) -> list[str]:
        return [self.ca_cert] if self.ca_cert else []

    def describe(self) -> str:
        return f"http {_without_password(self.url)}" if self.url else f"http {self.path} on port {self.port}"

    def attempt(self, subject: Subject) -> None:
        if self.port is None:
            self._get(str(self.url), subject)
            return
        with subject.address(self.port) as (host, port):
            self._get(f"{self.scheme}://{to_url_host(host)}:{port}/{self.path.removeprefix('/')}", subject)

    def _get(self, url: str, subject: Subject) -> None:
        shown_url, clock = _without_password(url), subject.context.clock
        verify = trust(subject.context.sources, self.ca_cert, self.verify)
        # A socket's timeout starts again with each byte, so headers that trickle in need another limit.
        answer = Task(partial(self._call, url, verify, clock))
        clock.sleep(self.timeout * _PHASES, answer.done)
        if not answer.done.is_set():
            raise CheckFailed(f"no answer from {shown_url} within {describe(self.timeout * _PHASES)}")
        try:
            status, body = answer.result()
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            raise CheckFailed(f"no answer from {shown_url}: {_without_password(str(root_cause(error)))}") from error
        shown = subject.context.reporter.masker.text(body)[:_SHOWN_CHARACTERS]
        if status not in (self.status or range(200, 300)):
            raise CheckFailed(f"{shown_url} answered {status}", shown)
        if self.body and not re.search(self.body, body):
            raise CheckFailed(f"the body of {shown_url} does not match `{self.body}`", shown)

    def _call(self, url: str, verify: str | bool, clock: Clock) -> tuple[int, str]:
        login = requests.utils.get_auth_from_url(url)
        with Session() as session:
            session.trust_env = self.port is None  # an instance is called directly, never by proxy
            # The plain request: here a 503 is an answer to judge, not a fault to retry.
            with requests.Session.request(
                session,
                "GET",
                url,
                headers=self.headers,
                auth=login if any(login) else None,
                verify=verify,
                timeout=self.timeout,
                stream=True,
            ) as response:
                end, body = clock.monotonic() + self.timeout, b""
                while len(body) < _READ_BYTES and clock.monotonic() < end:  # a body may never end
                    if not (chunk := response.raw.read1(65536, decode_content=True)):
                        break
                    body += chunk
                return response.status_code, body.decode(errors="replace")


def _without_password(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*:)[^/\s]*@", rf"\1{MASK}@", text)
