"""Ways of logging in, and the rights that are enough."""

import json
import subprocess
import sys
import zlib

import pytest

from integration.kubernetes import node
from integration.kubernetes.namespace import as_list
from integration.kubernetes.samples import config_map, deployment
from integration.rights.accounts import kubernetes_account, revoke

PLUGIN = """
import json, os, pathlib
calls = pathlib.Path("calls")
first = not calls.exists()
calls.write_text(os.environ["KUBERNETES_EXEC_INFO"])
print(json.dumps({"kind": "ExecCredential", "status": {"token": "revoked" if first else os.environ["GOOD"]}}))
"""


@pytest.fixture
def token(kube):
    """From here on the project has the shipped Role, and no other right."""
    return kubernetes_account(kube, "deploy")


def test_nothing_is_pruned_when_a_list_of_its_possible_users_fails(kube, token):
    kube.deploy(config_map("old"), config_map()).expect(0)
    revoke(kube, "cronjobs", "list")

    run = kube.deploy(config_map(), step={"prune": {"keep": 0}}).expect(0, "deployed")

    assert kube.get("configmaps", "old") and "could not be listed" in str(run.step["warnings"])


def test_a_token_that_may_not_write_secrets_needs_local_state(kube, project, token):
    revoke(kube, "secrets", "create")
    run = kube.deploy(config_map(colour="blue")).expect(3, "refused")
    assert "secrets" in run.result["cause"] and "state: local" in run.result["cause"]
    assert kube.get("configmaps", "settings") is None

    for colour in ("blue", "red"):
        kube.plan(config_map(colour=colour))
        project.plan({"kubernetes": {"manifests": ["app.json"]}}, state="local")
        project.run().expect(0, "deployed")
    project.deployer("rollback", "plan.yaml").expect(0)
    assert (kube.get("configmaps", "settings")["data"], kube.names("secrets")) == ({"colour": "blue"}, [])


def test_local_state_holds_no_secret_and_says_what_it_cannot_put_back(kube, project):
    def release(colour, password):
        project.write("app.json.j2", as_list([config_map(colour=colour), config_map("login", password="{{ key }}")]))
        project.plan({"kubernetes": {"manifests": ["app.json.j2"]}}, state="local", secrets={"key": {"env": "KEY"}})
        project.run(env={"KEY": password}).expect(0, "deployed")

    release("blue", "first-password")
    release("red", "first-password")
    project.deployer("rollback", "plan.yaml").expect(0)
    assert kube.get("configmaps", "settings")["data"] == {"colour": "blue"}

    release("green", "second-password")
    assert "ConfigMap/login cannot be put back" in project.deployer("rollback", "plan.yaml").expect(3).text
    stored = b"".join(zlib.decompress(file.read_bytes()) for file in project.home.glob("state/*/bundles/*"))
    assert b"green" in stored and b"-password" not in stored


def test_a_credential_plugin_is_asked_again_when_its_token_is_rejected(kube, project):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", PLUGIN]}
    good = kube.write_kubeconfig("plugin", {"exec": {**plugin, "env": [{"name": "GOOD", "value": kube.token}]}})
    kube.deploy(config_map(), kubeconfig=str(good)).expect(0, "deployed")
    assert json.loads((project.path / "calls").read_text())["spec"] == {"interactive": False}

    broken = kube.write_kubeconfig("broken", {"exec": {**plugin, "args": ["-c", "exit('please log in')"]}})
    assert "please log in" in kube.deploy(config_map(), kubeconfig=str(broken)).expect(3, "refused").text


def test_a_client_certificate_and_a_server_that_is_not_trusted(kube, project):
    state, key, certificate = kube.cluster.state, project.path / "me.key", project.path / "me.crt"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=me/O=system:masters"]
    signed = ["-CA", state / "users.crt", "-CAkey", state / "users.key", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request, *signed], check=True, capture_output=True)
    user = {"client-certificate": "project/me.crt", "client-key": "project/me.key"}
    kube.deploy(config_map(), kubeconfig=str(kube.write_kubeconfig("certificate", user))).expect(0, "deployed")

    unknown = kube.write_kubeconfig("unknown", user, server=node.SERVER)
    assert kube.deploy(config_map(), kubeconfig=str(unknown)).expect(3).result["reason"] == "tls"


def test_the_account_of_a_pod(kube, project, token):
    account = "/run/secrets/kubernetes.io/serviceaccount"
    mount = (
        f"mount -t tmpfs tmpfs /run && mkdir -p {account} && cp {kube.cluster.state}/pki/apiserver.crt {account}/ca.crt"
        f' && cp token {account} && echo {kube.name} >{account}/namespace && exec "$@"'
    )
    project.write("token", token)
    project.prefix = [*project.prefix, "unshare", "--mount", "sh", "-c", mount, "-"]
    del project.env["KUBECONFIG"]
    project.env |= {"KUBERNETES_SERVICE_HOST": node.ADDRESS, "KUBERNETES_SERVICE_PORT": "6443"}
    revoke(kube, "pods/portforward", "get")  # inside the cluster, checks go straight to the pod

    kube.deploy(deployment(), step={"checks": [{"http": {"port": "http"}}]}).expect(0, "deployed")
    assert kube.serving() == ["1"]
