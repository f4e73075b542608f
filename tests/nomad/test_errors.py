"""Which of Nomad's answers are worth another attempt, and which show that nothing was registered."""

import pytest
import requests
from nomad.api.exceptions import BaseNomadException

from deployer.clock import Clock
from deployer.errors import Transient
from deployer.retry import Retry
from deployer.targets.nomad.client.api import Api, DependencyDown, Rejected
from deployer.web import Session

NO_CONSUL = 'Put "http://127.0.0.1:8500/v1/config": dial tcp 127.0.0.1:8500: connect: connection refused'


@pytest.mark.parametrize(
    ("path", "text", "kind", "said"),
    [
        ("jobs", NO_CONSUL, DependencyDown, "its call to Consul failed"),
        ("job/web/revert", f"rpc error: {NO_CONSUL}", DependencyDown, "its call to Consul failed"),
        ("jobs", "Unexpected response code: 500 (No cluster leader)", DependencyDown, "its call to Consul failed"),
        ("jobs", 'Post "https://vault:8200/v1/auth/token/lookup": EOF', DependencyDown, "its call to Vault failed"),
        ("jobs", "Unexpected response code: 403 (ACL not found)", Rejected, "ACL not found"),
        ("jobs", "No cluster leader", Transient, "No cluster leader"),
        ("jobs", 'Post "http://nomad:4646/v1/jobs": EOF', Transient, "EOF"),  # a proxy's, so it may have landed
    ],
)
def test_a_500_to_a_registration(path, text, kind, said):
    response = requests.Response()
    response.status_code, response._content = 500, text.encode()
    response.request = requests.Request("POST", f"http://127.0.0.1/v1/{path}").prepare()

    def call():
        raise BaseNomadException(response)

    with pytest.raises(kind, match=said) as raised:
        Api(Session(), "http://127.0.0.1", Retry(Clock()), "default", None).once(call)
    assert raised.type is kind
