"""ReplicationControllers, with nothing simulated."""

from integration.kubernetes.node import IMAGE
from integration.kubernetes.relay import relay
from integration.kubernetes.samples import CRASH, CRASH_LOG, manifest, service
from integration.openshift.samples import Killer, await_serving, controller, counting, sizes
from testkit.harness import ROOT
from testkit.waiting import eventually

CHECKED = {"checks": [{"http": {"port": "http", "path": "/"}}]}


def test_the_life_of_one_that_was_made_by_hand_and_keeps_its_name(kube, project):
    kube.kubectl("create", "-f", project.write("v1.json", controller(1, version="a", env=[{"name": "OLD"}])))
    await_serving(kube, "1", "1")
    first = kube.names("pods")

    kube.deploy(controller(1, version="a", env=[{"name": "OLD"}])).expect(0, "deployed")
    assert kube.names("pods") == first
    project.run().expect(0, "unchanged")

    kube.plan(controller(2, version="b"), step=CHECKED)
    diff = "\n".join(project.deployer("diff", "plan.yaml").step["diff"])
    assert "it replaces 2 pods, pod by pod" in diff and "env[OLD]" in diff and "deployer/" not in diff
    with counting(kube) as counts:
        project.run().expect(0, "deployed")
        assert kube.serving() == ["2", "2"] and "env" not in kube.pods()[0]["spec"]["containers"][0]
        assert kube.get("replicationcontrollers", "web")["spec"]["selector"] == {"app": "web", "version": "b"}

        second = kube.names("pods")
        assert CRASH_LOG in kube.deploy(controller(3, CRASH, version="c")).expect(1, "rolled-back").text
        assert kube.names("pods") == second

        project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert (min(ready for ready, _ in counts), max(total for _, total in counts)) == (2, 3)
    assert (kube.serving(), sizes(kube)) == (["1", "1"], {"web": 2})

    project.deployer("recover", "plan.yaml", "--instance", kube.names("pods")[0]).expect(0, "recovered")
    project.deployer("status", "--target", "kubernetes", "--name", "rc/web").expect(0)
    project.deployer("destroy", "plan.yaml", "--yes").expect(0, "destroyed")
    assert (kube.serving(), sizes(kube)) == ([], {})


def test_a_template_that_kubectl_applied_and_no_pod_runs_is_neither_success_nor_the_way_back(kube):
    kube.apply(controller(1, replicas=1))
    await_serving(kube, "1")
    kube.apply(broken := controller(2, CRASH, replicas=1))
    first = kube.names("pods")

    kube.deploy(broken).expect(1, "rolled-back")

    assert kube.names("pods") == first
    assert kube.get("replicationcontrollers", "web")["spec"]["template"]["spec"]["containers"][0]["image"][-1] == "1"


def test_a_kill_at_every_write_forwards_and_back(kube, project):
    kube.apply(controller(1, name="web-a", version="a"))
    await_serving(kube, "1", "1")
    killer = Killer(project)
    with relay(kube, killer), counting(kube) as counts:
        kube.plan(controller(2, name="web-b", version="b"), replaces={"app": "web"})
        killer.finish("run", "plan.yaml").expect(0, "deployed")
        assert (kube.serving(), sizes(kube)) == (["2", "2"], {"web-b": 2})

        kube.plan(controller(3, name="web-b", version="c"))
        killer.finish("run", "plan.yaml").expect(0, "deployed")
        assert (kube.serving(), sizes(kube)) == (["3", "3"], {"web-b": 2})

        killer.finish("rollback", "plan.yaml", "--to", "1").expect(0, "rolled-back")
        assert (kube.serving(), sizes(kube)) == (["2", "2"], {"web-b": 2})
    assert killer.kills > 15 and (min(ready for ready, _ in counts), max(total for _, total in counts)) == (2, 3)


def test_a_roll_that_was_killed_half_way_is_shown_and_can_be_rolled_back(kube, project):
    kube.deploy(controller(1, name="web-a", version="a")).expect(0)
    kube.plan(controller(2, name="web-b", version="b"), step={"wait": {"stable_for": "10m"}})
    killed = project.start("run", "plan.yaml").await_output("watching that it lasts")
    killed.process.kill()
    killed.process.wait()
    await_serving(kube, "1", "1", "2")

    kube.plan(controller(2, name="web-b", version="b"))
    assert "its roll is unfinished" in project.deployer("status", "plan.yaml").expect(4).text
    project.deployer("prune", "plan.yaml").expect(3)
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert (kube.serving(), sizes(kube)) == (["1", "1"], {"web-a": 2})


def test_guards_and_a_roll_with_no_room_to_surge(kube, project):
    bare = manifest("v1", "Pod", "debug", spec=controller()["spec"]["template"]["spec"])
    kube.apply({**bare, "metadata": {"name": "debug", "labels": {"app": "web"}}})
    assert kube.deploy(controller(1)).expect(3).result["reason"] == "adopts-pods"
    kube.deploy(controller(1, replicas=1), args=["--allow", "adopts-pods"]).expect(0)
    assert kube.serving() == ["1"] and "debug" not in kube.names("pods")

    kube.plan(controller(2, name="other", version="b"), replaces={"app": "web"})
    project.write("other.yaml", (project.path / "plan.yaml").read_text().replace("shop", "another"))
    assert project.deployer("run", "other.yaml").expect(3).result["reason"] == "other-owner"

    kube.apply(manifest("v1", "ResourceQuota", "small", spec={"hard": {"pods": "1"}}))
    eventually(lambda: kube.get("resourcequotas", "small").get("status", {}).get("used"))
    refusal = kube.deploy(controller(2, replicas=1)).expect(3).result
    assert refusal["reason"] == "no-room-to-surge" and "max_unavailable: 1" in refusal["cause"]
    kube.deploy(controller(2, replicas=1), rolling={"max_surge": 0, "max_unavailable": 1}).expect(0)
    assert kube.serving() == ["2"]


def test_the_example_takes_over_from_a_controller_of_another_name(kube, project):
    kube.apply(controller(1, replicas=1, name="web-old", version="old"), service())
    await_serving(kube, "1")
    kube.plan(controller(2, name="web-new", version="new"))
    assert "web-old will go on serving beside" in project.deployer("diff", "plan.yaml").text

    plan = (ROOT / "plans/openshift-controller-per-commit.yaml").read_text()
    project.write("plan.yaml", plan.replace("../", f"{ROOT}/") + "    wait: { stable_for: 0s }\n")
    project.run(commit="3f2a1bc", image=f"{IMAGE}:2").expect(0, "deployed")
    assert (kube.serving(), sizes(kube)) == (["2", "2"], {"web-3f2a1bc": 2})
