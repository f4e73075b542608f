"""The `tcp` check."""

import socket

from deployer.checks.base import Check, CheckFailed, Subject
from deployer.fields import Duration, Text


class TcpCheck(Check):
    """Connects to a port of each new instance, or once to a host."""

    shorthand = "port"

    port: Text
    """A port's name or number; a number, with `host`."""
    host: Text | None = None
    """Connect once to this host instead of to each instance."""
    timeout: Duration = 5.0
    """For each attempt."""

    def model_post_init(self, context: object) -> None:
        if self.host and not (self.port.isdecimal() and 0 < int(self.port) < 65536):
            raise ValueError("with `host`, `port` must be a number from 1 to 65535")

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
