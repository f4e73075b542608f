"""Which objects hold data, and which name a Secret or a ConfigMap."""

import pytest

from deployer.kube.objects.mentions import Users
from deployer.kube.objects.model import Ref
from deployer.kube.objects.traits import holds_data, is_active


def item(spec=None, kind="Pond", group="example.com", namespace="shop", **metadata):
    metadata = {"name": "main", "namespace": namespace, **metadata}
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata, "spec": spec or {}}


def container(**keys):
    return item({"template": {"spec": {"containers": [keys]}}}, "Deployment", "apps")


BOTH = "ConfigMap Secret"


@pytest.mark.parametrize(
    ("user", "kinds"),
    [
        (item({"passwordSecretRef": {"name": "pump", "key": "password"}}), "Secret"),
        (item({"users": [{"existingSecret": "pump"}]}), "Secret"),
        (item({"secrets": ["other", "pump"]}), "Secret"),
        (item({"secret": "pump", "namespace": "elsewhere"}), "Secret"),
        (item({"config_map": "pump"}), "ConfigMap"),
        (item({"valuesFrom": [{"kind": "ConfigMap", "name": "pump"}]}), "ConfigMap"),
        (item({"login": "pump"}), BOTH),
        (item({"auth": {"from": "shop/pump"}}), BOTH),
        (item({"url": "secret://shop/pump/password"}), "Secret"),
        (item({"secretRef": {"name": "pump", "namespace": "shop"}}, namespace="other"), "Secret"),
        (item({"secretName": "pump", "secretNamespace": "shop"}, namespace="other"), "Secret"),
        (item({"login": "shop/pump"}, namespace="other"), BOTH),
        (item({"keySecretRef": {"name": "pump"}}, namespace=""), "Secret"),
        ({**item(), "status": {"secretName": "pump"}}, "Secret"),
        (item(None, "Ingress", "networking.k8s.io", annotations={"example.com/auth-secret": "pump"}), "Secret"),
        (container(args=["--configmap=$(POD_NAMESPACE)/pump"]), "ConfigMap"),
        (container(env=[{"name": "SECRET_NAME", "value": "pump"}]), "Secret"),
        (item({"secretRef": {"name": "pump", "namespace": "other"}}), ""),
        (item({"secretRef": {"name": "pump"}}, namespace="other"), ""),
        (item({"secretRef": {"name": "pump-2", "key": "pump"}}), ""),
        (item({"targetRef": {"kind": "Deployment", "name": "pump"}}), ""),
        (item({"selector": {"matchLabels": {"app": "pump"}}, "note": "the pump is new"}), ""),
        (item({"login": "pump"}, namespace=""), ""),
        (item(name="pump", labels={"app": "pump"}, annotations={"deployer/secret": "pump"}), ""),
        (container(name="pump", image="pump", args=["pump"]), ""),
    ],
    ids=str,
)
def test_what_names_config(user, kinds):
    assert [kind for kind in BOTH.split() if Users([user]).of(Ref("", kind, "shop", "pump"))] == kinds.split()


@pytest.mark.parametrize(
    ("spec", "used"),
    [({"backendRefs": [{"name": "web"}]}, True), ({"host": "web.shop.svc"}, True), ({"app": "web"}, False)],
)
def test_what_names_a_service(spec, used):
    assert bool(Users([item(spec)]).of(Ref("", "Service", "shop", "web"))) is used


@pytest.mark.parametrize(
    ("group", "kind", "data"),
    [
        ("example.com", "Db", True),
        ("example.com", "BackupPolicy", True),
        ("example.com", "PolicyStore", True),
        ("example.com", "Role", True),
        ("objectstorage.k8s.io", "BucketClaim", True),
        ("snapshot.storage.k8s.io", "VolumeSnapshot", True),
        ("image.openshift.io", "ImageStream", True),
        ("example.com", "ServiceMonitor", False),
        ("example.com", "IngressRoute", False),
        ("example.com", "AccessPolicy", False),
        ("autoscaling.k8s.io", "VerticalPodAutoscaler", False),
        ("gateway.networking.k8s.io", "ReferenceGrant", False),
        ("apps.openshift.io", "DeploymentConfig", False),
        ("rbac.authorization.k8s.io", "Role", False),
    ],
)
def test_what_holds_data(group, kind, data):
    assert holds_data(item(None, kind, group)) is data


def test_a_custom_kind_is_not_taken_for_the_built_in_one_of_its_name():
    assert is_active(Ref("example.com", "Secret", "shop", "main"))
    assert not is_active(Ref("", "Secret", "shop", "main"))
