"""Real sops with age, and a real Vault."""

import json
import os
import subprocess
import textwrap
from contextlib import contextmanager

from integration.nomad.agent import free_ports
from testkit.harness import clean_environment
from testkit.tools import conda_bin
from testkit.waiting import eventually


def add_to_path(project, folder):
    path = project.env.get("PATH") or clean_environment(project.home)["PATH"]
    project.env["PATH"] = f"{folder}{os.pathsep}{path}"


class Sops:
    def __init__(self, project):
        self.project, self.bin = project, conda_bin("sops", "go-sops", "age")
        key = project.path.parent / "age.key"
        self._run("age-keygen", "-o", key)
        self.recipient = self._run("age-keygen", "-y", key).strip()
        add_to_path(project, self.bin)
        project.env |= {"SOPS_AGE_KEY_FILE": str(key), "SOPS_AGE_KEY": ""}
        self.no_key = {"SOPS_AGE_KEY_FILE": os.devnull}

    def write(self, name, content, *flags, format=None):
        """The plaintext goes through a pipe, so that a test can look for it in every file."""
        text = textwrap.dedent(content) if isinstance(content, str) else json.dumps(content)
        format = format or {"yaml": "yaml", "json": "json", "env": "dotenv"}.get(name.rpartition(".")[2], "binary")
        types = ("--input-type", format, "--output-type", format)
        encrypted = self._run("sops", "--encrypt", "--age", self.recipient, *types, *flags, "/dev/stdin", stdin=text)
        (file := self.project.path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(encrypted)
        return file

    def _run(self, program, *args, stdin=""):
        env = {"HOME": str(self.project.home)}
        done = subprocess.run([self.bin / program, *args], input=stdin, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


class Vault:
    def __init__(self, program, env):
        self._program, self._env = program, env

    def call(self, *args, stdin=""):
        return subprocess.run([self._program, *args], input=stdin, env=self._env, capture_output=True, text=True)

    def put(self, path, **fields):
        return self.call("kv", "put", path, "-", stdin=json.dumps(fields)).returncode == 0


@contextmanager
def vault_server(project):
    program, address = conda_bin("vault", "vault") / "vault", f"127.0.0.1:{free_ports(1)[0]}"
    login = {"VAULT_ADDR": f"http://{address}", "VAULT_TOKEN": "root-for-tests", "VAULT_NAMESPACE": ""}
    (home := project.path.parent / "vault").mkdir()
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "CHECKPOINT_DISABLE": "1", **login}
    flags = ["-dev", "-dev-no-store-token", f"-dev-listen-address={address}", "-dev-root-token-id=root-for-tests"]
    with (home / "log").open("w") as log:
        server = subprocess.Popen([program, "server", *flags], cwd=home, env=env, stdout=log, stderr=log)
    try:
        vault = Vault(program, env)
        eventually(lambda: server.poll() is not None or vault.put("secret/ready", yes="1"), 120, 0.5)
        assert server.poll() is None, (home / "log").read_text()
        add_to_path(project, program.parent)
        project.env |= login
        yield vault
    finally:
        server.kill()
        server.wait()
