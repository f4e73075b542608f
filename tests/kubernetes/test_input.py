"""Manifests and kubeconfigs, read as kubectl reads them."""

import json
from types import SimpleNamespace

import pytest

from deployer.clock import Clock
from deployer.errors import Invalid, Refused
from deployer.kube.client import kubeconfig
from deployer.kube.objects.scalars import kubectl_scalar
from deployer.kube.settings import ClusterSettings
from deployer.plan.sources import StepSources
from deployer.targets.kubernetes import loading
from deployer.targets.kubernetes.settings import KubernetesSettings


def config_map(name):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{ name: {name} }}\n"


@pytest.fixture
def load(tmp_path):
    def load(files, *names):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        sources = StepSources(tmp_path / "plan.yaml", {"name": "rendered"})
        context = SimpleNamespace(sources=sources, hide=load.hidden.append, clock=Clock())
        return loading.load(KubernetesSettings(manifests=list(names or files)), context)

    load.hidden = []
    return load


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *(("y", True), ("Off", False), ("yEs", "yEs"), ("~", None), ("1e3", 1000), ("0644", 420), ("0o17", 15)),
        *(("0x1F", 31), ("1_000", 1000), ("08", 8), ("1.0", 1), (".5", 0.5), ("22:22", "22:22"), ("1.2.3", "1.2.3")),
        *(("2024-01-02", "2024-01-02"), ("-", "-"), ("1e999", "1e999"), ("500m", "500m")),
    ],
)
def test_scalars(text, value):
    assert json.dumps(kubectl_scalar(text, True)) == json.dumps(value)
    assert kubectl_scalar(text, False) == kubectl_scalar(text, True, "tag:yaml.org,2002:str") == text


def test_every_form_of_input(load):
    listed = {"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "listed"}}]}
    lone = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "streamed"}, "data": {"face": "\U0001f600"}}
    files = {
        "dir/a.yaml": f"\ufeff---\n{config_map('first')}---\n# nothing\n---\n{config_map('second')}---\n",
        "dir/b.json": json.dumps(listed, indent="\t") + json.dumps(lone),
        "dir/c.yml.j2": config_map("'{{ name }}'"),
        "dir/notes.txt": "no manifest",
        "dir/below/d.yaml": config_map("skipped"),
        "deep/x/y/e.yaml": config_map("globbed"),
    }
    found = load(files, "dir", "deep/**/*.yaml", "dir/a.yaml")
    assert [ref.name for ref in found.objects] == ["first", "second", "listed", "streamed", "rendered", "globbed"]
    assert list(found.objects.values())[3] == lone and not found.advice


def test_an_exported_object_loses_what_the_server_wrote_and_secrets_are_hidden(load):
    text = """
        apiVersion: v1
        kind: Secret
        metadata: { name: login, uid: abc, resourceVersion: "7", creationTimestamp: null }
        data: { user: YWRtaW4=, password: b2xk }
        stringData: { password: hunter2 }
    """
    (secret,) = load({"a.yaml": text}).objects.values()
    assert (secret["metadata"], secret["data"]) == ({"name": "login"}, {"user": "YWRtaW4=", "password": "aHVudGVyMg=="})
    assert load.hidden == ["admin", "hunter2"]


def test_repeats_that_only_client_side_apply_allows_are_merged(load):
    main = {"env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}], "ports": [{"containerPort": 80}] * 2}
    aliases = [{"ip": "10.0.0.1", "hostnames": [name]} for name in "ab"]
    spec = {"containers": [main], "imagePullSecrets": [{"name": "key"}] * 2, "hostAliases": aliases}
    text = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec})
    (pod,) = load({"pod.json": text}).objects.values()
    assert pod["spec"] == {
        "containers": [{"env": [{"name": "A", "value": "2"}], "ports": [{"containerPort": 80}]}],
        "imagePullSecrets": [{"name": "key"}],
        "hostAliases": [{"ip": "10.0.0.1", "hostnames": ["a", "b"]}],
    }


