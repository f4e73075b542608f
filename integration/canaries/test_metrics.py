"""Canaries against the stable pods, by a real Prometheus that scrapes both."""

import json

from integration.canaries.apps import MANUAL, Deploys
from integration.kubernetes.samples import deployment, service
from testkit.tools import debian
from testkit.waiting import eventually

ADDRESS = "127.0.0.1:19090"  # on the cluster's own network


def start_prometheus(kube, targets):
    debian("prometheus")
    job = {"job_name": "pods", "metrics_path": "/", "file_sd_configs": [{"files": [str(targets)]}]}
    config = kube.project.write("prometheus.yaml", {"global": {"scrape_interval": "2s"}, "scrape_configs": [job]})
    data = f"--storage.tsdb.path={config.with_name('data')}"
    kube.spawn("prometheus", f"--config.file={config}", data, f"--web.listen-address={ADDRESS}")


def list_pods(kube, targets):
    """Debian's Prometheus cannot ask the cluster itself."""
    found = [(pod["metadata"]["name"], pod["status"].get("podIP")) for pod in kube.list("pods")]
    text = json.dumps([{"targets": [f"{address}:8080"], "labels": {"pod": name}} for name, address in found if address])
    if targets.read_text() != text:
        targets.write_text(text)


def test_canaries_are_compared_with_the_stable_pods(kube, project):
    deploys, targets = Deploys(kube, "kubernetes"), project.write("targets.json", "[]")
    start_prometheus(kube, targets)
    measure = {"url": f"http://{ADDRESS}", "window": "0s", "interval": "1s"}
    ratio = {"query": 'max(errors{pod=~"$new_pods"})', "baseline": 'max(errors{pod=~"$stable_pods"})', "max_ratio": 2}
    idle = {"query": "requests", "max": 1, "no_data_for": "1s"}

    def run(errors, *checks):
        web = deployment(1, f"echo errors {errors} >/tmp/index.html; exec httpd -f -p 8080 -h /tmp")
        step = {"checks": [{"prometheus": measure | check} for check in checks], **MANUAL}
        deploys.plan(web, service(), canary={"traffic": ["0%"]}, step=step)
        started = project.start("run", "plan.yaml")
        eventually(lambda: list_pods(kube, targets) or started.process.poll() is not None, 300)
        return started.finish()

    run(2).expect(0, "deployed")
    assert "5 is above the max of 4 (2 times the baseline 2)" in run(5, ratio).expect(1, "rolled-back").step["cause"]
    run(3, ratio, idle).expect(0, "awaiting-promotion")
    said = "\n".join(deploys.elsewhere("status").step["findings"])
    assert "3 is within the max of 4" in said and "nothing to measure while the canaries get no requests" in said
