"""Values, settings, rendered text and Helm's complaints."""

import tarfile

import pytest
from pydantic import ValidationError

from deployer.errors import Invalid, Refused
from deployer.plan.sources import StepSources
from deployer.targets.helm import chart_files, charts
from deployer.targets.helm.binary import complaint_in, is_passing, with_helm_defaults
from deployer.targets.helm.parts import parts_of
from deployer.targets.helm.settings import HelmSettings


def test_later_values_win_key_by_key_and_a_null_is_passed_on(tmp_path):
    (tmp_path / "base.yaml").write_bytes(b"\xef\xbb\xbfa: { b: yes, c: [1], d: 2024-01-02 }\r\n---\r\n")
    (tmp_path / "env.yaml.j2").write_text("a: { c: [{{ n }}] }\nprobe: null")
    (tmp_path / "list.yaml").write_text("- 1")
    sources = StepSources(tmp_path / "plan.yaml", {"n": 2})

    merged = charts.merged_values(["base.yaml", "env.yaml.j2", {"a": {"e": "1,f=2"}}], sources)

    assert merged == {"a": {"b": True, "c": [2], "d": "2024-01-02", "e": "1,f=2"}, "probe": None}
    with pytest.raises(Invalid, match=r"list\.yaml:1: expected a mapping"):
        charts.merged_values(["list.yaml"], sources)


@pytest.mark.parametrize(
    "wrong",
    [
        {"release": "Shop"},
        {"release": "--debug"},
        {"release": "a" * 54},
        {"values": [3]},
        {"repository": "https://user:secret@charts.example.com"},
    ],
)
def test_settings_that_are_refused(wrong):
    with pytest.raises(ValidationError):
        HelmSettings(chart="chart", **wrong)


def test_helms_own_variables_are_defaults_unless_they_would_split_the_view(monkeypatch):
    monkeypatch.setenv("HELM_NAMESPACE", "staging")
    monkeypatch.setenv("HELM_KUBECONTEXT", "west")
    settings = with_helm_defaults(HelmSettings(chart="chart", context="east"))
    assert (settings.namespace, settings.context) == ("staging", "east")
    for name in ("HELM_DRIVER", "HELM_KUBEAPISERVER"):
        monkeypatch.setenv(name, "other")
        with pytest.raises(Refused, match=name):
            with_helm_defaults(settings)


def test_init_knows_a_charts_folder_file_and_archive(tmp_path):
    (folder := tmp_path / "web").mkdir()
    (folder / "Chart.yaml").write_text("name: web")
    with tarfile.open(archive := tmp_path / "web.tgz", "w:gz") as packed:
        packed.add(folder, "web")
    (other := tmp_path / "other.tgz").write_text("not an archive")

    found = [chart_files.recognise(path) for path in (folder, folder / "Chart.yaml", archive, other, tmp_path)]

    assert found == [{"chart": folder}, {"chart": folder}, {"chart": archive}, None, None]


def test_rendered_text_is_read_as_leniently_as_helm_reads_it():
    text = """---
# Source: empty.yaml
---
{ apiVersion: v1, kind: Secret, metadata: { name: a, labels: { x: one, x: two } }, stringData: { key: swordfish } }
---
apiVersion: v1
kind: List
items:
  - { apiVersion: v1, kind: ConfigMap, metadata: { name: b }, data: { text: "---" } }
  - { apiVersion: batch/v1, kind: Job, metadata: { generateName: c- } }
"""
    hidden = []
    secret, config = (part.manifest for part in parts_of(text, hidden.append))
    assert secret["metadata"]["labels"] == {"x": "two"} and config["data"] == {"text": "---"}
    assert hidden == ["swordfish"]


@pytest.mark.parametrize(
    ("complaint", "passing"),
    [
        ('Kubernetes cluster unreachable: Get "https://k/version": dial tcp: connect: connection refused', True),
        ('UPGRADE FAILED: cannot patch "web" with kind Deployment: Patch "https://k/web": EOF', True),
        ("query: failed to query with labels: the server has received too many requests", True),
        ("update: failed to update: etcdserver: leader changed", True),
        ("failed to fetch https://charts.example.com/index.yaml : 503 Service Unavailable", True),
        ("Kubernetes cluster unreachable: the server has asked for the client to provide credentials", False),
        ('Internal error occurred: failed calling webhook "policy": connection refused', False),
        ("parse error at (web/templates/web.yaml:9): unexpected EOF", False),
        ("template: web/templates/web.yaml:9: unexpected EOF", False),
        ("YAML parse error on web/templates/web.yaml: error converting YAML to JSON", False),
        ("pre-upgrade hooks failed: job migrate failed: BackoffLimitExceeded", False),
    ],
)
def test_only_a_failure_of_the_connection_is_tried_again(complaint, passing):
    output = f"WARNING: connection refused\nError: {complaint}\n\nUse --debug flag to render out invalid YAML\n"
    assert complaint_in(output) == complaint and is_passing(complaint) is passing
