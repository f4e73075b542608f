"""The `tcp` check."""

import socket
from typing import Any, Self

from pydantic import model_validator

from deployer.checks.base import Check, CheckFailed, Subject
from deployer.checks.settings import Period
from deployer.fields import Text


class TcpCheck(Check):
    """Connects to a port of each new instance, or once to a host."""

    shorthand = "port"

    port: Text
    """A port's name or number; a number, with `host`. `host:port` gives both."""
    host: Text | None = None
    """Connect once to this host instead of to each instance."""
    timeout: Period = 5.0
    """For each attempt."""

    @model_validator(mode="before")
    @classmethod
    def _host_and_port(cls, value: Any) -> Any:
        if isinstance(value, dict) and "host" not in value and ":" in (address := str(value.get("port"))):
            host, _, port = address.rpartition(":")
            return {**value, "host": host.strip("[]"), "port": port} if isinstance(value["port"], str) else value
        return value

    @model_validator(mode="after")
    def _whole_address(self) -> Self:
        if self.host == "":
            raise ValueError("`host` must not be empty")
        if self.host and not (self.port.isdecimal() and 0 < int(self.port) < 65536):
            raise ValueError("with `host`, `port` must be a number from 1 to 65535")
        return self

    @property
    def on_each_instance(self) -> bool:
        return self.host is None

    def describe(self) -> str:
        return f"tcp {self.host}:{self.port}" if self.host else f"tcp on port {self.port}"

    def attempt(self, subject: Subject) -> None:
        if self.host:
            self._connect(self.host, int(self.port))
            return
        with subject.address(self.port) as address:
            self._connect(*address)

    def _connect(self, host: str, port: int) -> None:
        try:
            socket.create_connection((host, port), self.timeout).close()
        except (OSError, OverflowError, UnicodeError) as error:
            raise CheckFailed(f"cannot connect to {host}:{port}: {error}") from error
