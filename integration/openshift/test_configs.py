"""DeploymentConfigs, behind the stand-in controller, with real pods."""

import json

from integration.kubernetes.node import IMAGE
from integration.kubernetes.samples import CRASH, CRASH_LOG
from integration.openshift.samples import NEVER_READY, Killer, await_serving, config, following, hook, stream
from integration.openshift.standin import STREAMS, containers, image_triggers, latest_version
from integration.rights.accounts import kubernetes_account
from testkit.harness import ROOT

CHECKED = {"checks": [{"http": {"port": "http", "path": "/"}}]}
MANUAL = {"triggers": []}


def tag_in(openshift):
    return containers(openshift.config())[0]["image"][-1]


def test_the_life_of_one_whose_last_rollout_by_hand_failed(openshift, kube, project):
    kube.apply(config(1))
    openshift.await_rollout("web-1")
    failing = {"strategy": {"rollingParams": {"pre": hook(CRASH)}}}
    kube.apply(config(2, spec=failing))
    openshift.await_rollout("web-2", "Failed")
    status = project.deployer("status", "--target", "kubernetes", "--name", "dc/web").expect(4)
    assert "the pre hook of the rollout web-2 failed" in status.text

    # The same template starts nothing by itself, and the way back is the template that has pods.
    run = kube.deploy(config(2, spec=failing)).expect(1, "rolled-back")
    assert run.step["reason"] == "hook-failed" and CRASH_LOG in run.text and "aborting rollout of web-3" in run.text
    assert (tag_in(openshift), kube.serving()) == ("1", ["1"])

    keeping_one = {**CHECKED, "prune": {"keep": 1}}
    kube.deploy(config(2), step=keeping_one, reach="direct").expect(0, "deployed")
    project.run().expect(0, "unchanged")
    kube.deploy(config(3), step=keeping_one, reach="direct").expect(0, "deployed")
    assert openshift.rollouts() == {"web-2": "Failed", "web-5": "Complete", "web-6": "Complete"}  # 2 is not ours

    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert (tag_in(openshift), kube.serving()) == ("2", ["2"])
    assert project.deployer("prune", "plan.yaml").expect(0).step["pruned"] == ["ReplicationController/web-5"]
    refused = project.deployer("recover", "plan.yaml", "--instance", kube.pods()[0]["metadata"]["name"]).expect(3)
    assert refused.result["reason"] == "last-healthy"
    project.deployer("destroy", "plan.yaml", "--yes").expect(0, "destroyed")
    assert (openshift.config(), openshift.rollouts(), kube.serving()) == (None, {}, [])


def test_an_old_success_and_a_complete_rollout_prove_nothing(openshift, kube):
    kube.deploy(config(1, spec=MANUAL)).expect(0, "deployed")
    assert kube.deploy(config(2, spec={**MANUAL, "paused": True})).expect(3).result["reason"] == "not-rolled-out"
    assert "means 0" in kube.deploy(config(2, replicas=None, spec=MANUAL)).expect(3).result["cause"]

    run = kube.deploy(config(2, CRASH, spec=MANUAL)).expect(1, "rolled-back")
    assert CRASH_LOG in run.text and "cancelling the rollout web-2" in run.text
    assert (openshift.rollouts()["web-2"], tag_in(openshift), kube.serving()) == ("Failed", "1", ["1"])

    # OpenShift calls this one complete without ever looking at a pod.
    unchecked = {**MANUAL, "strategy": {"rollingParams": {"maxSurge": 0, "maxUnavailable": 1}}}
    kube.deploy(config(3, CRASH, spec=unchecked)).expect(1, "rolled-back")
    assert (openshift.rollouts()["web-4"], kube.serving()) == ("Complete", ["1"])


def test_the_other_strategies_and_a_test_config(openshift, kube):
    kube.deploy(config(1, spec={"strategy": {"type": "Custom"}})).expect(0, "deployed")
    hooks = {"mid": hook("true"), "post": hook("false", "Ignore")}
    kube.deploy(config(2, spec={"strategy": {"type": "Recreate", "recreateParams": hooks}})).expect(0, "deployed")
    assert kube.serving() == ["2"]
    assert "keeps no pods" in kube.deploy(config(3, spec={"test": True})).expect(0, "deployed").text
    assert kube.serving() == []


