"""Reading a kubeconfig as kubectl does: whom to trust, which proxy to take, and where credentials may go."""

import base64
import json
import os
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest
import trustme
import yaml
from urllib3.util import parse_url

from deployer import parallel
from deployer.clock import Clock
from deployer.errors import Invalid, Refused
from deployer.kube.client.api import Api
from deployer.kube.client.kubeconfig import Connection, resolve
from deployer.kube.client.proxy import choose_proxy
from deployer.kube.settings import ClusterSettings
from tests.tls_server import serving

ROOT = trustme.CA()
CERTIFICATE = ROOT.issue_cert("127.0.0.1")
NOWHERE = {"server": "https://cluster.test"}


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def pem(authority):
    return base64.b64encode(authority.cert_pem.bytes()).decode()


def write(folder, cluster, user):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "other", "user": {"token": "0123"}}, {"name": "u", "user": user}],
    }
    (folder / "config").write_text(json.dumps(config))
    return folder / "config"


def connect(file, warnings=None):
    connection = resolve(ClusterSettings(kubeconfig=str(file)), SimpleNamespace(require_known=str, path=Path))
    return Api(connection, SimpleNamespace(hide=str, warn=str if warnings is None else warnings.append, clock=Clock()))


def authorization(file):
    return dict(connect(file).credentials.current().headers).get("Authorization")


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("10.96.0.1:443", "10.0.0.0/8", True),
        ("10.96.0.1", "a.test , 10.96.3.4/12", True),
        ("11.96.0.1", "10.0.0.0/8", False),
        ("[fd00::1]:6443", "fd00::/8", True),
        ("[fd00::1]:6443", "fd00:0::1", True),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
        ("[fd00::1]:6443", "10.0.0.0/8,[fd00::1]:443", False),
        ("10.96.0.1", "10.96.0.1:443", True),
        ("10.96.0.1:6443", "10.96.0.1:443", False),
        ("api.corp.test", "CORP.test", True),
        ("corp.test", "corp.test", True),
        ("api.corp.test:6443", "*.corp.test:6443", True),
        ("corp.test", ".corp.test", False),
        ("mycorp.test", "corp.test", False),
        ("api.corp.test", "a.test,*", True),
        ("api.corp.test", ",,", False),
        ("127.0.0.2:6443", "", True),
        ("[::1]", "", True),
        ("localhost", "", True),
    ],
)
def test_no_proxy(monkeypatch, server, no_proxy, direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    proxy = Connection({"server": f"https://{server}"}, {}, "").proxy
    assert (proxy and proxy.url) == (None if direct else "http://proxy.test:3128")


def test_the_kubeconfigs_proxy_comes_before_the_environment(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    assert Connection({**NOWHERE, "proxy-url": "socks5://p.test"}, {}, "").proxy.url == "socks5://p.test:1080"


@pytest.mark.parametrize("url", ["ftp://me:hunter2@p.test", "http://me:hunter2@p.test:port", "http://"])
def test_a_bad_proxy_is_named_without_its_password(url):
    with pytest.raises(Refused, match="proxy-url is not an") as refusal:
        choose_proxy(parse_url(NOWHERE["server"]), url)
    assert "hunter2" not in refusal.value.cause


def test_an_intermediate_ca_is_trusted_and_its_sibling_is_not(tmp_path):
    mine, sibling = ROOT.create_child_ca(), ROOT.create_child_ca()
    with serving(mine.issue_cert("127.0.0.1")) as (url, _):
        file = write(tmp_path, {"server": url, "certificate-authority-data": pem(mine)}, {})
        assert connect(file).call("GET", "/") == {}
        with pytest.raises(Refused, match="TLS"):
            connect(write(tmp_path, {"server": url, "certificate-authority-data": pem(sibling)}, {})).call("GET", "/")


@pytest.mark.parametrize(
    ("cluster", "user", "said"),
    [
        ({"insecure-skip-tls-verify": True, "certificate-authority": "ca.crt"}, {}, "both a certificate authority"),
        ({}, {"token": "admin", "as-uid": "7"}, "without `as`"),
        ({}, {"token": "admin", "as-user-extra": {"scopes": ["view"]}}, "without `as`"),
    ],
)
def test_what_kubectl_refuses_is_refused(tmp_path, cluster, user, said):
    with pytest.raises(Invalid, match=said):
        connect(write(tmp_path, NOWHERE | cluster, user))


@pytest.mark.parametrize(
    ("cluster", "sent"),
    [
        ({"server": "http://cluster.test"}, None),
        ({"server": "http://127.0.0.1:8001", "proxy-url": "http://p.test"}, None),
        ({"server": "http://127.0.0.1:8001"}, "Bearer t"),
        ({"server": "cluster.test"}, "Bearer t"),
    ],
)
def test_a_token_never_crosses_the_network_in_the_clear(tmp_path, cluster, sent):
    assert authorization(write(tmp_path, cluster, {"token": "t"})) == sent


def test_which_credentials_win(tmp_path):
    plugin = {"command": "no-such-plugin", "installHint": "Get it from the wiki"}
    file = write(tmp_path, NOWHERE, {"token": "inline", "tokenFile": "token", "exec": plugin})
    assert authorization(file) == "Bearer inline"
    (tmp_path / "token").write_text("newer\n")
    assert authorization(file) == "Bearer newer"
    assert authorization(write(tmp_path, NOWHERE, {"username": "a", "password": "b", "exec": plugin})) == "Basic YTpi"
    with pytest.raises(Refused, match="Get it from the wiki"):
        authorization(write(tmp_path, NOWHERE, {"exec": plugin}))


def test_other_auth_providers(tmp_path):
    gcp = {"name": "gcp", "config": {"access-token": "t"}}
    assert authorization(write(tmp_path, NOWHERE, {"auth-provider": gcp})) == "Bearer t"
    with pytest.raises(Refused, match="gave no token"):
        authorization(write(tmp_path, NOWHERE, {"auth-provider": {"name": "azure"}}))


def test_only_the_api_servers_warnings_are_shown(tmp_path):
    warnings, sent = [], iter(['110 - "Response is stale"', '299 - "v1 \\"X\\" is deprecated"'])
    with serving(CERTIFICATE, lambda _: (200, {"Warning": next(sent)}, {})) as (url, _):
        api = connect(write(tmp_path, {"server": url, "certificate-authority-data": pem(ROOT)}, {}), warnings)
        api.call("GET", "/"), api.call("GET", "/")
    assert warnings == ['the server warns: v1 "X" is deprecated']


def jwt(seconds):
    claims = json.dumps({"exp": int(time.time()) + seconds}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


def issuer(token_answer):
    def answer(request):
        if request.path == "/.well-known/openid-configuration":
            return 200, {}, {"token_endpoint": f"https://{request.headers['Host']}/token"}
        return token_answer(request)

    return serving(CERTIFICATE, answer)


def oidc(folder, url, keys):
    config = {"idp-issuer-url": url, "client-id": "cli", "id-token": jwt(-5), "refresh-token": "first", **keys}
    return write(folder, NOWHERE, {"auth-provider": {"name": "oidc", "config": config}})


@pytest.mark.parametrize("secret", [None, "in-the-header", "in-the-form"])
def test_an_id_token_is_refreshed_once_and_saved(tmp_path, secret):
    fresh, unused = jwt(3600), ["first"]

    def refresh(request):
        form, basic = parse_qs(request.body), request.headers.get("Authorization", "")[6:]
        given = {
            "in-the-header": base64.b64decode(basic).decode()[4:],
            "in-the-form": form.get("client_secret", [0])[0],
        }
        if given.get(secret) != secret:
            return 401, {}, {"error": "invalid_client"}
        unused.remove(*form["refresh_token"])
        return 200, {}, {"id_token": fresh, "refresh_token": "second"}

    with issuer(refresh) as (url, _):
        file = oidc(tmp_path, url, {"idp-certificate-authority-data": pem(ROOT), "client-secret": secret})
        expected = json.loads(file.read_text())
        assert parallel.each(authorization, [file] * 3) == [f"Bearer {fresh}"] * 3
    expected["users"][1]["user"]["auth-provider"]["config"] |= {"id-token": fresh, "refresh-token": "second"}
    assert yaml.safe_load(file.read_text()) == expected and file.stat().st_mode & 0o077 == 0


def test_an_issuer_that_is_not_trusted_is_asked_nothing(tmp_path):
    with issuer(None) as (url, requests), pytest.raises(Refused):
        authorization(oidc(tmp_path, url, {"client-secret": "s"}))
    assert not requests


def test_a_refresh_token_follows_no_redirect(tmp_path):
    with serving(CERTIFICATE) as (other, leaked), issuer(lambda _: (307, {"Location": other}, {})) as (url, _):
        file = oidc(tmp_path, url, {"idp-certificate-authority-data": pem(ROOT), "client-secret": "s"})
        before = file.read_text()
        with pytest.raises(Refused):
            authorization(file)
    assert not leaked and file.read_text() == before
