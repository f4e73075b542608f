"""What an operator sees and can do with no plan, and where Helm may take its token."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from integration.helm.releases import HELM_3, HELM_4, using
from integration.kubernetes import node
from integration.kubernetes.samples import config_map, deployment, manifest, service

LONG = "a-release-whose-name-is-longer-than-a-store-keeps"


def test_list_status_and_rollback_with_no_plan(helm, kube, project):
    helm.deploy(deployment(1), release=LONG).expect(0)
    helm.deploy(deployment(2), service(), release=LONG).expect(0)
    (project.path / "plan.yaml").unlink()
    project.new_machine()
    named = "--target", "helm", "--name", LONG, "--namespace", kube.name

    listed = project.deployer("list", "--target", "helm", "--namespace", kube.name).expect(0).step["details"]
    assert [(row["name"], row["release"]) for row in listed["deployed"]] == [(LONG, 2)]

    shown = project.deployer("rollback", *named, "--dry-run").expect(0).text
    assert "busybox:2 -> images.test/busybox:1" in shown and "- Service/web" in shown and kube.serving() == ["2"]
    project.deployer("rollback", *named, "--yes").expect(0, "rolled-back")
    assert kube.serving() == ["1"] and kube.names("services") == []
    history = project.deployer("history", *named).expect(0).text
    assert all(f"revision {number} " in history for number in "123")

    def outside():
        return "\n".join(project.deployer("status", *named).step["details"]["outside_changes"])

    assert outside() == ""
    kube.kubectl("set", "image", "deployment/web", "main=images.test/busybox:3")
    kube.kubectl("scale", "deployment/web", "--replicas=0")
    changes = outside()
    assert "is images.test/busybox:3, not images.test/busybox:1" in changes and "replicas is 0, not 1" in changes
    helm.run("rollback", LONG, 2, "--force-conflicts")
    changes = outside()
    assert "revision 4" in changes and "Rollback to 2" in changes and "busybox:2" in changes


def test_another_plan_of_the_same_name_cannot_replace_the_release(helm, kube, project):
    helm.deploy(deployment(1)).expect(0)
    helm.chart(deployment(1, name="other"))
    project.plan({"helm": {"chart": "../chart"}}, file="elsewhere/plan.yaml")

    assert project.deployer("run", "elsewhere/plan.yaml").expect(3).result["reason"] == "other-plan"
    assert kube.names("deployments") == ["web"]


@contextmanager
def listening(kube, handle, tls):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            handle(self)

        def log_message(self, *args):
            pass

    def start():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            context, pki = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), kube.cluster.state / "pki"
            context.load_cert_chain(pki / "apiserver.crt", pki / "apiserver.key")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server

    with kube.cluster.inside(start) as server:
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@using(HELM_3, HELM_4)
@pytest.mark.parametrize("tls", [True, False])
def test_helm_takes_its_token_across_no_redirect(helm, kube, project, tls):
    tokens = []

    def collect(request):
        tokens.append(request.headers["Authorization"])
        request.send_error(404)

    def redirect_helm(request):
        is_helm = request.headers["User-Agent"].startswith("Helm")
        found = None if is_helm else kube.api("GET", request.path)
        request.send_response(307 if is_helm else 200 if found else 404)
        request.send_header("Location", elsewhere + request.path)
        request.end_headers()
        request.wfile.write(json.dumps(found or {}).encode())

    with listening(kube, collect, tls) as elsewhere, listening(kube, redirect_helm, tls=True) as server:
        config = node.kubeconfig(kube.cluster.state, {"token": kube.token}, kube.name)
        config["clusters"][0]["cluster"] |= {"server": server, "tls-server-name": urlsplit(node.SERVER).hostname}
        project.env["KUBECONFIG"] = str(project.write("../redirecting.kubeconfig", config))
        helm.plan(config_map())

        assert "redirects to another address" in project.deployer("diff", "plan.yaml").expect(3).result["cause"]
        assert tokens == []
        helm.run("list", check=False)
        assert f"Bearer {kube.token}" in tokens  # as Helm does when left alone


def test_the_dry_run_of_a_rollback_shows_the_edits_that_it_overwrites(helm, kube, project):
    for tag in (1, 2):
        secret = manifest("v1", "Secret", "key", stringData={"key": "from-the-chart"})
        helm.deploy(deployment(tag, replicas=0), deployment(name="api", replicas=0), secret).expect(0)
    kube.kubectl("set", "image", "deployment/web", "deployment/api", "main=images.test/busybox:3")
    kube.kubectl("patch", "secret/key", "-p", json.dumps({"stringData": {"key": "typed-by-hand"}}))

    shown = project.deployer("rollback", "plan.yaml", "--dry-run").expect(0).text

    assert shown.count("busybox:3 -> images.test/busybox:1") >= 2 and "busybox:2 ->" not in shown
    assert "Deployment/api (changed by hand)" in shown and "Secret/key (changed by hand)" in shown
    assert "typed-by-hand" not in shown and "dHlwZWQtYnktaGFuZA" not in shown
    project.deployer("rollback", "plan.yaml").expect(0)
    assert "busybox:3" not in json.dumps([item["spec"] for item in kube.list("deployments")])
