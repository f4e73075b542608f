"""Finding the director, and telling credentials from settings."""

import json

import pytest

from deployer.errors import Invalid
from deployer.targets.bosh.connection import JumpBox, director_url, find_connection
from deployer.targets.bosh.credentials import CredentialDetector, redact, restore
from deployer.targets.bosh.settings import BoshSettings

JUDGE = CredentialDetector(
    lambda text: "declared" in text, from_files={"from a vars file"}, public={"3f2a9c81d7e64b05"}
)


@pytest.mark.parametrize(
    ("properties", "credential"),
    [
        ({"password": "plain"}, "plain"),
        ({"adminPassword": 123456}, "123456"),
        ({"tls": {"private_key": "abc\ndef"}}, "abc"),
        ({"secrets": [{"value": "plain"}]}, "plain"),
        ({"file": "-----BEGIN RSA PRIVATE KEY-----\nMIIE"}, "MIIE"),
        ({"options": "host=db password=plain"}, "plain"),
        ({"uri": "postgres://shop:plain@db/shop"}, "plain"),
        ({"hook": "https://example.com/x?sig=plain"}, "plain"),
        ({"hook": "https://example.com/services/T0001/a8Xk2LqP0zRw7NbV4mYc"}, "a8Xk2LqP0zRw7NbV4mYc"),
        ({"x": "it is declared"}, "declared"),
        ({"x": "see from a vars file"}, "vars file"),
        ({"x": "k3j9x0q2m8z7w1v5n4b6"}, "k3j9"),
    ],
)
def test_a_credential_is_withheld_and_found_again(properties, credential):
    content = {"jobs": [{"properties": properties}]}
    saved = redact(content, JUDGE)
    assert credential not in json.dumps(saved)
    assert restore(saved, [{"elsewhere": properties}]) == (content, [])
    assert restore(saved, [{"password": "rotated"}])[1][0].startswith("jobs.properties.")


def test_settings_are_saved_as_they_are():
    properties = {
        "password": "((left_to_the_director))",
        "greeting": "hello there, number 2",
        "port": 8080,
        "token_ttl": 30,
        "auth": True,
        "host": "db-1.example.com:5432",
        "path": "/var/vcap/store/db1",
        "api": "https://api.example.com/v2/",
        "commit": "3f2a9c81d7e64b05",
    }
    content = {
        "releases": [{"sha1": "a1b2c3d4e5f6a7b8c9d0", "url": "https://example.com/r?v=1.2"}],
        "properties": properties,
    }
    assert redact(content, JUDGE) == content


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("bosh.example", "https://bosh.example:25555"),
        ("bosh.example:443", "https://bosh.example:443"),
        ("http://bosh.example/path", "https://bosh.example:25555"),
        ("[::1]:8", "https://[::1]:8"),
    ],
)
def test_an_address(given, url):
    assert director_url(given) == url


def test_the_step_wins_over_the_environment_and_that_over_the_config_file(tmp_path):
    entry = {"url": "bosh.example", "alias": "lab", "ca_cert": "-----BEGIN A", "username": "me", "password": "pw"}
    (tmp_path / "config").write_text(json.dumps({"environments": [entry]}))

    def found(env, **settings):
        env = {"BOSH_CONFIG": str(tmp_path / "config"), "BOSH_ENVIRONMENT": "lab", **env}
        connection = find_connection(BoshSettings(manifest="m", **settings), tmp_path, env)
        return connection.ca_cert, connection.client, connection.secret, connection.proxy

    env = {"BOSH_CLIENT": "ci", "BOSH_CLIENT_SECRET": "s", "BOSH_CA_CERT": "/ca", "BOSH_ALL_PROXY": "socks5://p:1"}
    assert found({}) == found({"BOSH_ENVIRONMENT": "https://bosh.example:25555"}) == ("-----BEGIN A", "me", "pw", "")
    assert found({"BOSH_ENVIRONMENT": "other.example"}) == ("", "", "", "")
    assert found(env) == ("/ca", "ci", "s", "socks5h://p:1")
    assert found(env, client="own", client_secret="t", ca_cert="ca.pem")[:3] == (str(tmp_path / "ca.pem"), "own", "t")
    assert found(env | {"NO_PROXY": "other,.example"})[3] == ""
    assert found({"BOSH_ALL_PROXY": "ssh+socks5://me@host:22?private-key=/k"})[3] == JumpBox("me", "host", 22, "/k")
    assert found({"BOSH_ALL_PROXY": "ssh+socks5://[::1]?private-key=k"})[3] == JumpBox("jumpbox", "::1", None, "k")
    for wrong in ("http://p:1", "ssh+socks5://host:22", "ssh+socks5://host:x?private-key=k"):
        with pytest.raises(Invalid, match="BOSH_ALL_PROXY must"):
            found({"BOSH_ALL_PROXY": wrong})
    for wrong in ("", "host:port"):
        with pytest.raises(Invalid):
            found({"BOSH_ENVIRONMENT": wrong})
