"""Debian's registry with a password and TLS, on the test cluster's loopback."""

import socket
import subprocess

from testkit.tools import debian
from testkit.waiting import eventually

USER, PASSWORD = "robot", "tr0ub4dor-'and'-\"three\""


def start_registry(kube):
    """Its host and port. Its certificate is the project's `registry.crt`. It ends with the test."""
    debian("docker-registry", "apache2-utils")
    project, folder = kube.project, kube.project.path.parent
    certificate, key, users = project.path / "registry.crt", folder / "registry.key", folder / "users"
    subprocess.run(["htpasswd", "-ciB", users, USER], input=PASSWORD, text=True, capture_output=True, check=True)
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=registry -addext"
    argv = [*request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(argv, capture_output=True, check=True)
    port = kube.cluster.inside(_free_port)
    settings = {
        "version": "0.1",
        "storage": {"inmemory": {}},
        "http": {"addr": f"127.0.0.1:{port}", "tls": {"certificate": str(certificate), "key": str(key)}},
        "auth": {"htpasswd": {"realm": "charts", "path": str(users)}},
    }
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    kube.spawn("docker-registry", "serve", project.write("registry.yaml", settings), **quiet)
    eventually(lambda: kube.cluster.inside(_accepts, port))
    return f"127.0.0.1:{port}"


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _accepts(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
