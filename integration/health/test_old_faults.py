"""A run answers for what it changed."""

import copy

from integration.health.steps import everywhere, on_both_targets
from integration.helm.releases import as_hook
from integration.kubernetes.samples import CRASH, SERVE, config_map, deployment, env_from, job, manifest, workload
from testkit.waiting import eventually

GROUP = "faults.example.com"


def database_kind(kube):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    group = f"{kube.name}.{GROUP}"
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": "Db", "plural": "dbs"}, "versions": [version]}
    kube.apply(manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"dbs.{group}", spec=spec))
    kube.delete_afterwards(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/dbs.{group}")
    eventually(lambda: kube.api("GET", kube.path(f"{group}/v1/dbs")))
    return group


def sharing(folder):
    volumes = [{"name": "shared", "hostPath": {"path": str(folder)}}]
    return {"pod": {"volumes": volumes}, "volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}


def crasher(kube, tmp_path, kind="Deployment"):
    """A workload, and a function that has it crash from then on."""
    script = f"test -e /shared/down && exit 3; ({SERVE}) & until test -e /shared/down; do sleep 0.5; done; exit 3"

    def crash():
        (tmp_path / "down").touch()
        eventually(lambda: kube.pods("other")[0]["status"]["containerStatuses"][0]["restartCount"], 120)

    return workload(kind, 1, script, name="other", envFrom=env_from("others"), **sharing(tmp_path)), crash


def labelled(item, version):
    item = copy.deepcopy(item)
    item["metadata"]["labels"] = {"chart": f"shop-{version}"}
    return item


def named(run, name):
    return any(fault.startswith(f"{name} was unhealthy before this run") for fault in run.step["earlier_faults"])


@everywhere
def test_an_old_fault_is_named_and_fails_only_a_run_that_changes_nothing(step, kube, tmp_path):
    group = database_kind(kube)
    other, crash = crasher(kube, tmp_path)
    rest = [config_map("others", mode="a"), manifest(f"{group}/v1", "Db", "orders", spec={"size": 1})]
    step.deploy(deployment(1), labelled(other, 1), *rest, deployment(name="dropped", replicas=0)).expect(0)
    crash()
    down = {"type": "Ready", "status": "False", "reason": "DiskFull"}
    kube.api("PATCH", kube.path(f"{group}/v1/dbs", "orders"), {"status": {"conditions": [down]}})
    rest.append(labelled(other, 2))

    good = step.deploy(deployment(2), *rest).expect(0, "deployed")
    assert named(good, "Deployment/other") and named(good, "Db/orders") and good.step["verified"]
    assert kube.serving() == ["2"] and "dropped" not in kube.names("deployments")

    step.deploy(deployment(2), *rest).expect(4)

    bad = step.deploy(deployment(3, CRASH), *rest).expect(1, "rolled-back")
    assert "pod web-" in bad.step["cause"] and "other" not in str(bad.step["evidence"]) and kube.serving() == ["2"]

    step.project.deployer("rollback", "plan.yaml").expect(0)
    assert kube.serving() == ["1"]


def test_a_run_answers_for_a_sick_workload_whose_config_it_changes(step, kube, tmp_path):
    other, crash = crasher(kube, tmp_path)
    step.deploy(deployment(1), other, config_map("others", mode="a")).expect(0)
    crash()
    run = step.deploy(deployment(1), other, config_map("others", mode="b"), restart_on_config_change=False)
    assert run.code in (1, 4) and "pod other-" in run.step["cause"]


@everywhere
def test_an_old_fault_holds_up_no_later_wave_or_hook(step, kube, tmp_path):
    other, crash = crasher(kube, tmp_path, "StatefulSet")
    other["metadata"]["annotations"] = {"deployer/wave": "-1"}
    rest = [other, config_map("others")]
    step.deploy(deployment(1), *rest).expect(0)
    crash()
    (pod,) = kube.pods("other")

    run = step.deploy(deployment(2), *rest, as_hook(job(name="announce"), "post-upgrade")).expect(0, "deployed")

    assert named(run, "StatefulSet/other") and kube.serving() == ["2"]
    assert kube.get("jobs", "announce")["status"]["succeeded"] == 1
    assert kube.pods("other")[0]["metadata"]["uid"] == pod["metadata"]["uid"]


@on_both_targets
def test_a_resumed_run_tells_old_faults_from_its_own(step, kube, project, tmp_path):
    other, crash = crasher(kube, tmp_path)
    rest = [other, config_map("others")]
    step.deploy(deployment(1), *rest).expect(0)
    crash()

    def kill_at(tag):
        started = project.start("run", "plan.yaml")
        eventually(lambda: any(found.startswith(tag) for found in kube.serving()), 120)
        started.process.kill()
        started.finish()
        for name in kube.names("leases"):
            kube.api("DELETE", kube.path("leases", name))
        project.new_machine()

    step.plan(deployment(2, f"until test -e /shared/go; do sleep 0.2; done; {SERVE}", **sharing(tmp_path)), *rest)
    kill_at("2")
    (tmp_path / "go").touch()
    assert named(project.run().expect(0, "deployed"), "Deployment/other")

    step.plan(deployment(3, CRASH), *rest, keys={"wait": {"restarts": 99}})
    kill_at("3")
    assert "pod web-" in step.deploy(deployment(3, CRASH), *rest).expect(1, "rolled-back").step["cause"]
    assert kube.serving() == ["2"]
