"""A real sshd on loopback that forwards to one port, and an `ssh` that reads none of this machine's settings."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from testkit.tools import debian
from testkit.waiting import eventually


class JumpBox:
    def __init__(self, folder, forwards_to):
        debian("openssh-server", "openssh-client")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.folder = folder
        folder.mkdir()
        for name in ("host", "right", "wrong"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": folder / "host",
            "AuthorizedKeysFile": folder / "right.pub",
            "PermitOpen": f"127.0.0.1:{forwards_to}",
            "PidFile": "none",
            "StrictModes": "no",
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "MaxSessions": 0,
            "LogLevel": "DEBUG1",
        }
        (folder / "sshd_config").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        own = f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile none\nIdentityAgent none\n"
        (folder / "ssh_config").write_text(own)
        (folder / "ssh").write_text(
            f'#!/bin/sh\nexec {shutil.which("ssh")} -F {shlex.quote(f"{folder}/ssh_config")} "$@"\n'
        )
        (folder / "ssh").chmod(0o755)
        self.trust("host")

    def __enter__(self):
        log = self.folder / "log"
        log.touch()
        self._server = psutil.Popen(["/usr/sbin/sshd", "-D", "-f", self.folder / "sshd_config", "-E", log])
        eventually(lambda: "Server listening" in self.log or self._server.poll() is not None)
        assert self._server.poll() is None, self.log
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def connections(self):
        return self._server.children(recursive=True)

    def trust(self, key):
        """Which key the client believes the jump box to have."""
        entry = f"[127.0.0.1]:{self.port} {(self.folder / f'{key}.pub').read_text()}" if key else ""
        (self.folder / "known_hosts").write_text(entry)

    def env(self, key="right"):
        url = f"ssh+socks5://{getpass.getuser()}@127.0.0.1:{self.port}?private-key={self.folder / key}"
        return {"BOSH_ALL_PROXY": url, "PATH": f"{self.folder}{os.pathsep}{os.environ['PATH']}"}

    def drop_connections(self):
        for child in self.connections:
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def stop(self):
        if self._server.poll() is None:
            self.drop_connections()
            self._server.terminate()
            self._server.wait()
