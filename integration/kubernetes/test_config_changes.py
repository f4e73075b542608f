"""Changed config reaches new pods, and a takeover restarts nothing."""

import pytest

from integration.kubernetes.samples import SERVE, config_map, deployment, env_from, manifest, template, workload

PICKY = f'echo "runs $colour"; test "$colour" != bad || exit 3; {SERVE}'
FROM_FILE = f"colour=$(cat /config/colour); {PICKY}"


def secret(name="secret", **data):
    return manifest("v1", "Secret", name, stringData=data)


def mounting(source, **mount):
    mounts = [{"name": "config", "mountPath": "/config", **mount}]
    return {"script": FROM_FILE, "volumeMounts": mounts, "pod": {"volumes": [{"name": "config", **source}]}}


def key_of(name, key="colour"):
    return [{"name": "colour", "valueFrom": {"configMapKeyRef": {"name": name, "key": key}}}]


def colours(kube, app="web"):
    """What each pod read when it started."""
    return [kube.kubectl("logs", pod["metadata"]["name"], "-c", "main").split()[1] for pod in kube.pods(app)]


def pod_ids(kube):
    return sorted(pod["metadata"]["uid"] for pod in kube.list("pods"))


def test_config_that_crashes_the_app_is_rolled_back(kube):
    app = deployment(script=PICKY, envFrom=env_from())
    kube.deploy(app, config_map(colour="blue")).expect(0)
    before = pod_ids(kube)

    run = kube.deploy(app, config_map(colour="bad")).expect(1, "rolled-back")

    assert "~ Deployment/web (its pods restart, since ConfigMap/settings changed)" in run.step["diff"]
    assert kube.get("configmaps", "settings")["data"] == {"colour": "blue"}
    assert pod_ids(kube) == before


def test_every_kind_reads_changed_config_in_every_way_and_the_old_after_a_rollback(kube, project):
    projected = {"projected": {"sources": [{"secret": {"name": "secret"}}]}}
    bare = template(1, PICKY, "bare", envFrom=env_from())
    copy = {"name": "copy", "image": bare["spec"]["containers"][0]["image"], "envFrom": env_from()}
    copy |= {"command": ["sh", "-c", "echo $colour >/config/colour"]}
    initialised = mounting({"emptyDir": {}})
    initialised["pod"]["initContainers"] = [{**copy, "volumeMounts": initialised["volumeMounts"]}]
    sub_path = mounting({"configMap": {"name": "settings"}}, mountPath="/config/colour", subPath="colour")
    readers = [
        workload("Deployment", name="init", **initialised),
        workload("StatefulSet", name="stateful", **sub_path),
        workload("DaemonSet", name="daemon", **mounting(projected)),
        workload("ReplicaSet", name="replicas", script=PICKY, env=key_of("settings")),
        manifest(
            "v1", "ReplicationController", "old", spec={"template": template(1, PICKY, "old", envFrom=env_from())}
        ),
        {**manifest("v1", "Pod", "bare", spec=bare["spec"]), "metadata": {"name": "bare", **bare["metadata"]}},
    ]
    bystander = deployment(name="other", script=PICKY, env=key_of("settings", "size"))

    def deploy(colour):
        return kube.deploy(*readers, bystander, config_map(colour=colour, size="big"), secret(colour=colour))

    def running():
        return {reader["metadata"]["name"]: colours(kube, reader["metadata"]["name"]) for reader in readers}

    deploy("blue").expect(0)
    untouched = kube.pods("other")[0]["metadata"]["uid"]
    deploy("green").expect(0, "deployed")
    assert running() == {name: ["green"] for name in running()}

    project.deployer("rollback", "plan.yaml").expect(0)
    assert running() == {name: ["blue"] for name in running()}
    assert kube.pods("other")[0]["metadata"]["uid"] == untouched
    deploy("blue").expect(0, "unchanged")


def test_config_that_restarts_nothing_leaves_the_step_unverified(kube):
    def deploy(colour, *objects, **settings):
        return kube.deploy(config_map(colour=colour), *objects, **settings).expect(0, "deployed")

    app = deployment(script=PICKY, envFrom=env_from())
    deploy("blue", app)
    before = pod_ids(kube)
    run = deploy("green", app, restart_on_config_change=False)
    assert not run.step["verified"] and "restart_on_config_change is false" in run.text
    assert pod_ids(kube) == before

    kube.apply(deployment(name="stranger", envFrom=env_from()))
    run = deploy("red", app)
    assert not run.step["verified"] and "Deployment/stranger is not restarted" in run.text
    assert colours(kube) == ["red"]


def test_config_that_was_edited_by_hand_is_put_back_into_the_pods_too(kube):
    objects = [deployment(script=PICKY, envFrom=env_from()), config_map(colour="blue")]
    kube.apply(*objects)
    kube.kubectl("rollout", "status", "deployment/web")
    before = pod_ids(kube)
    kube.deploy(*objects).expect(0)
    assert pod_ids(kube) == before

    kube.kubectl("patch", "configmap", "settings", "-p", '{"data": {"colour": "pink"}}')
    kube.kubectl("rollout", "restart", "deployment/web")
    kube.kubectl("rollout", "status", "deployment/web")
    kube.deploy(*objects).expect(0, "deployed")
    assert colours(kube) == ["blue"]


@pytest.mark.parametrize("settings", [{}, {"restart_on_config_change": True}], ids=["off", "on"])
def test_what_the_first_release_deployed_is_unchanged_and_can_be_rolled_back(kube, project, settings):
    def plan(tag, colour):
        kube.plan(deployment(tag, PICKY, envFrom=env_from()), config_map(colour=colour), secret(a="b"), **settings)

    plan(1, "blue")
    project.released("run", "plan.yaml").expect(0)
    plan(1, "green")
    project.released("run", "plan.yaml").expect(0)
    if not settings:  # the pods come by the new value in some other way
        kube.kubectl("delete", "pods", "--all")
        kube.kubectl("rollout", "status", "deployment/web")
    before = pod_ids(kube)

    project.run().expect(0, "unchanged")
    assert pod_ids(kube) == before and colours(kube) == ["green"]

    project.deployer("rollback", "plan.yaml").expect(0)
    assert colours(kube) == ["blue"]
    plan(1, "blue")
    project.run().expect(0, "unchanged")
