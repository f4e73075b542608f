"""What a rejected version must not leave in a release's Jobs and StatefulSets."""

from integration.canaries.apps import MANUAL, NOT_BAD, Deploys, on
from integration.helm.releases import as_hook
from integration.kubernetes.node import IMAGE
from integration.kubernetes.samples import job, manifest, workload
from integration.kubernetes.traffic import app


def test_a_rejected_versions_job_does_not_stop_the_next_upgrade(kube):
    deploys = Deploys(kube, "helm")

    def run(version, tag, seed):
        job = deploys.helm.recording(seed, name="seed")
        return deploys.run(app(version, tag=tag), job, canary={"drain": "0s"}, step=NOT_BAD)

    run(1, 1, "old").expect(0, "deployed")
    assert run("bad", 3, "new").expect(1, "rolled-back").step["not_undone"] == ["whatever Job/seed did"]
    run(2, 2, "old").expect(0, "deployed")
    assert (kube.serving(), deploys.leftovers()) == (["2"], [])


@on("kubernetes", "helm")
def test_a_change_by_hand_does_not_spread_a_stateful_sets_canary(kube, target):
    deploys = Deploys(kube, target)

    def run(tag):
        members = workload("StatefulSet", tag, spec={"replicas": 2, "serviceName": "web"})
        return deploys.run(members, canary={}, step=MANUAL)

    run(1).expect(0, "deployed")
    first = deploys.pod_ids()["web-0"]
    run(2).expect(0, "awaiting-promotion")
    if deploys.helm:
        kube.kubectl("rollout", "restart", "statefulset/web")
        deploys.elsewhere("rollback").expect(0, "rolled-back")
        assert (kube.serving(), deploys.pod_ids()["web-0"], deploys.leftovers()) == (["1", "1"], first, [])
        run(2).expect(0, "awaiting-promotion")

    kube.kubectl("set", "env", "statefulset/web", "DEBUG=1")
    assert deploys.elsewhere("promote").expect(3, "refused")
    deploys.elsewhere("rollback").expect(0, "rolled-back")
    assert (kube.serving(), deploys.leftovers()) == (["1", "1"], [])
    revisions = [str(found["data"]) for found in kube.list("apps/v1/controllerrevisions") if "DEBUG" in str(found)]
    assert any(f"{IMAGE}:1" in text for text in revisions)  # the other pods got the edit with their own image


def test_a_held_chart_changes_no_definition_and_has_nothing_to_undo(kube):
    deploys, kind = Deploys(kube, "helm"), f"things.{kube.name}.test"
    path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{kind}"
    served = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    names = {"kind": "Thing", "plural": "things"}
    spec = {"group": f"{kube.name}.test", "scope": "Namespaced", "names": names, "versions": [served]}
    kube.delete_afterwards(path)

    def hold():
        deploys.plan(workload("DaemonSet", 2), as_hook(deploys.helm.recording("migrate")), step=MANUAL)
        definition = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", kind, spec=spec)
        kube.project.write("chart/crds/things.yaml", definition)
        kube.project.run().expect(0, "awaiting-promotion")

    deploys.run(workload("DaemonSet")).expect(0, "deployed")
    hold()
    assert deploys.elsewhere("rollback").expect(0, "rolled-back").step["not_undone"] == []
    assert (kube.api("GET", path), deploys.helm.diary()) == (None, [])
    hold()
    deploys.elsewhere("promote").expect(0, "deployed")
    assert kube.api("GET", path) and (deploys.helm.diary(), kube.serving()) == (["migrate"], ["2"])


def test_a_held_version_has_nothing_to_undo(kube):
    deploys = Deploys(kube, "kubernetes")

    def run(tag):
        return deploys.run(workload("DaemonSet", tag), job(), step=MANUAL | {"when": "always"})

    run(1).expect(0, "deployed")
    run(2).expect(0, "awaiting-promotion")
    assert deploys.elsewhere("rollback").expect(0, "rolled-back").step["not_undone"] == []
