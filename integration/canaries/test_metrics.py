"""Canaries against the stable pods, by a real Prometheus that scrapes both."""

import secrets

from integration.canaries.apps import MANUAL, Deploys
from integration.kubernetes.samples import deployment, service
from testkit.tools import debian


def start_prometheus(kube):
    debian("prometheus")
    pods = {"role": "pod", "kubeconfig_file": str(kube.kubeconfig), "namespaces": {"names": [kube.name]}}
    named = {"source_labels": ["__meta_kubernetes_pod_name"], "target_label": "pod"}
    job = {"job_name": "pods", "metrics_path": "/", "kubernetes_sd_configs": [pods], "relabel_configs": [named]}
    config = kube.project.write("prometheus.yaml", {"global": {"scrape_interval": "2s"}, "scrape_configs": [job]})
    address, data = f"127.{secrets.randbelow(200) + 1}.0.1:9090", config.with_name("data")
    kube.spawn(
        "prometheus", f"--config.file={config}", f"--storage.tsdb.path={data}", f"--web.listen-address={address}"
    )
    return f"http://{address}"


def test_canaries_are_compared_with_the_stable_pods(kube):
    deploys, measure = Deploys(kube, "kubernetes"), {"url": start_prometheus(kube), "window": "0s", "interval": "1s"}
    compared = {
        "query": 'max(errors{pod=~"$new_pods"})',
        "baseline": 'max(errors{pod=~"$stable_pods"})',
        "max_ratio": 2,
    }
    idle = {"query": "requests", "max": 1, "no_data_for": "1s"}

    def run(errors, *checks):
        web = deployment(1, f"echo errors {errors} >/tmp/index.html; exec httpd -f -p 8080 -h /tmp")
        step = {"checks": [{"prometheus": measure | check} for check in checks], **MANUAL}
        return deploys.run(web, service(), canary={"traffic": ["0%"]}, step=step)

    run(2).expect(0, "deployed")
    assert "5 is above the max of 4 (2 times the baseline 2)" in run(5, compared).expect(1, "rolled-back").step["cause"]
    run(3, compared, idle).expect(0, "awaiting-promotion")
    said = "\n".join(deploys.elsewhere("status").step["findings"])
    assert "3 is within the max of 4" in said and "nothing to measure while the canaries get no requests" in said