def test_an_automatic_trigger_supplies_the_image_and_cannot_undo_a_rollback(openshift, kube, project):
    def app(tag, **keys):
        return stream(tag), config(spec=following(), image=" ", **keys)

    kube.deploy(*app(1)).expect(0, "deployed")
    project.run().expect(0, "unchanged")
    refusal = kube.deploy(stream(1), config(3, spec=following())).expect(3).result
    assert "its automatic trigger would replace" in refusal["cause"]

    kube.deploy(*app(2)).expect(0, "deployed")  # only the stream changes
    assert kube.serving() == ["2"]
    kube.deploy(*app(2, env=[{"name": "NEW"}])).expect(0, "deployed")
    assert (kube.serving(), latest_version(openshift.config())) == (["2"], 3)

    kube.deploy(*app(3, env=[{"name": "NEW"}]), step={"checks": [{"command": ["false"]}]}).expect(1, "rolled-back")
    assert kube.serving() == ["2"]


def test_a_tag_that_a_build_moves(openshift, kube, project):
    def push(tag):
        status = {"tags": [openshift.tag("live", f"{IMAGE}:{tag}")]}
        kube.api("PATCH", kube.path(STREAMS, "web/status"), {"status": status})

    kube.apply({**stream(1), "spec": {}})
    kube.plan(config(spec=following(automatic=False), image=" "), step={"wait": {"blocked_for": "1s"}})
    assert "the image stream tag web:live does not exist" in project.run().expect(1, "failed").step["cause"]

    push(1)
    kube.deploy(config(spec=following(automatic=False), image=" ")).expect(0, "deployed")
    push(2)
    assert "takes the new image of web:live" in project.run().expect(0, "deployed").text
    assert kube.serving() == ["2"]

    push(3)
    kube.deploy(config(spec=following(), image=" ")).expect(0, "deployed")
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert kube.serving() == ["2"]

    project.run().expect(0, "deployed")
    push(1)
    await_serving(kube, "1")
    kube.deploy(config(spec=following(), image=" ", env=[{"name": "NEW"}])).expect(0, "deployed")
    push(2)
    await_serving(kube, "2")
    assert "is switched off" in project.deployer("rollback", "plan.yaml").expect(0, "rolled-back").text
    assert kube.serving() == ["1"] and not image_triggers(openshift.config())[0]["automatic"]


def test_a_kill_at_every_write_starts_each_rollout_once(openshift, kube, project):
    openshift.legacy, openshift.meddle = True, (killer := Killer(project))
    kube.deploy(config(1, spec=MANUAL)).expect(0)

    kube.plan(config(2, replicas=2, spec=MANUAL))
    killer.finish("run", "plan.yaml").expect(0, "deployed")
    assert (kube.serving(), latest_version(openshift.config())) == (["2", "2"], 2)

    kube.plan(config(3, NEVER_READY, replicas=2, spec=MANUAL))
    killed = project.start("run", "plan.yaml").await_output("rollout web-3: ")
    killed.process.kill()
    killed.process.wait()
    killer.finish("rollback", "plan.yaml").expect(0, "rolled-back")
    assert (kube.serving(), tag_in(openshift)) == (["2", "2"], "2") and killer.kills >= 5


def test_the_example_with_no_more_rights_than_the_roles_give(openshift, kube, project):
    relayed = project.env["KUBECONFIG"]
    with open(relayed) as file:  # noqa: PTH123
        server = json.load(file)["clusters"][0]["cluster"]["server"]
    kubernetes_account(kube, "deploy", "openshift", server=server)
    plan = (ROOT / "plans/openshift-web.yaml").read_text().replace("../", f"{ROOT}/")
    plan = plan.replace("      manifests:", "      reach: direct\n      manifests:")  # the front forwards no ports
    project.write("plan.yaml", plan + "    wait: { stable_for: 0s }\n")

    for tag in "12":
        assert project.run(image=f"{IMAGE}:{tag}", replicas=1).expect(0, "deployed").step["warnings"] == []
        assert kube.serving() == [tag]