def test_the_last_of_two_definitions_wins_with_a_warning(load):
    found = load({"a.yaml": config_map("same"), "b.yaml": config_map("same") + "data: { from: b }"})
    assert [item["data"] for item in found.objects.values()] == [{"from": "b"}]
    assert found.advice == ["ConfigMap/same is defined twice: b.yaml:1 replaces a.yaml:1"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# nothing\n---\n", "empty"),
        ("{apiVersion: v1, kind: List, items: []}", "empty"),
        ("- a list", "a.yaml:1: expected a Kubernetes object"),
        (config_map("ok") + "---\nkind: Pod", "a.yaml:5: `apiVersion` is missing"),
        (config_map("123"), "must be text"),
        (config_map("a/b"), "cannot be a name"),
        (config_map("a, labels: { on: on }"), "`metadata.labels.true` must be text"),
        (config_map("a") + "kind: Secret", "appears twice"),
        ('{"a": ' * 5000 + "1" + "}" * 5000, "nested deeper"),
        ('{"kind": "List", "items": [{"kind": 1, "apiVersion": "v1"}, 2]}', "`kind` must be text"),
    ],
)
def test_mistakes(load, text, words):
    with pytest.raises(Invalid) as raised:
        load({"a.yaml": text})
    assert words in raised.value.cause


def test_a_glob_that_matches_nothing_is_an_error_beside_others_that_do(load):
    with pytest.raises(Invalid, match="matches no"):
        load({"a.yaml": config_map("a")}, "a.yaml", "gone/*.yaml")


def test_kubeconfigs_are_merged_and_the_first_wins(tmp_path, monkeypatch):
    def write(name, current, *contexts):
        (tmp_path / name).mkdir()
        config = {
            "current-context": current,
            "clusters": [
                {"name": c, "cluster": {"server": f"{c}.{name}", "certificate-authority": "ca"}} for c in contexts
            ],
            "contexts": [{"name": c, "context": {"cluster": c, "namespace": c}} for c in contexts],
        }
        (tmp_path / name / "config").write_text(json.dumps(config))
        return str(tmp_path / name / "config")

    def resolve(**settings):
        return kubeconfig.resolve(ClusterSettings(**settings), StepSources(tmp_path / "plan.yaml", {}))

    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    with pytest.raises(Refused, match="there is no kubeconfig"):
        resolve()
    monkeypatch.setenv("KUBECONFIG", ":".join([write("one", "", "test"), write("two", "test", "test", "prod")]))
    assert (resolve().server, resolve().namespace) == ("https://test.one", "test")
    chosen = resolve(context="prod", namespace="shop")
    assert (chosen.cluster["certificate-authority"], chosen.namespace) == (str(tmp_path / "two/ca"), "shop")
    with pytest.raises(Invalid, match="no context `staging`"):
        resolve(context="staging")


def test_init_recognises_manifests_and_kustomizations_but_not_charts(tmp_path):
    for name in ("plain/a.yaml", "overlay/kustomization.yaml", "chart/Chart.yaml"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(config_map("a"))
    (tmp_path / "other.yaml").write_text("name: zookeeper")
    found = [loading.recognise(tmp_path / name) for name in ("plain", "overlay", "chart", "other.yaml")]
    assert found == [{"manifests": [tmp_path / "plain"]}, {"kustomize": tmp_path / "overlay"}, None, None]


@pytest.mark.parametrize("keys", [{"health": [{"kind": "ConfgMap"}]}, {"canary": {"deployments": ["a"]}}])
def test_a_rule_or_a_canary_for_nothing_is_an_error(load, keys):
    found = load({"a.yaml": config_map("a")}).objects
    loading.check_names(KubernetesSettings(manifests=["a.yaml"], health=[{"kind": "configmap"}]), found)
    with pytest.raises(Invalid):
        loading.check_names(KubernetesSettings(manifests=["a.yaml"], **keys), found)
