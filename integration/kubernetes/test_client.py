"""The client does with a kubeconfig and a real API server what kubectl does."""

import json
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from deployer.clock import Clock
from deployer.errors import Refused
from deployer.kube.client import cluster as client
from deployer.kube.client.store import ClusterStore, list_records
from deployer.kube.settings import ClusterSettings
from deployer.retry import Retry
from integration.kubernetes import node
from integration.kubernetes.proxies import proxy
from integration.kubernetes.relay import relay
from integration.kubernetes.samples import config_map, deployment

EXPIRED = json.dumps({"kind": "Status", "reason": "Expired", "message": "The continue parameter is too old"}).encode()


def connect(kubeconfig):
    sources = SimpleNamespace(require_known=str, path=type(kubeconfig))
    context = SimpleNamespace(sources=sources, retry=Retry(Clock()), hide=str, warn=str)
    return client.Cluster(ClusterSettings(kubeconfig=str(kubeconfig)), context)


def change_cluster(kube, keys):
    config = json.loads(kube.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= keys
    kube.kubeconfig.write_text(json.dumps(config))


@pytest.mark.parametrize("scheme", ["socks5", "http"])
def test_calls_and_port_forwards_go_through_the_kubeconfigs_proxy(kube, scheme):
    with proxy(kube) as (address, asked):
        hidden = {"server": "https://behind-the-proxy.test:6443", "tls-server-name": "kubernetes"}
        change_cluster(kube, {**hidden, "proxy-url": f"{scheme}://{address}"})
        kube.deploy(deployment(), step={"checks": [{"http": {"port": "http", "body": "ok"}}]}).expect(0, "deployed")
    assert set(asked) == {"behind-the-proxy.test"}


def test_a_range_in_no_proxy_goes_past_the_proxy(kube, project):
    kube.plan(config_map())
    with proxy(kube) as (address, asked):
        project.run(env={"HTTPS_PROXY": address, "NO_PROXY": "localhost, 10.240.0.0/12"}).expect(0, "deployed")
        assert not asked
        project.run(env={"HTTPS_PROXY": address, "NO_PROXY": "10.0.0.0/16"}).expect(0, "unchanged")
        assert set(asked) == {node.ADDRESS}


def test_the_server_sees_the_same_user_as_with_kubectl(kube):
    extra = {"example.com/team%": ["shop", "pay"], "scopes": ["view"]}
    user = {"token": kube.token, "as": "zoë-李", "as-uid": "42", "as-groups": ["a", "b"], "as-user-extra": extra}
    kubeconfig = kube.write_kubeconfig("another", user)
    review = ("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})

    seen = kube.cluster.inside(connect(kubeconfig).api.call, *review)["status"]

    assert seen == json.loads(kube.kubectl("--kubeconfig", kubeconfig, "auth", "whoami", "-o", "json"))["status"]
    assert (seen["userInfo"]["uid"], seen["userInfo"]["extra"]) == ("42", extra)


def test_a_list_whose_continue_token_expires_gives_each_object_once(kube, project, monkeypatch):
    for name in "abcde":
        kube.api("POST", kube.path("secrets"), {"metadata": {"name": name}})
    monkeypatch.setattr(client, "_PAGE", 2)

    def expire(method, path):
        return (lambda *_: (410, EXPIRED)) if "continue" in parse_qs(urlsplit(path).query) else None

    with relay(kube, expire):
        items = connect(project.path / project.env["KUBECONFIG"]).items(client.SECRETS, kube.name)
        assert [item["metadata"]["name"] for item in kube.cluster.inside(list, items)] == list("abcde")


def test_records_are_listed_without_siblings_and_other_secrets(kube):
    cluster = connect(kube.kubeconfig)
    kube.api("POST", kube.path("secrets"), {"metadata": {"name": "bundle", "labels": {"deployer/state": "one"}}})
    nobody = connect(kube.write_kubeconfig("nobody", {"token": kube.token, "as": "nobody"}))

    def check():
        ClusterStore(cluster, "one").write("record", "first", None)
        ClusterStore(cluster, "one").sibling("shop/Migrate it!").write("record", "beside", None)
        assert ClusterStore(cluster, "two").sibling("shop/Migrate it!").read("record").text == "beside"
        (found,) = list_records(cluster, kube.name)
        assert (found.name, found.namespace, found.text) == ("one", kube.name, "first")
        assert found in list_records(cluster, None)
        with pytest.raises(Refused, match="--namespace"):
            list_records(nobody, None)

    kube.cluster.inside(check)


def test_a_call_through_to_a_pod_gives_any_status_or_none(kube):
    script = "nc -ll -p 9090 -e sleep 60 & echo ok >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"
    kube.deploy(deployment(1, script)).expect(0)
    api, pod = connect(kube.kubeconfig).api, kube.path("pods", kube.pods()[0]["metadata"]["name"])
    assert kube.cluster.inside(api.relay, f"{pod}:8080/proxy/", 60) == (200, "ok\n")
    assert kube.cluster.inside(api.relay, f"{pod}:8080/proxy/missing", 60)[0] == 404
    assert kube.cluster.inside(api.relay, f"{pod}:9090/proxy/", 1) is None
