"""What a look at leftovers asks of the server, and what it makes of lists that fail."""

from types import SimpleNamespace

import pytest

from deployer.contracts.context import Policy
from deployer.errors import Unreachable
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import SECRETS
from deployer.kube.objects.model import Ref
from deployer.kube.objects.ownership import Owner
from deployer.kube.pruning.leftovers import Inspection

OWNER = Owner("shop", "web", "shop")
LOGIN = Ref("", "Secret", "shop", "login")
FORBIDDEN = ApiError(403, {"message": "forbidden"})


class OneSecret:
    """A cluster with our Secret and one custom kind, whose lists, by namespace, are objects or an error."""

    namespace = "shop"
    context = SimpleNamespace(allows=lambda guard: False, policy=Policy())

    def __init__(self, lists=None, namespaced=True):
        self.lists, self.namespaced, self.listed = lists or {}, namespaced, []

    def resource_of(self, group, kind):
        return SECRETS if kind == "Secret" else None

    def fetch(self, stubs):
        return {LOGIN: OWNER.mark(LOGIN.stub("v1"))}

    def read(self, path):
        self.listed.append(path)
        kind = {"name": "vaults", "kind": "Vault", "namespaced": self.namespaced, "verbs": ["list"]}
        return {"groups": [{"name": "a.example", "versions": [{"groupVersion": "a.example/v1"}]}], "resources": [kind]}

    def items(self, resource, namespace):
        if isinstance(found := self.lists.get(namespace, []), Exception):
            raise found
        return found


def test_nothing_is_listed_when_nothing_could_be_pruned():
    cluster, bundle = OneSecret(), {LOGIN: LOGIN.stub("v1")}
    assert Inspection(cluster, OWNER).leftovers([LOGIN.id], bundle, ()) == []
    assert Inspection(cluster, OWNER).leftovers([LOGIN.id], {}, [bundle])[0].needed_by_earlier
    assert cluster.listed == []


VAULT = {**Ref("a.example", "Vault", "", "main").stub("a.example/v1"), "spec": {"auth": "shop/login"}}


@pytest.mark.parametrize(
    ("lists", "namespaced", "reason"),
    [
        ({"": [VAULT]}, False, "Vault/main uses it"),
        ({"": FORBIDDEN}, False, "what uses it could not be listed: forbidden"),
        ({"": FORBIDDEN, "shop": FORBIDDEN}, True, "what uses it could not be listed: forbidden"),
        ({"": Unreachable("no webhook")}, True, "what uses it could not be listed: no webhook"),
        ({"": FORBIDDEN}, True, None),
        ({"": ApiError(404, {})}, True, None),
    ],
)
def test_a_list_of_custom_resources(lists, namespaced, reason):
    (leftover,) = Inspection(OneSecret(lists, namespaced), OWNER).leftovers([LOGIN.id], {}, ())
    assert leftover.kept_because == reason
