"""Which values of an installed release `init` keeps out of the files that it writes."""

import pytest

from deployer.targets.helm.secret_values import split

SECRET = {"kind": "Secret", "data": {"url": "cmVkaXM6Ly9jYWNoZS1ob3N0P2s9b3Blbi1zZXNhbWU="}}  # has both values below
CONFIG = {"kind": "ConfigMap", "data": {"host": "cache-host"}}


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ({"auth": {"postgresPassword": "x", "username": "app"}}, ["auth_postgres_password"]),
        ({"api-key": "x", "pin": {"password": 1234}}, ["api_key", "pin_password"]),
        ({"url": "postgres://app:pw@db/shop"}, ["url"]),
        ({"config": "[db]\npassword = hunter2\n"}, ["config"]),
        ({"env": [{"name": "GITHUB_TOKEN", "value": "x"}]}, ["env_github_token"]),
        ({"phrase": "open-sesame", "host": "cache-host"}, ["phrase"]),
        ({"existingSecret": "db", "secretName": "tls", "imagePullSecrets": ["hub"], "password": ""}, []),
        ({"tolerations": [{"key": "gpu"}], "usePassword": True, "probe": None, "labels": {}}, []),
    ],
)
def test_secrets_are_known_by_name_shape_or_place(values, names):
    plain, templated, secrets = split(values, [SECRET, CONFIG])
    assert list(secrets) == names and all(f"{{{{ {name} " in str(templated) for name in names)
    assert names or (plain, templated) == (values, {})
