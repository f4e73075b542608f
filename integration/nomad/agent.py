"""A throwaway Nomad agent on loopback that calls nothing else."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import requests

from testkit.tools import Unavailable
from testkit.waiting import eventually

CONFIG = """
disable_update_check = true
log_level            = "INFO"
bind_addr            = "127.0.0.1"

ports {{
  http = {0}
  rpc  = {1}
  serf = {2}
}}

client {{
  # More room than the machine has, so that many small tasks fit.
  cpu_total_compute = 64000
  memory_total_mb   = 64000

  # A full disk must not make the agent collect the logs that a report quotes.
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100
  gc_max_allocs            = 1000

  # These fingerprinters would call cloud metadata addresses, Consul and Vault.
  options = {{
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault{no_consul}"
    "driver.allowlist"     = "raw_exec"
  }}
}}

consul {{
  # Unless the test has its own, nothing listens here, so the agent cannot meet a Consul that this machine runs.
  address          = "{consul}"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}}

server {{
  # A busy test machine must not look like a lost node.
  heartbeat_grace = "{heartbeat_grace}"
}}
"""
CLIENT_ONLY = """
name = "second"
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
plugin "raw_exec" {
  config {
    enabled = true
  }
}
"""


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def agent_config(ports, consul=None, heartbeat_grace="5m"):
    """`ports` are four free ones."""
    address, no_consul = consul or f"127.0.0.1:{ports[3]}", "" if consul else ",consul"
    return CONFIG.format(*ports, consul=address, no_consul=no_consul, heartbeat_grace=heartbeat_grace)


class Agent:
    """Use it in a `with`. `env` holds what deployer and the CLI need to reach it."""

    def __init__(self, binary, acl=False, config="", tls_env=None, consul=None, heartbeat_grace="5m"):
        self.consul, self.heartbeat_grace = consul, heartbeat_grace
        self.binary, self.acl, self.config = Path(binary), acl, config
        self.env = {"PATH": f"{self.binary.parent}{os.pathsep}{os.environ['PATH']}", **(tls_env or {})}
        self.http = requests.Session()
        self.http.trust_env = False
        if tls_env:
            self.http.verify = tls_env["NOMAD_CACERT"]
            self.http.cert = (tls_env["NOMAD_CLIENT_CERT"], tls_env["NOMAD_CLIENT_KEY"])

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="nomad-"))
        ports = free_ports(4)
        self.port, self.rpc_port = ports[:2]
        self.address = self.env["NOMAD_ADDR"] = f"http{'s' * bool(self.http.cert)}://127.0.0.1:{self.port}"
        (self.folder / "agent.hcl").write_text(agent_config(ports, self.consul, self.heartbeat_grace) + self.config)
        argv = [
            self.binary,
            "agent",
            *self._mode(),
            f"-data-dir={self.folder}/data",
            f"-config={self.folder}/agent.hcl",
        ]
        with (self.folder / "agent.log").open("w") as log:
            self.process = subprocess.Popen(
                argv + ["-acl-enabled"] * self.acl,
                env={"PATH": os.environ["PATH"], "HOME": str(self.folder), "TMPDIR": str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            self._await_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        offspring = psutil.Process(self.process.pid).children(recursive=True) if self.process.poll() is None else []
        self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(60)
        self.process.kill()
        self.process.wait()
        for process in offspring:  # a dev agent stops its tasks as it leaves, but not those of a job just purged
            with suppress(psutil.Error):
                process.kill()
        for secrets in filter(os.path.ismount, self.folder.glob("data/alloc/*/*/*")):  # an agent run by root has these
            subprocess.run(["umount", "--lazy", secrets], check=False)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _mode(self):
        return ["-dev"]

    def _await_ready(self):
        end = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < end:
            with suppress(requests.RequestException):
                if self.acl and "NOMAD_TOKEN" not in self.env:
                    token = self.call("POST", "acl/bootstrap")["SecretID"]
                    self.env["NOMAD_TOKEN"] = self.http.headers["X-Nomad-Token"] = token
                nodes = self._own_nodes()
                if nodes and nodes[0]["Status"] == "ready" and nodes[0]["Drivers"].get("raw_exec", {}).get("Healthy"):
                    return
            time.sleep(0.1)
        raise Unavailable(f"the Nomad agent did not start:\n{(self.folder / 'agent.log').read_text()[-2000:]}")

    def _own_nodes(self):
        return self.get("nodes")

    def call(self, method, path, body=None, **query):
        response = self.http.request(method, f"{self.address}/v1/{path}", json=body, params=query, timeout=30)
        if response.status_code == 404:
            return None
        if not response.ok:
            raise requests.HTTPError(f"{method} {path}: {response.status_code} {response.text}")
        return json.loads(response.text or "null")

    def get(self, path, **query):
        return self.call("GET", path, **query)

    def kill_task(self, allocation_id):
        """The task's executor ends with it, sometimes before it has answered."""
        try:
            self.call("POST", f"client/allocation/{allocation_id}/signal", {"Signal": "SIGKILL"})
        except requests.HTTPError as error:
            if "code = Unavailable" not in str(error):
                raise

    def register(self, hcl, **query):
        """Deploy by hand, as `nomad job run -detach` does."""
        job = self.call("POST", "jobs/parse", {"JobHCL": hcl})
        return self.call("POST", "jobs", {"Job": job}, **query)

    def deploy_by_hand(self, job, hcl):
        self.register(hcl)
        version, end = self.get(f"job/{job}")["Version"], time.monotonic() + 120
        while [(d["JobVersion"], d["Status"]) for d in [self.get(f"job/{job}/deployment")] if d] != [
            (version, "successful")
        ]:
            assert time.monotonic() < end, f"{job} did not become healthy"
            time.sleep(0.2)

    def scale(self, job, count, group="app"):
        """As an autoscaler does it: Nomad refuses while a deployment runs, so it tries again."""

        def accepted():
            try:
                return self.call("POST", f"job/{job}/scale", {"Count": count, "Target": {"Group": group}})
            except requests.HTTPError as error:
                if "active deployment" not in str(error):
                    raise
                return None

        eventually(accepted)

    def counts(self, job):
        return [group["Count"] for group in self.get(f"job/{job}")["TaskGroups"]]

    def running(self, job, **query):
        allocations = self.get(f"job/{job}/allocations", **query) or []
        return [a for a in allocations if a["ClientStatus"] == "running" and a["DesiredStatus"] == "run"]

    def serving(self, job, **query):
        """The VERSION of each running allocation."""
        full = [self.get(f"allocation/{allocation['ID']}", **query) for allocation in self.running(job, **query)]
        return sorted(a["Job"]["TaskGroups"][0]["Tasks"][0]["Env"]["VERSION"] for a in full)

    def locks(self, **query):
        return [v["Path"] for v in self.get("vars", **query) or [] if v["Path"].endswith("/lock")]


class SecondClient(Agent):
    """Another node for an agent's cluster."""

    def __init__(self, server):
        super().__init__(server.binary, config=CLIENT_ONLY)
        self.server = server

    @property
    def id(self):
        return self._own_nodes()[0]["ID"]

    def crash(self):
        """End it and its tasks with no word to the server."""
        for process in [own := psutil.Process(self.process.pid), *own.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()

    def _mode(self):
        return ["-client", f"-servers=127.0.0.1:{self.server.rpc_port}", "-network-interface=lo"]

    def _own_nodes(self):
        return [node for node in self.server.get("nodes") if node["Name"] == "second"]
