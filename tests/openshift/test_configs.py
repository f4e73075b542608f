"""The pure rules of DeploymentConfigs."""

import itertools
import json

import pytest

from deployer.contracts.values import State
from deployer.kube.health.pods import Facts
from deployer.kube.health.verdicts import Snapshot
from deployer.kube.kinds.controllers import config_health, deadlock, history, triggers
from deployer.kube.kinds.controllers.config_health import ConfigSnapshot
from deployer.kube.kinds.controllers.config_rollout import needs_starting
from deployer.kube.kinds.controllers.related import DESIRED
from deployer.kube.objects.model import Ref
from integration.openshift import updater

STREAM = Ref("image.openshift.io", "ImageStream", "shop", "web")
STUCK = "(keep 2 pods available, don't exceed 2 pods)"


def item(kind, name="web", spec=None, status=None, **metadata):
    metadata = {"name": name, "namespace": "shop", "uid": name, "generation": 2, **metadata}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec or {}, "status": status or {}}


def config(image="web:2", version=2, observed=2, **spec):
    template = {"spec": {"containers": [{"name": "main", "image": image}]}}
    status = {"latestVersion": version, "observedGeneration": observed}
    return item("DeploymentConfig", spec={"replicas": 1, "template": template, **spec}, status=status)


def rollout(number, phase="Complete", size=1, image=None, desired=1, **notes):
    annotations = {
        updater.VERSION: str(number),
        updater.PHASE: phase,
        updater.ENCODED: json.dumps(config(image or f"web:{number}")),
        DESIRED: str(desired),
        **{f"openshift.io/deployment.{key.replace('_', '-')}": value for key, value in notes.items()},
    }
    status = {"replicas": size, "availableReplicas": size}
    return item("ReplicationController", f"web-{number}", {"replicas": size}, status, annotations=annotations)


def pod(number, ready=True):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
    owners = [{"uid": f"web-{number}", "controller": True}]
    return item("Pod", f"web-{number}-x", {"containers": [{"name": "main"}]}, status, ownerReferences=owners)


def trigger(automatic=True, last=None):
    params = {"automatic": automatic, "containerNames": ["main"], "from": {"name": "web:live"}}
    return [{"type": "ImageChange", "imageChangeParams": {**params, "lastTriggeredImage": last}}]


def streams(digest):
    newest = {"dockerImageReference": f"hub/web@{digest}", "image": digest}
    return {STREAM: {"status": {"tags": [{"tag": "live", "items": [newest]}]}}}


def snapshot(live, rollouts=(), pods=(), **more):
    return ConfigSnapshot(live, Facts(0), pods, rollouts, **more)


NO_ROOM = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "message": "full"}]}
DEPLOYER = item("Pod", "web-2-deploy", status=NO_ROOM)
GROWING = [rollout(1), rollout(2, "Running", desired=2)]
FOLLOWING = config("own/web@a", triggers=trigger(last="own/web@a")), [rollout(2, image="own/web@a")], [pod(2)]


@pytest.mark.parametrize(
    ("seen", "state", "reason"),
    [
        (snapshot(config(), [rollout(1, size=0), rollout(2)], [pod(2)]), State.HEALTHY, ""),
        (snapshot(config(), [rollout(2, cancelled="true")], [pod(2)]), State.HEALTHY, ""),
        (snapshot(config(), [rollout(2)], [pod(2, ready=False)]), State.PROGRESSING, ""),
        (snapshot(config(), [rollout(1), rollout(2)], [pod(1), pod(2)]), State.PROGRESSING, ""),
        (snapshot(config(), [rollout(2, "Running")], [pod(2)]), State.PROGRESSING, ""),
        (snapshot(config(version=1, observed=1), [rollout(1)], [pod(1)]), State.PROGRESSING, ""),
        (snapshot(config(version=1, observed=1), [rollout(1, "Failed")]), State.PROGRESSING, ""),
        (snapshot(config(), [rollout(1)], [pod(1)]), State.PROGRESSING, ""),
        (snapshot(config(version=1), [rollout(1)], [pod(1)]), State.BLOCKED, "not-rolled-out"),
        (snapshot(config(" ", version=1), [rollout(1)], [pod(1)]), State.BLOCKED, "image"),
        (snapshot(config(), [rollout(1), rollout(2, "Failed", 0)], [pod(1)]), State.FAILED, "rollout-failed"),
        (snapshot(config(), [rollout(2, "Failed", cancelled="TRUE")]), State.FAILED, "cancelled"),
        (snapshot(config(), [rollout(2, "Pending")], helpers=[DEPLOYER]), State.BLOCKED, "no-room"),
        (snapshot(config(replicas=2), GROWING, deployer_log=STUCK), State.FAILED, "deadlock"),
        (snapshot(config(replicas=2), GROWING, deployer_log=STUCK.replace("d 2", "d 3")), State.PROGRESSING, ""),
        (snapshot(config(test=True), [rollout(2, size=0)]), State.HEALTHY, ""),
        (snapshot(config(paused=True, version=1), [rollout(1)], [pod(1)]), State.HEALTHY, ""),
        (snapshot(*FOLLOWING, streams=streams("a")), State.HEALTHY, ""),
        (snapshot(*FOLLOWING), State.HEALTHY, ""),
        (snapshot(*FOLLOWING, streams=streams("b")), State.PROGRESSING, ""),
    ],
)
def test_verdicts(seen, state, reason):
    verdict = config_health.deployment_config(seen)
    assert (verdict.state, verdict.reason) == (state, reason), verdict


