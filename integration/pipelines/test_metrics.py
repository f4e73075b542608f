"""The prometheus check and the shipped plans that use it, on real Prometheus and real Nomad."""

import json
import threading
import xml.etree.ElementTree as ET
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from integration.pipelines.servers import prometheus
from testkit.harness import ROOT


@pytest.fixture
def shop_metrics(nomad, tmp_path):
    """Prometheus scrapes each instance of the service `shop`, and is its only customer too."""

    class Discovery(BaseHTTPRequestHandler):  # Debian builds Prometheus without Nomad's discovery
        def do_GET(self):
            found = [{"targets": [f"{s['Address']}:{s['Port']}"]} for s in nomad.get("service/shop") or []]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(found).encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Discovery) as discovery:
        threading.Thread(target=discovery.serve_forever, daemon=True).start()
        found = {"http_sd_configs": [{"url": f"http://127.0.0.1:{discovery.server_port}", "refresh_interval": "1s"}]}
        jobs = [{"job_name": "shop", **found}, {"job_name": "customer", "metrics_path": "/buy", **found}]
        with prometheus(tmp_path / "prometheus", *jobs) as server:
            yield server
        discovery.shutdown()


def run(project, plan, server, *options, **variables):
    given = {"prometheus": server.url, "window": "1s", "range": "10s", **variables}
    words = [word for name, value in given.items() for word in ("--var", f"{name}={value}")]
    return project.deployer("run", ROOT / "plans" / plan, *words, *options)


def test_a_canary_that_is_healthy_but_answers_500_is_caught(project, nomad, shop_metrics):
    def deploy(version, *options):
        return run(project, "metrics-canary.yaml", shop_metrics, *options, version=version)

    deploy("1").expect(0, "deployed")
    stable = {allocation["ID"] for allocation in nomad.running("shop-canary")}

    bad = deploy("bad", "--report", "report", "--junit", "junit.xml").expect(1, "rolled-back")
    assert "1 is above the max of 0.01 (2 times the baseline 0 + 0.01)" in bad.step["cause"]
    assert any(e["event"] == "check" and "passed on" in e["message"] for e in bad.events), "/health was well"
    assert bad.step["verified"]
    assert {allocation["ID"] for allocation in nomad.running("shop-canary")} == stable
    assert ET.parse(project.path / "junit.xml").find("*/*/failure").get("type") == "check-failed"
    assert (project.path / "report/report.html").read_text().count('class="lane instance"') >= 2

    good = deploy("2").expect(0, "deployed")
    as_canary, promoted = [e["message"] for e in good.events if e["event"] == "check" and "within" in e["message"]][:2]
    assert "times the baseline" in as_canary
    assert "no stable version" in promoted
    assert nomad.serving("shop-canary") == ["2"]


def test_only_the_first_of_ten_targets_ever_runs_a_version_that_fails_its_metric(project, nomad, shop_metrics):
    def deploy(version):
        return run(project, "metrics-waves.yaml", shop_metrics, version=version, bake="1s")

    assert len(deploy("1").expect(0, "deployed").steps) == 10
    bad = deploy("bad").expect(1, "rolled-back")

    assert [step["outcome"] for step in bad.result["steps"]] == ["rolled-back", *["skipped"] * 9]
    assert "1 is above the max of 0.05" in bad.result["cause"]
    versions = {job["ID"]: nomad.get(f"job/{job['ID']}")["Version"] for job in nomad.get("jobs")}
    assert [job for job, version in versions.items() if version] == ["shop-ams"]
    assert [nomad.serving(job) for job in versions] == [["1"]] * 10
    ever = shop_metrics.query('count by (site) (count_over_time(shop_requests_total{version="bad"}[1h]))')
    assert [series["metric"]["site"] for series in ever] == ["ams"]


def test_what_prometheus_really_answers(project, tmp_path):
    cases = {
        "scalar": ("1 + 1", "2 is within the max of 2"),
        "quoted": ('label_replace(vector(2), "a", "x&y=#+%", "", "")', "2 is within the max of 2"),
        "high": ("vector(2.5)", "2.5 is above the max of 2"),
        "infinite": ("vector(1) / 0", "inf is above the max of 2"),
        "absent": ("no_such_metric", "no data for 0s (no_data_for): the query gives no series"),
        "nan": ("vector(0) / 0", "the query gives NaN"),
        "range": ("vector(1)[5s:1s]", "the query gives a matrix"),
        "broken": ("sum(", "Prometheus rejected the query"),
    }
    with prometheus(tmp_path / "prometheus") as server:
        for name, (query, expected) in cases.items():
            check = {"url": server.url, "query": query, "max": 2, "window": "0s", "no_data_for": "0s"}
            project.plan({"command": {"run": ["true"]}, "checks": [{"prometheus": check}]}, name=name)
            done = project.run().expect(0 if "within" in expected else 1)
            assert any(expected in event.get("message", "") for event in done.events), name
