"""A throwaway Consul agent on loopback that calls nothing else."""

import json
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from integration.nomad.agent import free_ports
from testkit import tools
from testkit.waiting import eventually


@contextmanager
def consul_agent():
    """Gives its address. A request with a token has that token's rights, and one with none has them all."""
    binary = tools.conda_bin("consul", "consul") / "consul"
    ports = dict(zip(("http", "serf_lan", "server"), free_ports(3), strict=True))
    config = {"disable_update_check": True, "ports": {**ports, "dns": -1, "grpc": -1, "serf_wan": -1}}
    root = str(uuid.uuid4())
    config["acl"] = {"enabled": True, "default_policy": "deny", "tokens": {"master": root, "default": root}}
    address, session = f"127.0.0.1:{ports['http']}", requests.Session()
    session.trust_env = False

    def is_ready():
        with suppress(requests.RequestException):
            return session.get(f"http://{address}/v1/acl/policies", timeout=5).ok

    with tempfile.TemporaryDirectory(prefix="consul-") as folder:
        (file := Path(folder, "consul.json")).write_text(json.dumps(config))
        argv = [binary, "agent", "-dev", "-bind=127.0.0.1", "-client=127.0.0.1", f"-config-file={file}"]
        with subprocess.Popen(
            argv, env={"HOME": folder}, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        ) as process:
            try:
                eventually(is_ready)
                yield address
            finally:
                process.kill()


def consul_token(address, rules):
    with requests.Session() as session:
        session.trust_env = False
        url = f"http://{address}/v1/acl"
        policy = session.put(f"{url}/policy", json={"Name": uuid.uuid4().hex, "Rules": rules}, timeout=60).json()
        return session.put(f"{url}/token", json={"Policies": [{"ID": policy["ID"]}]}, timeout=60).json()["SecretID"]


def service_checks(address, token):
    """Those that the token may see."""
    with requests.Session() as session:
        session.trust_env = False
        answer = session.get(f"http://{address}/v1/health/state/any", headers={"X-Consul-Token": token}, timeout=60)
        return [check for check in answer.json() if check["ServiceID"]]
