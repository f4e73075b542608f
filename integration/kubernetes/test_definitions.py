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


def test_a_custom_resource_that_is_a_hook_is_made_again_only_if_it_had_finished(kube, ponds):
    definition = ponds.definition("depth")
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["status"] = {"type": "object", "properties": {"finishedAt": {"type": "string"}}}
    hooks = [ponds.pond(name, depth=1) for name in ("database", "workflow")]
    for hook in hooks:
        hook["metadata"]["annotations"] = {"argocd.argoproj.io/hook": "PreSync"}
    path = kube.path(f"{ponds.group}/v1/ponds")

    def deploy(colour):
        kube.deploy(*hooks, definition, config_map(colour=colour), health=[{"kind": "Pond"}]).expect(0, "deployed")
        return [item["metadata"]["uid"] for item in kube.api("GET", path)["items"]]

    before = deploy("blue")
    kube.api("PATCH", f"{path}/workflow", {"status": {"finishedAt": "2026-01-01T00:00:00Z"}})
    assert [old == new for old, new in zip(before, deploy("green"), strict=True)] == [True, False]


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
