"""Real git servers on loopback: OpenSSH, and nginx with `git http-backend`."""

import base64
import getpass
import hashlib
import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import trustme

from integration.nomad.agent import free_ports
from testkit.tools import debian
from testkit.waiting import eventually


class Server:
    """Each of its programs has a process group of its own, so that its children stop with it."""

    def __init__(self, folder):
        self.folder, self.port, self._running = folder, free_ports(1)[0], []
        folder.mkdir()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        with (self.folder / "log").open("a") as log:
            keys = {"env": {"PATH": os.environ["PATH"]}, "stdout": log, "stderr": log, "start_new_session": True}
            self._running = [subprocess.Popen(argv, cwd=self.folder, **keys) for argv in self.commands()]
        eventually(lambda: self.is_ready() or any(program.poll() is not None for program in self._running))
        assert self.is_ready(), (self.folder / "log").read_text()

    def is_ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 5):
            return True
        return False

    def freeze(self):
        """Connections are still accepted, and nothing is answered."""
        self._signal(signal.SIGSTOP)

    def stop(self):
        self._signal(signal.SIGKILL)
        while self._running:
            self._running.pop().wait()

    def _signal(self, number):
        for program in self._running:
            with suppress(ProcessLookupError):
                os.killpg(program.pid, number)


def make_key(file, passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", file], check=True)
    return Path(f"{file}.pub").read_text()


class SshServer(Server):
    """It lets the keys `key` and `locked` in, and runs only git's commands."""

    def __init__(self, folder):
        debian("openssh-server", "openssh-client")
        super().__init__(folder)
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.host_key = make_key(folder / "host")
        (folder / "authorized").write_text(make_key(folder / "key") + make_key(folder / "locked", "a passphrase"))
        (folder / "config").write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {folder}/host
            AuthorizedKeysFile {folder}/authorized
            PidFile none
            StrictModes no
            UsePAM yes
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            DisableForwarding yes
            ForceCommand git-shell -c "$SSH_ORIGINAL_COMMAND"
        """)

    def commands(self):
        return [["/usr/sbin/sshd", "-D", "-e", "-f", self.folder / "config"]]

    def url(self, path):
        return f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}{path}"

    def client(self, key="key", host_key=None):
        """The environment of a client that reads none of this machine's own SSH files."""
        known = self.folder / "known_hosts"
        host_key = self.host_key if host_key is None else host_key
        known.write_text(f"[127.0.0.1]:{self.port} {host_key}" if host_key else "")
        options = f"-o UserKnownHostsFile={known} -o GlobalKnownHostsFile=none -o IdentityAgent=none"
        return {"GIT_SSH_COMMAND": f"ssh -F none {options} -o IdentitiesOnly=yes -i {self.folder / key}"}


class HttpsServer(Server):
    """It serves the repositories below `root` to those who have one of the `logins`."""

    def __init__(self, folder, root, logins):
        debian("nginx-light", "fcgiwrap")
        super().__init__(folder)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        self.trust = {"GIT_SSL_CAINFO": str(folder / "ca.pem")}
        hashed = {
            user: base64.b64encode(hashlib.sha1(word.encode()).digest()).decode() for user, word in logins.items()
        }
        (folder / "logins").write_text("".join(f"{user}:{{SHA}}{digest}\n" for user, digest in hashed.items()))
        temporary = (
            f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "fastcgi", "proxy", "scgi", "uwsgi")
        )
        (folder / "config").write_text(f"""
            daemon off; master_process off; pid {folder}/pid; error_log stderr crit;
            events {{}}
            http {{
              access_log off; {" ".join(temporary)}
              server {{
                listen 127.0.0.1:{self.port} ssl;
                ssl_certificate {folder}/server.pem; ssl_certificate_key {folder}/server.pem;
                auth_basic git; auth_basic_user_file {folder}/logins;
                location / {{
                  include /etc/nginx/fastcgi_params;
                  fastcgi_param SCRIPT_FILENAME /usr/lib/git-core/git-http-backend;
                  fastcgi_param GIT_HTTP_EXPORT_ALL 1; fastcgi_param GIT_PROJECT_ROOT {root};
                  fastcgi_param PATH_INFO $uri;
                  fastcgi_pass unix:cgi;
                }}
              }}
            }}
        """)

    def commands(self):
        (self.folder / "cgi").unlink(missing_ok=True)
        nginx = ["/usr/sbin/nginx", "-e", "stderr", "-p", self.folder, "-c", self.folder / "config"]
        return [["/usr/sbin/fcgiwrap", "-s", "unix:cgi"], nginx]

    def is_ready(self):
        return (self.folder / "cgi").exists() and super().is_ready()

    def url(self, name, login=""):
        return f"https://{login}{'@' if login else ''}127.0.0.1:{self.port}/{name}"
