"""The life of an ordinary step: deploy, change, fail, roll back, prune and destroy."""

import random

from integration.kubernetes.node import IMAGE
from integration.kubernetes.samples import CRASH, CRASH_LOG, config_map, deployment, env_from, manifest, service
from testkit.harness import ROOT
from testkit.waiting import eventually


def secret(password):
    return manifest("v1", "Secret", "login", stringData={"password": password})


def test_a_failed_release_takes_its_config_and_its_new_objects_back_with_it(kube, project):
    uses = {"envFrom": [*env_from(), {"secretRef": {"name": "login"}}]}
    good = [deployment(1, **uses), config_map(colour="blue"), secret("first-password"), service()]
    kube.deploy(*good).expect(0, "deployed")
    pods = kube.names("pods")

    kube.deploy(*good).expect(0, "unchanged")

    leaky = deployment(2, f"echo $password; {CRASH}", **uses)
    bad = [leaky, config_map(colour="red"), secret("second-password"), service(), service("extra"), config_map("more")]
    run = kube.deploy(*bad).expect(1, "rolled-back")
    assert (run.step["reason"], run.step["verified"]) == ("crashed", True)
    assert CRASH_LOG in run.text and "data.colour: blue -> red" in run.text
    assert "-password" not in run.text and "LXBhc3N3b3Jk" not in run.text
    assert kube.get("configmaps", "settings")["data"] == {"colour": "blue"}
    assert (
        kube.kubectl("get", "secret", "login", "-o", "go-template={{.data.password | base64decode}}")
        == "first-password"
    )
    assert (kube.names("pods"), kube.names("services"), kube.get("configmaps", "more")) == (pods, ["web"], None)

    project.new_machine()
    project.deployer("status", "plan.yaml").expect(0, "healthy")
    project.deployer("destroy", "plan.yaml", "--yes").expect(0, "destroyed")
    assert [kube.names(kind) for kind in ("deployments", "pods", "services", "secrets", "leases")] == [[]] * 5


def test_pruning_spares_data_what_is_in_use_and_what_a_kept_release_needs(kube):
    def release(number, *more, args=()):
        name = f"settings-{number}"
        objects = [deployment(envFrom=env_from(name), replicas=0), config_map(name), *more]
        return kube.deploy(*objects, args=args, step={"prune": {"keep": 1}}).expect(0)

    claim = manifest("v1", "PersistentVolumeClaim", "data")
    claim["spec"] = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim["spec"]["storageClassName"] = kube.name
    late = manifest("storage.k8s.io/v1", "StorageClass", kube.name, volumeBindingMode="WaitForFirstConsumer")
    kube.delete_afterwards(f"/apis/storage.k8s.io/v1/storageclasses/{kube.name}")
    kube.apply({**late, "provisioner": "example.com/none"})
    release(1, service("old"), claim, config_map("borrowed"))
    lookalike = config_map("lookalike")
    lookalike["metadata"] |= {
        key: kube.get("configmaps", "borrowed")["metadata"][key] for key in ("labels", "annotations")
    }
    kube.apply(lookalike, deployment(name="neighbour", replicas=0, envFrom=env_from("borrowed")))

    assert release(2).step["pruned"] == ["Service/old"]
    run = release(3)
    assert run.step["pruned"] == ["ConfigMap/settings-1"]
    assert "Deployment/neighbour uses it" in run.text
    assert "--allow delete-data" in run.text and kube.names("persistentvolumeclaims") == ["data"]

    assert release(3, args=["--allow", "delete-data"]).step["pruned"] == ["PersistentVolumeClaim/data"]
    assert kube.names("configmaps") == ["borrowed", "kube-root-ca.crt", "lookalike", "settings-2", "settings-3"]


