"""Real servers of a test's own, whose process can be killed and started again with its data."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from integration.kubernetes.cluster import Cluster
from integration.nomad.agent import Agent, agent_config, free_ports
from testkit.waiting import eventually

_DURABLE = """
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


class DurableAgent(Agent):
    """Not a dev agent, which keeps its state in memory and stops its tasks as it leaves."""

    def __init__(self, binary, folder):
        super().__init__(binary)
        self.folder, ports = folder, free_ports(4)
        self.address = self.env["NOMAD_ADDR"] = f"http://127.0.0.1:{ports[0]}"
        (folder / "agent.hcl").write_text(agent_config(ports) + _DURABLE)

    def __enter__(self):
        roles = ["-server", "-bootstrap-expect=1", "-client", "-network-interface=lo"]
        argv = [self.binary, "agent", *roles, f"-data-dir={self.folder}/data", f"-config={self.folder}/agent.hcl"]
        with (self.folder / "agent.log").open("a") as log:
            env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
            self.process = subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._await_ready()
        return self

    def __exit__(self, *error):
        try:  # until the client has collected them, allocations have processes and mounts
            eventually(lambda: self.call("PUT", "client/gc") or not any(self.folder.glob("data/alloc/*")), 60, 0.5)
        finally:
            self.process.kill()
            self.process.wait()

    @contextmanager
    def down(self):
        self.process.kill()
        self.process.wait()
        try:
            yield
        finally:
            self.__enter__()


class OwnCluster(Cluster):
    _restarted = None

    def __enter__(self):
        self.start(os.getpid())
        return self

    def __exit__(self, *error):
        if self._restarted:
            self._restarted.kill()
            self._restarted.wait()
        self.stop()

    @contextmanager
    def down(self):
        pid = self._restarted.pid if self._restarted else self._api_server()
        argv = _argv(pid)
        os.kill(pid, signal.SIGKILL)
        if self._restarted:
            self._restarted.wait()
        try:
            yield
        finally:
            quiet = {"cwd": self.state, "env": self.env, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self._restarted = subprocess.Popen([*self.prefix, *argv], **quiet)
            ready = [*self.prefix, "kubectl", "get", "--raw", "/readyz"]
            eventually(lambda: subprocess.call(ready, **quiet) == 0, 240, 1)

    def _api_server(self):
        (first,) = _children(int((self.state / "pid").read_text()))
        return next(pid for pid in _children(first) if _argv(pid)[:1] == ["kube-apiserver"])


def _children(pid):
    return list(map(int, subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(pid)]).split()))


def _argv(pid):
    return Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
