"""Drift, diffs, references and room to surge."""

from types import SimpleNamespace

import pytest

from deployer.kube.delivery import diffs
from deployer.kube.health import surge
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects import ownership, references
from deployer.kube.objects.model import replaced
from deployer.report.events import Reporter


def item(kind, name="web", **fields):
    version = "apps/v1" if kind == "Deployment" else "v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "shop"}, **fields}


def deployment(replicas=4, image="web:1", pod=None, **container):
    spec = {"containers": [{"name": "main", "image": image, **container}], **(pod or {})}
    return item(
        "Deployment", spec={"replicas": replicas, "template": {"metadata": {"labels": {"app": "web"}}, "spec": spec}}
    )


def managed(live, container):
    pod = {"f:spec": {"f:containers": {'k:{"name":"main"}': container}} if container else {}}
    fields = {"f:spec": {"f:replicas": {}, "f:template": pod}}
    return replaced(
        live, ("metadata", "managedFields"), [{"manager": "deployer", "operation": "Apply", "fieldsV1": fields}]
    )


CPU = {"f:name": {}, "f:resources": {"f:limits": {"f:cpu": {}}}}
NORMALISED = {"resources": {"limits": {"cpu": "1"}}}


@pytest.mark.parametrize(
    ("live", "intact"),
    [
        (managed(deployment(**NORMALISED), {**CPU, "f:image": {}}), True),
        (managed(deployment(image="web:2", **NORMALISED), CPU), False),
        (managed(deployment(**NORMALISED), CPU), True),  # changed, and changed back
        (managed(deployment(), {"f:name": {}, "f:image": {}}), False),
        (managed(deployment(name="other"), None), False),
    ],
)
def test_drift_shows_in_who_manages_a_field(live, intact):
    assert ownership.is_intact(deployment(resources={"limits": {"cpu": "1000m"}}), live) is intact


def describe(live, result):
    change = Change(result, ownership.Owner("shop", "web", "shop").mark(live), Action.UPDATE, result)
    context = SimpleNamespace(journal=SimpleNamespace(memo={}, versions=()), reporter=Reporter())
    context.reporter.masker.hide("declared")
    return diffs.change_lines(change, diffs.secret_fields(context, [result]))[1:]


def test_a_diff_shows_neither_secret_data_nor_the_value_that_a_secret_replaces():
    assert describe(item("Secret", data={"a": "MQ=="}), item("Secret", data={"b": "Mg=="})) == [
        "-   data.a: ***",
        "+   data.b: ***",
    ]
    old, new = (deployment(env=[{"name": "KEY", "value": value}]) for value in ("rotated", "declared"))
    assert describe(old, new) == ["~   spec.template.spec.containers[main].env[KEY].value: ***"]


def test_a_diff_of_a_file_shows_its_changed_lines():
    old, new = (item("ConfigMap", data={"app.ini": f"a=1\nb={b}\nc=3"}) for b in (1, 2))
    assert describe(old, new) == ["~   data.app.ini:", "-     b=1", "+     b=2"]


def test_every_place_where_a_pod_names_config():
    volumes = [
        {"name": "1", "secret": {"secretName": "a"}},
        {"name": "2", "projected": {"sources": [{"secret": {"name": "b"}}, {"configMap": {"name": "c"}}]}},
        {"name": "3", "csi": {"nodePublishSecretRef": {"name": "d"}}},
    ]
    init = [{"env": [{"valueFrom": {"secretKeyRef": {"name": "e"}}}], "envFrom": [{"secretRef": {"name": "f"}}]}]
    found = references.config_of(
        deployment(pod={"volumes": volumes, "initContainers": init, "imagePullSecrets": [{"name": "g"}]})
    )
    assert "".join(sorted(ref.name for ref in found)) == "abcdefg"


@pytest.mark.parametrize(
    ("replicas", "resource", "hard", "used", "hopeless"),
    [
        (2, "pods", "2", "2", True),
        (2, "pods", "3", "2", None),
        (2, "pods", "3", "3", False),  # another workload's pod may leave
        (4, "pods", "4", "4", None),  # 25% of four may go first
        (2, "requests.memory", "1200Mi", "1Gi", True),
        (2, "requests.memory", "1536Mi", "1Gi", None),
        (2, "services", "0", "0", None),
    ],
)
def test_room_to_surge(replicas, resource, hard, used, hopeless):
    wanted = deployment(replicas, resources={"limits": {"memory": "512Mi"}})
    live = {**wanted, "status": {"replicas": replicas, "availableReplicas": replicas}}
    quota = item("ResourceQuota", spec={"hard": {resource: hard}}, status={"used": {resource: used}})
    found = surge.shortage(live, wanted, replicas, [quota])
    assert (found and found.hopeless) is hopeless


def test_a_diff_shows_no_earlier_secret_that_moved_or_went():
    old = item("ConfigMap", data={"a": "earlier", "b": "earlier"})
    assert "earlier" not in str(describe(old, item("ConfigMap", data={"a": "plain", "b": "declared"})))
    assert describe(old, item("ConfigMap", data={"a": "earlier"})) == ["-   data.b: ***"]