@pytest.mark.parametrize(
    ("seen", "asked"),
    [
        (snapshot(config(version=1, observed=1), [rollout(1)]), False),
        (snapshot(config(version=1, triggers=[]), [rollout(1)]), True),
        (snapshot(config(version=1, observed=1, triggers=[]), [rollout(1, "Running")]), True),
        (snapshot(config(), [rollout(1)]), False),
        (snapshot(config(), [rollout(2, "Failed")]), True),
        (snapshot(config(" ", 0, triggers=trigger()), streams=streams("a")), False),
        (snapshot(config(" ", 0, triggers=trigger(False)), streams=streams("a")), True),
        (snapshot(config(" ", 0, triggers=trigger(False)), streams={STREAM: {}}), False),
    ],
)
def test_a_rollout_is_asked_for_only_if_none_will_come(seen, asked):
    assert needs_starting(seen) is asked


@pytest.mark.parametrize(
    ("manifest", "tag", "sent"),
    [
        (config("web:live", triggers=trigger()), "a", ("hub/web@a", "hub/web@a", True)),
        (config("web:live", triggers=trigger()), "b", ("", "", True)),
        (config("hub/web:7", triggers=trigger(False)), "b", ("hub/web:7", "hub/web:7", False)),
        (triggers.pinned(config(" ", triggers=trigger()), config("hub/web@b")), "b", ("hub/web@b", "hub/web@b", True)),
        (triggers.pinned(config(" ", triggers=trigger()), config("hub/web@b")), "a", ("hub/web@b", "hub/web@b", False)),
    ],
)
def test_what_is_sent_for_a_triggered_container(manifest, tag, sent):
    body = triggers.body(manifest, config("hub/web@a", triggers=trigger(last="hub/web@a")), streams(tag))
    (only,) = triggers.of(body)
    assert (triggers.images(body)["main"], only.last, only.automatic) == sent and "status" not in body


def hangs(params, old, wanted, legacy):
    bounds, sizes = updater.bounds(params, old, wanted, legacy), (old, 0)
    while (moved := updater.rolled(*sizes, sizes[1], wanted, *bounds)) != sizes:
        sizes = moved
    return sizes != (0, wanted)


@pytest.mark.parametrize(
    "params",
    [{}, {"maxSurge": 1}, {"maxSurge": 0}, {"maxUnavailable": "50%"}, {"maxSurge": "10%", "maxUnavailable": 2}],
)
def test_the_prediction_is_what_the_updater_does(params):
    rolling = config(strategy={"rollingParams": params})
    for old, wanted in itertools.product(range(10), repeat=2):
        assert bool(deadlock.predicted(rolling, old, wanted)) is hangs(params, old, wanted, legacy=True)
        assert not hangs(params, old, wanted, legacy=False) and not hangs(params, wanted, wanted, legacy=True)
    assert deadlock.predicted(config(strategy={"type": "Recreate"}), 1, 9) is None


@pytest.mark.parametrize(
    ("old", "wanted", "legacy", "current"),
    [(1, 2, (2, 2), (2, 3)), (1, 4, (3, 2), (3, 5)), (3, 4, (3, 4), (3, 5)), (4, 2, (2, 5), (2, 3))],
)
def test_the_stand_in_has_the_bounds_of_both_updaters(old, wanted, legacy, current):
    assert [updater.bounds({}, old, wanted, switch) for switch in (True, False)] == [legacy, current]


def test_the_active_the_latest_and_the_kept_rollouts_are_never_spent():
    phases = ["Complete", "Complete", "Failed", "Complete", "Complete", "Running", "Failed"]
    rollouts = [rollout(number, phase, size=number == 1) for number, phase in enumerate(phases, 1)]
    spent = history.History(config(version=7), rollouts).spent(keep=1)
    assert [(history.number(found), has_pods) for found, has_pods in spent] == [(3, False), (2, False), (1, True)]


@pytest.mark.parametrize(
    ("status", "state"),
    [
        ({}, State.PROGRESSING),
        ({"items": [{"generation": 1}]}, State.PROGRESSING),
        ({"items": [{"generation": 2}]}, State.HEALTHY),
        ({"items": [{"generation": 1}], "conditions": [{"status": "False", "generation": 2}]}, State.FAILED),
        ({"conditions": [{"status": "False", "generation": 1}]}, State.PROGRESSING),
    ],
)
def test_imports(status, state):
    spec = {"tags": [{"name": "live", "generation": 2, "from": {"kind": "DockerImage"}}]}
    stream = item("ImageStream", spec=spec, status={"tags": [{"tag": "live", **status}]})
    assert config_health.image_stream(Snapshot(stream, Facts(0))).state is state


@pytest.mark.parametrize(("answers", "state"), [(["False"], State.BLOCKED), (["False", "True"], State.HEALTHY)])
def test_routes(answers, state):
    routers = [{"conditions": [{"type": "Admitted", "status": answer}]} for answer in answers]
    assert config_health.route(Snapshot(item("Route", status={"ingress": routers}), Facts(0))).state is state
