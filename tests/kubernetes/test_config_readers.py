"""Which changes of config restart a workload, and that the config is there by then."""

import pytest

from deployer.kube.delivery.restarts import changed_config
from deployer.kube.delivery.waves import schedule
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects.model import Ref


def settings(**data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": data}


def reader(*mounts, kind="Deployment", items=None, wave=0):
    container = {"name": "main", "volumeMounts": [{"name": "config", **mount} for mount in mounts]}
    volume = {"name": "config", "configMap": {"name": "settings", "items": items}}
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": "web", "annotations": {"deployer/wave": str(wave)}},
        "spec": {"template": {"spec": {"containers": [container], "volumes": [volume]}}},
    }


@pytest.mark.parametrize(
    ("workload", "restarts"),
    [
        (reader({}), True),
        (reader({"subPath": "changes.conf"}), True),
        (reader({"subPath": "stays.conf"}), False),
        (reader({"subPath": "stays.conf"}, {}), True),
        (reader({"subPath": "./changes.conf"}), True),
        (reader({"subPathExpr": "$(FILE)"}), True),
        (reader({"subPath": "stays.conf"}, items=[{"key": "changes.conf", "path": "stays.conf"}]), True),
    ],
)
def test_only_a_file_that_the_pods_can_see_restarts_them(workload, restarts):
    old, new = (settings(**{"stays.conf": "1", "changes.conf": value}) for value in "12")

    assert bool(changed_config(workload, {Ref.of(new): new}, {Ref.of(old): old})) == restarts


@pytest.mark.parametrize(
    ("kind", "expected"), [("Deployment", [["ConfigMap", "Deployment"]]), ("Job", [["Job"], ["ConfigMap"]])]
)
def test_changed_config_is_applied_no_later_than_the_pods_that_restart_for_it(kind, expected):
    workload = reader({}, kind=kind, wave=-1)
    changes = [Change(settings(a="2"), settings(a="1"), Action.UPDATE), Change(workload, workload, Action.UPDATE)]

    assert [[change.ref.kind for change in wave.changes] for wave in schedule(changes, []).values()] == expected
