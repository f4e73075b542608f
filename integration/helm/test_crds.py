"""Definitions are installed and upgraded, and no rollback narrows or removes one."""

import pytest

from integration.helm.releases import HELM_3, HELM_4, as_hook, using
from integration.kubernetes.samples import config_map, job, manifest

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
FAILING = as_hook(job("false"), "post-upgrade")


class Kinds:
    def __init__(self, kube):
        self.kube, self.group = kube, f"{kube.name}.example.com"

    def definition(self, kind, *fields):
        plural = f"{kind.lower()}s"
        spec = {"type": "object", "properties": {field: {"type": "string"} for field in fields}}
        schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
        versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        about = {"group": self.group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        self.kube.delete_afterwards(f"{DEFINITIONS}/{plural}.{self.group}")
        name = f"{plural}.{self.group}"
        return manifest(
            "apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=about | {"versions": versions}
        )

    def object(self, kind, name, **spec):
        return manifest(f"{self.group}/v1", kind, name, spec=spec)

    def fields(self, kind):
        found = self.kube.api("GET", f"{DEFINITIONS}/{kind.lower()}s.{self.group}")
        schema = found and found["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        return schema and sorted(schema["properties"]["spec"]["properties"])

    def spec(self, kind, name):
        found = self.kube.get(f"{self.group}/v1/{kind.lower()}s", name)
        return found and found["spec"]


@pytest.fixture
def kinds(kube):
    return Kinds(kube)


@using(HELM_3, HELM_4)
def test_crds_of_a_chart_and_its_subcharts(helm, kube, project, kinds):
    def plan(fields, *objects, **values):
        helm.chart(*objects)
        subcharts = [{"name": name, "version": "1.0.0", "condition": f"{name}.enabled"} for name in ("cache", "queue")]
        about = {"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": subcharts}
        project.write("chart/Chart.yaml", about)
        project.write("chart/crds/db.yaml", kinds.definition("Db", *fields))
        for name in ("cache", "queue"):
            project.write(f"chart/charts/{name}/Chart.yaml", {"apiVersion": "v2", "name": name, "version": "1.0.0"})
            project.write(f"chart/charts/{name}/crds/all.yaml", kinds.definition(name.title(), *fields))
        helm.plan(values={"queue": {"enabled": False}, **values})

    plan(["size"], kinds.object("Db", "orders", size="1"))
    shown = helm.diff()
    assert "+ release shop (shop-1.0.0)" in shown
    assert f"+ CustomResourceDefinition/dbs.{kinds.group}" in shown and kinds.fields("Db") is None
    project.run().expect(0, "deployed")
    assert kinds.spec("Db", "orders") == {"size": "1"}
    assert kinds.fields("Cache") == ["size"] and kinds.fields("Queue") is None

    plan(["size", "tier"], kinds.object("Db", "orders", size="1", tier="gold"), FAILING)
    shown = helm.diff()
    assert "properties.tier" in shown and "spec.tier: gold" in shown
    step = project.run().expect(1, "rolled-back").step
    assert [line for line in step["not_undone"] if f"dbs.{kinds.group}" in line]
    assert kinds.fields("Db") == kinds.fields("Cache") == ["size", "tier"]
    assert kinds.spec("Db", "orders") == {"size": "1"}

    plan(["size"], kinds.object("Db", "orders", size="2"))  # the older chart narrows nothing either
    project.run().expect(0, "deployed")
    assert kinds.fields("Db") == ["size", "tier"]

    revisions = helm.history()
    plan(["size", "tier", "zone"], kinds.object("Db", "orders", size="2"))
    project.run().expect(0, "deployed")
    assert kinds.fields("Db") == ["size", "tier", "zone"] and helm.history() == revisions
    project.run().expect(0, "unchanged")


@using(HELM_3, HELM_4)
def test_a_definition_among_the_templates_and_a_dropped_custom_resource(helm, kube, project, kinds):
    helm.deploy(kinds.definition("Db", "size"), config_map(version="1")).expect(0)
    helm.deploy(kinds.definition("Db", "size", "tier"), config_map(version="2")).expect(0)
    kube.apply(kinds.object("Db", "theirs", tier="gold"))

    step = project.deployer("rollback", "plan.yaml").expect(0, "rolled-back").step
    assert [line for line in step["not_undone"] if f"dbs.{kinds.group}" in line]
    assert (
        kinds.spec("Db", "theirs") == {"tier": "gold"} and kube.get("configmaps", "settings")["data"]["version"] == "1"
    )

    wide = kinds.definition("Db", "size", "tier", "passwordSecretRef")
    helm.deploy(wide, kinds.object("Db", "orders", size="1"), manifest("v1", "Secret", "password")).expect(0)
    kube.apply(kinds.object("Db", "theirs", passwordSecretRef="password"))
    helm.plan(wide)
    assert "would prune" not in helm.diff().replace("would prune revision", "")
    warnings = "\n".join(project.run().expect(0, "deployed").step["warnings"])
    assert "kept Db/orders" in warnings and "kept Secret/password" in warnings

    assert project.run("--allow", "delete-data").expect(0).step["pruned"] == ["Db/orders"]
    assert kube.get("secrets", "password") and not kinds.spec("Db", "orders")
