"""A garbled connection is tried again; a wrong certificate is not."""

import ssl
from types import SimpleNamespace

import pytest
import requests
import urllib3

from deployer.errors import Refused, Transient
from deployer.kube.client.api import Api
from deployer.web import Session

CASES = {
    "[SSL: UNEXPECTED_EOF_WHILE_READING] EOF occurred in violation of protocol": Transient,
    "[SSL: SSLV3_ALERT_BAD_RECORD_MAC] sslv3 alert bad record mac": Transient,
    "[SSL: DECRYPTION_FAILED_OR_BAD_RECORD_MAC] decryption failed or bad record mac": Transient,
    "[SSL: TLSV1_ALERT_INTERNAL_ERROR] tlsv1 alert internal error": Transient,
    "[SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed: self-signed certificate": Refused,
    "[SSL: TLSV13_ALERT_CERTIFICATE_REQUIRED] tlsv13 alert certificate required": Refused,
    "[SSL: WRONG_VERSION_NUMBER] wrong version number": Refused,
}


@pytest.mark.parametrize(("said", "kind"), CASES.items())
def test_a_session(monkeypatch, said, kind):
    def fail(*arguments, **options):
        raise requests.exceptions.SSLError from ssl.SSLError(1, said)

    monkeypatch.setattr(requests.Session, "request", fail)
    with pytest.raises(kind):
        Session().get("https://127.0.0.1")


@pytest.mark.parametrize(("said", "kind"), CASES.items())
def test_the_kubernetes_client(said, kind):
    api = SimpleNamespace(connection=SimpleNamespace(server="https://127.0.0.1"))
    with pytest.raises(kind), Api.translating(api):
        raise urllib3.exceptions.SSLError(ssl.SSLError(1, said))
