"""A SOCKS proxy through a jump box, for `BOSH_ALL_PROXY=ssh+socks5://`. The `ssh` program provides it."""

import os
import shlex
import socket
import threading
import weakref
from contextlib import ExitStack

from deployer import process
from deployer.clock import Clock, describe
from deployer.errors import Refused, Transient
from deployer.parallel import Task
from deployer.targets.bosh.connection import JumpBox

_CONNECT_SECONDS = 10
_LOGIN_SECONDS = 30.0
_READY = "deployer-tunnel-ready"
_OPTIONS = {
    "BatchMode": "yes",  # never ask for a passphrase, or whether to trust a host
    "ConnectTimeout": _CONNECT_SECONDS,
    "ControlPath": "none",
    "ExitOnForwardFailure": "yes",
    "IdentitiesOnly": "yes",
    "LocalCommand": f"echo {_READY}",
    "LogLevel": "INFO",
    "PermitLocalCommand": "yes",
    "ServerAliveCountMax": 3,
    "ServerAliveInterval": 5,
}


class Tunnel:
    """It opens at the first call and again after it has dropped, and ends with deployer."""

    def __init__(self, jump_box: JumpBox, clock: Clock) -> None:
        self._box = jump_box
        self._clock = clock
        self._ssh: process.Running | None = None
        self._port = 0
        self._opening = threading.Lock()  # the lock is renewed from another thread
        self._cleanup = ExitStack()
        weakref.finalize(self, self._cleanup.close)

    def proxy(self) -> str:
        """The proxy's URL. Makes one attempt to open it, and may raise `Transient`."""
        with self._opening:
            if self._ssh is None or self._ssh.code is not None:
                self._ssh = None
                self._cleanup.close()
                self._ssh = self._open()
            return f"socks5h://127.0.0.1:{self._port}"

    def describe(self) -> str:
        """For a call that failed. Only ssh knows why the jump box could not pass it on."""
        lines = self._ssh.output.splitlines() if self._ssh else []
        failures = [line for line in lines if "open failed" in line]
        return f"through the jump box {self._box.label}" + (f" ({failures[-1]})" if failures else "")

    def _open(self) -> process.Running:
        box = self._box
        if not os.access(box.key, os.R_OK):
            raise Refused("jump-box-key", f"cannot read {box.key}, the private key that BOSH_ALL_PROXY names")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        argv = ["ssh", "-N", "-D", f"127.0.0.1:{self._port}", *(f"-o{key}={value}" for key, value in _OPTIONS.items())]
        argv += ["-i", box.key, "-l", box.user, *(["-p", str(box.port)] if box.port else []), "--", box.host]
        settled = threading.Event()
        ssh = self._cleanup.enter_context(process.start(argv, on_line=lambda s: settled.set() if s == _READY else None))

        def watch() -> None:
            ssh.changed.wait()
            settled.set()

        Task(watch)
        self._clock.sleep(_LOGIN_SECONDS, settled)
        if not settled.is_set():
            self._cleanup.close()
            raise Transient(f"the jump box {box.label} did not finish the login within {describe(_LOGIN_SECONDS)}")
        if ssh.code is not None:
            raise _failure(box, ssh.output)
        return ssh


def _failure(box: JumpBox, output: str) -> Exception:
    if "Host key verification failed" in output:
        if "HAS CHANGED" in output:
            cause = f"the host key of the jump box {box.label} is not the one in known_hosts"
            return Refused("jump-box-host-key", f"{cause}. If the jump box was rebuilt, replace its entry there")
        scan = shlex.join(["ssh-keyscan", *(["-p", str(box.port)] if box.port else []), box.host])
        advice = f"Check what `{scan}` prints, and add it to ~/.ssh/known_hosts"
        return Refused("jump-box-host-key", f"the host key of the jump box {box.label} is unknown. {advice}")
    if "bad permissions" in output:
        return Refused(
            "jump-box-key", f"ssh does not use {box.key}, since other users can read it. Run chmod 600 on it"
        )
    if "Permission denied (" in output or "Too many authentication failures" in output:
        advice = "Check the user and the key in BOSH_ALL_PROXY. A key with a passphrase must be in ssh-agent"
        return Refused("jump-box-key", f"the jump box {box.label} does not accept the key {box.key}. {advice}")
    return Transient(f"cannot reach the jump box {box.label}: {process.tail(output, 3) or 'ssh ended'}")
