"""Where charts and values come from, and where secrets must not end up."""

import hashlib
import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from integration.helm.releases import HELM_3, HELM_4, using
from integration.kubernetes.cluster import helm_bin
from integration.kubernetes.samples import config_map, manifest

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
PASSWORD = "hunter2-'quoted'-and-long"


@contextmanager
def serving(kube, files):
    """Enough of a chart repository, and of an OCI registry, to pull from."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = files.get(self.path)
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Type", OCI_MANIFEST if "/manifests/" in self.path else "application/json")
            self.send_header("Content-Length", str(len(body or b"")))
            self.send_header("Docker-Content-Digest", digest(body or b""))
            self.end_headers()
            self.wfile.write((body or b"") * (self.command == "GET"))

        def log_message(self, *args):
            pass

        do_HEAD = do_GET

    def start():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server

    with kube.cluster.inside(start) as server:
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def as_registry(archive, about):
    def layer(kind, content):
        return {"mediaType": f"application/vnd.cncf.helm.{kind}", "digest": digest(content), "size": len(content)}

    config = json.dumps(about).encode()
    parts = {"config": layer("config.v1+json", config), "layers": [layer("chart.content.v1.tar+gzip", archive)]}
    listing = json.dumps({"schemaVersion": 2, "mediaType": OCI_MANIFEST, **parts}).encode()
    files = {f"manifests/{name}": listing for name in (about["version"], digest(listing))}
    files |= {f"blobs/{digest(blob)}": blob for blob in (config, archive)}
    files["tags/list"] = json.dumps({"tags": [about["version"]]}).encode()
    return {f"/v2/charts/shop/{name}": content for name, content in files.items()}


@using(HELM_3, HELM_4)
def test_charts_from_a_repository_and_a_registry(helm, kube, project):
    files, entries = {}, []
    for number in "123":
        about = {"apiVersion": "v2", "name": "shop", "version": f"{number}.0.0"}
        helm.chart(config_map(version=f"v{number}"), version=about["version"])
        helm.run("package", "chart")
        archive = (project.path / (name := f"shop-{number}.0.0.tgz")).read_bytes()
        files |= {f"/{name}": archive} | as_registry(archive, about)
        entries.append({**about, "urls": [name]})
    files["/index.yaml"] = json.dumps({"apiVersion": "v1", "entries": {"shop": entries}}).encode()
    shutil.rmtree(project.path / "chart")

    def live():
        return kube.get("configmaps", "settings")["data"]["version"]

    with serving(kube, files) as address:
        helm.deploy(chart="shop", repository=f"http://{address}", version="^1").expect(0, "deployed")
        assert live() == "v1"
        helm.run("repo", "add", "ours", f"http://{address}")
        helm.deploy(chart="ours/shop", version="1.0.0").expect(0, "unchanged")
        helm.deploy(chart=f"oci://{address}/charts/shop", version="2.0.0", plain_http=True).expect(0, "deployed")
        assert live() == "v2"
        assert "9.9.9" in helm.deploy(chart="ours/shop", version="9.9.9").expect(2).result["cause"]

    project.deployer("rollback", "plan.yaml").expect(0)  # it needs no chart
    assert live() == "v1"


@using(HELM_3)
def test_secrets_stay_out_of_arguments_files_and_output(helm, kube, project):
    spy = project.write("spy", f'#!/bin/sh\necho "$@" >>{project.home}/arguments\nexec helm "$@"\n')
    spy.chmod(0o755)
    project.write("values.yaml.j2", "db: { password: {{ password | tojson }}, user: app }")
    secret = manifest("v1", "Secret", "db", data={"password": "{{ .Values.db.password | b64enc }}"})
    helm.chart(secret, "kind: ConfigMap\napiVersion: v1\nmetadata: { name: c }\ndata: {{ toJson .Values.db }}")
    step = {"helm": {"chart": "chart", "binary": "./spy", "values": ["values.yaml.j2", {"db": {"user": "shop"}}]}}
    project.plan(step, secrets={"password": {"env": "PASSWORD"}}, state="local")
    project.env["TMPDIR"] = str(project.home)

    runs = [project.run(env={"PASSWORD": PASSWORD + suffix}).expect(0, "deployed") for suffix in ("", "-2")]
    runs.append(project.deployer("render", "plan.yaml", env={"PASSWORD": PASSWORD}).expect(0))

    assert helm.values() == {"db": {"password": PASSWORD + "-2", "user": "shop"}}
    written = [file.read_text(errors="replace") for file in project.home.rglob("*") if file.is_file()]
    assert any("upgrade --install" in text for text in written)
    assert not [text for text in (*written, *(run.text for run in runs)) if "hunter2" in text or "aHVudGVyMi" in text]


@pytest.fixture
def offline(project):
    project.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "shop", "version": "1.0.0", "kubeVersion": ">=1.99"})
    project.plan({"helm": {"chart": "chart", "binary": str(helm_bin(HELM_4) / "helm")}})
    return project


def test_validate_names_a_templates_mistake_but_bears_one_that_needs_the_cluster(offline):
    offline.write("chart/templates/web.yaml", '\n{{ required "give an image" .Values.image }}')
    cause = offline.deployer("validate", "plan.yaml").expect(2, "invalid").result["cause"]
    assert "web.yaml:2" in cause and "give an image" in cause

    offline.write("chart/templates/web.yaml", '{{ (lookup "v1" "Secret" "shop" "db").data.password }}')
    assert "without a cluster" in offline.deployer("validate", "plan.yaml").expect(0).step["warnings"][0]