def test_rollback_from_another_machine_restores_what_was_pruned(kube, project):
    kube.deploy(deployment(1), service(), config_map(colour="blue")).expect(0)
    kube.deploy(deployment(2, name="api"), config_map(colour="red")).expect(0)
    assert (kube.names("deployments"), kube.names("services")) == (["api"], [])
    (project.path / "app.json").unlink()
    project.new_machine()

    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")

    assert (kube.names("deployments"), kube.names("services"), kube.serving()) == (["web"], ["web"], ["1"])
    assert kube.get("configmaps", "settings")["data"] == {"colour": "blue"}
    project.deployer("status", "plan.yaml").expect(0, "healthy")


def test_a_failed_first_deploy_is_stopped_in_a_namespace_that_it_made(kube):
    name = f"{kube.name}-new"
    kube.delete_afterwards(f"/api/v1/namespaces/{name}")
    assert "does not exist" in kube.deploy(config_map(), namespace=name).expect(3, "refused").text

    objects = [deployment(1, CRASH), config_map(), manifest("v1", "Namespace", name)]
    kube.plan(*objects, namespace=name)
    assert "+ Deployment/web" in kube.project.deployer("diff", "plan.yaml").expect(0).text
    assert kube.api("GET", f"/api/v1/namespaces/{name}") is None

    assert CRASH_LOG in kube.project.run().expect(1, "failed").text
    assert kube.kubectl("-n", name, "get", "deployments,pods", "-o", "name") == ""
    assert kube.api("GET", f"/api/v1/namespaces/{name}/configmaps/settings")


def test_many_large_objects_are_stored_in_parts_and_drift_is_noticed(kube, project):
    noise = random.Random(1)
    maps = [config_map(f"part-{n}", text=noise.randbytes(8000).hex()) for n in range(150)]
    kube.deploy(*maps).expect(0, "deployed")
    parts = [name for name in kube.names("secrets") if "." in name]
    assert len(parts) > 1

    kube.kubectl("patch", "configmap", "part-7", "-p", '{"data": {"text": "edited"}}')
    kube.api("DELETE", kube.path("configmaps", "part-8"))
    run = project.run().expect(0, "deployed")
    assert [line for line in run.step["diff"] if "ConfigMap" in line] == ["~ ConfigMap/part-7", "+ ConfigMap/part-8"]
    assert "`kubectl-patch` has set data.text" in run.text
    assert kube.get("configmaps", "part-7")["data"] == maps[7]["data"]

    kube.deploy(*maps[1:], config_map("part-0")).expect(0, "deployed")
    project.deployer("rollback", "plan.yaml").expect(0)
    assert kube.get("configmaps", "part-0")["data"] == maps[0]["data"]


def test_a_change_by_someone_else_during_the_wait_is_neither_claimed_nor_undone(kube, project):
    kube.deploy(deployment(1)).expect(0)
    kube.plan(deployment(2, "sleep 600"))
    running = project.start("run", "plan.yaml").await_output("1 old left")
    assert "locked" in project.run().expect(3, "refused").text
    assert "@" in kube.list("leases")[0]["spec"]["holderIdentity"]

    kube.apply(deployment(3))

    assert running.finish().expect(4, "needs-attention").step["reason"] == "superseded"
    eventually(lambda: kube.serving() == ["3"])


def test_after_a_kill_a_bad_release_goes_back_to_the_last_good_one(kube, project):
    kube.deploy(deployment(1), config_map(colour="blue")).expect(0)
    kube.plan(deployment(2, "sleep 600"), config_map(colour="red"), service("half"))
    killed = project.start("run", "plan.yaml").await_output("1 old left")
    killed.process.kill()
    killed.process.wait()
    project.new_machine()

    kube.deploy(deployment(3, CRASH), config_map(colour="green")).expect(1, "rolled-back")

    assert (kube.serving(), kube.names("services")) == (["1"], [])
    assert kube.get("configmaps", "settings")["data"] == {"colour": "blue"}


def test_the_example_plan(kube, project):
    plan = ROOT / "plans/kubernetes-web.yaml"
    run = project.deployer("run", plan, "--var", f"image={IMAGE}:1", "--var", "replicas=1").expect(0, "deployed")
    assert [step["verified"] for step in run.result["steps"]] == [True, True]
    assert kube.get("jobs", "migrate")["spec"]["ttlSecondsAfterFinished"] == 600
