"""Who holds a lock, and how to tell that they are gone."""

import getpass
import os
import socket
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel


class Holder(BaseModel):
    """The content of the lock slot."""

    id: str
    who: str
    command: str
    link: str | None = None
    machine: str | None = None
    pid: int = 0
    since: float
    renewed: float
    seconds: float

    def expired(self, now: float) -> bool:
        return now > self.renewed + self.seconds or self._process_is_gone()

    def describe(self) -> str:
        link = f", {self.link}" if self.link else ""
        return f"{self.who} (deployer {self.command}, pid {self.pid}, since {timestamp(self.since)}{link})"

    def _process_is_gone(self) -> bool:
        if self.machine is None or self.machine != this_machine():
            return False
        try:
            os.kill(self.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def this_machine() -> str | None:
    """Equal only where process IDs mean the same: one boot, one PID namespace. Unknown outside Linux."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()}/{boot}/{Path('/proc/self/ns/pid').stat().st_ino}"
    return None


def this_user() -> str:
    user = os.environ.get("GITHUB_ACTOR") or os.environ.get("GITLAB_USER_LOGIN")
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = user or getpass.getuser()
    return f"{user or os.getuid()}@{socket.gethostname()}"


def ci_link() -> str | None:
    env = os.environ
    if run := env.get("GITHUB_RUN_ID"):
        return f"{env.get('GITHUB_SERVER_URL')}/{env.get('GITHUB_REPOSITORY')}/actions/runs/{run}"
    return env.get("CI_JOB_URL") or env.get("BUILD_URL") or env.get("BUILDKITE_BUILD_URL")
