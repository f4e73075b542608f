"""CustomResourceDefinitions are upgraded, and never narrowed under the objects that are stored."""

import pytest

from integration.kubernetes.samples import config_map, job, manifest


@pytest.fixture
def ponds(kube):
    return Ponds(kube)


class Ponds:
    def __init__(self, kube):
        self.kube, self.group = kube, f"{kube.name}.example.com"
        self.name = f"ponds.{self.group}"
        self.path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{self.name}"
        kube.delete_afterwards(self.path)

    def definition(self, *fields):
        own = {"type": "object", "properties": {field: {"type": "integer"} for field in fields}}
        schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": own}}}
        spec = {"group": self.group, "scope": "Namespaced", "names": {"kind": "Pond", "plural": "ponds"}}
        spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", self.name, spec=spec)

    def pond(self, name="main", **spec):
        return manifest(f"{self.group}/v1", "Pond", name, spec=spec)

    def fields(self):
        (version,) = self.kube.api("GET", self.path)["spec"]["versions"]
        return sorted(version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"])

    def spec(self, name, namespace=None):
        path = f"/apis/{self.group}/v1/namespaces/{namespace or self.kube.name}/ponds/{name}"
        return self.kube.api("GET", path)["spec"]


def test_a_rollback_by_hand_leaves_the_field_that_someone_else_has_stored(kube, project, ponds):
    first = [ponds.definition("depth"), ponds.pond(depth=1)]
    kube.deploy(*first).expect(0)
    run = kube.deploy(ponds.definition("depth", "fish"), ponds.pond(depth=2, fish=3)).expect(0, "deployed")
    assert "~   spec.depth: 1 -> 2" in run.step["diff"] and any(".fish" in line for line in run.step["diff"][:3])
    theirs = ponds.pond("theirs", fish=9)
    theirs["metadata"]["namespace"] = "default"
    kube.apply(theirs)

    back = project.deployer("rollback", "plan.yaml").expect(0)

    assert [ponds.name in line for line in back.step["not_undone"]] == [True]
    assert ponds.spec("theirs", "default") == {"fish": 9} and ponds.spec("main") == {"depth": 1}
    project.deployer("status", "plan.yaml").expect(0)

    refusal = kube.deploy(*first).expect(3).result
    assert refusal["reason"] == "delete-data" and "Pond/theirs in default has spec.fish" in refusal["cause"]
    kube.kubectl("delete", ponds.name, "theirs", "-n", "default")
    kube.deploy(*first).expect(0, "deployed")  # nothing is lost now
    assert ponds.fields() == ["depth"]


def test_a_failed_release_neither_narrows_nor_removes_a_definition(kube, ponds):
    failing = job("exit 1")
    failing["metadata"]["annotations"] = {"deployer/wave": "1"}
    kube.deploy(config_map()).expect(0)
    run = kube.deploy(config_map(), ponds.definition("depth"), failing, args=["--allow", "delete-data"]).expect(1)
    assert ponds.fields() == ["depth"] and ponds.name in str(run.step["not_undone"])

    kube.deploy(ponds.definition("depth"), ponds.pond(depth=1)).expect(0)
    run = kube.deploy(ponds.definition("metres"), ponds.pond(metres=2), failing).expect(1, "rolled-back")
    assert ponds.fields() == ["depth", "metres"] and ponds.name in str(run.step["not_undone"])
    assert ponds.spec("main") == {"depth": 1}
