"""A throwaway Consul agent on loopback that calls nothing else."""

import json
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from integration.nomad.agent import free_ports
from testkit import tools
from testkit.waiting import eventually


@contextmanager
def consul_agent():
    """Gives its address."""
    binary = tools.conda_bin("consul", "consul") / "consul"
    ports = dict(zip(("http", "serf_lan", "server"), free_ports(3), strict=True))
    config = {"disable_update_check": True, "ports": {**ports, "dns": -1, "grpc": -1, "serf_wan": -1}}
    address, session = f"127.0.0.1:{ports['http']}", requests.Session()
    session.trust_env = False

    def has_leader():
        with suppress(requests.RequestException):
            return session.get(f"http://{address}/v1/status/leader", timeout=5).json()

    with tempfile.TemporaryDirectory(prefix="consul-") as folder:
        (file := Path(folder, "consul.json")).write_text(json.dumps(config))
        argv = [binary, "agent", "-dev", "-bind=127.0.0.1", "-client=127.0.0.1", f"-config-file={file}"]
        with subprocess.Popen(
            argv, env={"HOME": folder}, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        ) as process:
            try:
                eventually(has_leader)
                yield address
            finally:
                process.kill()
