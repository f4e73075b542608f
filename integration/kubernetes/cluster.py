"""Starting, entering and stopping the test cluster. It needs root, and has no route to the outside.

To keep one running between test runs:

    python -m integration.kubernetes.cluster start /var/tmp/cluster
    DEPLOYER_TEST_CLUSTER=/var/tmp/cluster pytest integration/kubernetes
    python -m integration.kubernetes.cluster run /var/tmp/cluster kubectl get pods -A
    python -m integration.kubernetes.cluster stop /var/tmp/cluster
"""

import ctypes
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from integration.kubernetes import node
from testkit.harness import ROOT, clean_environment
from testkit.tools import Unavailable, conda_bin, debian
from testkit.waiting import eventually

VERSION = "1.34.3"
_PACKAGES = "containerd runc busybox-static containernetworking-plugins nftables iptables iproute2 openssl"


def kubernetes_bin():
    parts = (f"kubernetes-{part}={VERSION}" for part in ("server", "node", "client"))
    return conda_bin(f"kubernetes-{VERSION}", "etcd", *parts)


def helm_bin(version):
    return conda_bin(f"helm-{version}", f"kubernetes-helm={version}")


def kubectl_bin(version):
    return conda_bin(f"kubectl-{version}", f"kubernetes-client={version}")


class Cluster:
    def __init__(self, state):
        self.state = Path(state).absolute()
        self.kubeconfig = self.state / "kubeconfig"

    @property
    def running(self):
        return (self.state / "ready").exists()

    @property
    def prefix(self):
        """Put before a command to run it on the cluster's network."""
        return ["nsenter", f"--net={self._network}"]

    @property
    def env(self):
        path = f"{kubernetes_bin()}{os.pathsep}{clean_environment(self.state)['PATH']}"
        return {"KUBECONFIG": str(self.kubeconfig), "PATH": path}

    @property
    def _network(self):
        return f"/proc/{(self.state / 'pid').read_text()}/ns/net"

    def inside(self, call, *args):
        """Call a function on the cluster's network. Its sockets and threads stay there."""

        def entered():
            with Path(self._network).open() as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
            return call(*args)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(entered).result()

    def start(self, owner=0):
        """It ends by itself when the process `owner` does."""
        if os.geteuid():
            raise Unavailable("the Kubernetes test cluster needs root")
        debian(*_PACKAGES.split())
        env = {**clean_environment(self.state), **self.env}
        self.state.mkdir(mode=0o700, parents=True)
        log = self.state / "node.log"
        with log.open("w") as output:
            argv = [sys.executable, "-m", "integration.kubernetes.cluster", "keep", self.state, str(owner)]
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            keeper = subprocess.Popen(argv, cwd=ROOT, env=env, start_new_session=True, **streams)
        eventually(lambda: self.running or keeper.poll() is not None, 500)
        if not self.running:
            raise Unavailable(f"the Kubernetes test cluster did not start: {log.read_text()[-2000:]}")

    def add_server(self, name, argv):
        """Run another program among the node's, with the admin's kubeconfig. It ends when they do."""
        processes = f"--pid=/proc/{(self.state / 'pid').read_text()}/ns/pid_for_children"
        env = {**clean_environment(self.state), **self.env}
        with (self.state / f"{name}.log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            # The shell ends at once, and the node's first process inherits the program.
            command = [*self.prefix, processes, "sh", "-c", '"$@" &', "-", *argv]
            subprocess.run(command, cwd=self.state, env=env, start_new_session=True, check=True, **streams)

    def stop(self):
        with suppress(FileNotFoundError):
            (self.state / "pid").unlink()
            eventually(lambda: not self.state.exists())
        shutil.rmtree(self.state, ignore_errors=True)

    def keep(self, owner):
        """Run the node until its pid file or its owner is gone."""
        isolated = ["unshare", "--net", "--pid", "--mount", "--mount-proc", "--fork", "--kill-child"]
        first = subprocess.Popen([*isolated, sys.executable, "-P", node.__file__], cwd=self.state)
        pid = self.state / "pid"
        pid.write_text(str(first.pid))
        while pid.exists() and (not owner or Path(f"/proc/{owner}").exists()):
            if first.poll() is not None:
                pid.unlink()
                (self.state / "ready").unlink(missing_ok=True)
                return  # the logs stay
            time.sleep(0.3)
        first.kill()
        first.wait()
        eventually(lambda: shutil.rmtree(self.state, ignore_errors=True) or not self.state.exists())


def main(arguments):
    match arguments:
        case ["start", state]:
            Cluster(state).start()
        case ["stop", state]:
            Cluster(state).stop()
        case ["keep", state, owner]:
            Cluster(state).keep(int(owner))
        case ["run", state, *command] if command:
            cluster = Cluster(state)
            os.execvpe("nsenter", [*cluster.prefix, *command], {**os.environ, **cluster.env})
        case _:
            raise SystemExit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
