"""How long pods are watched, and what a failure and `status` say."""

from integration.health.steps import everywhere, on_both_targets
from integration.kubernetes.node import EMPTY_REGISTRY, IMAGE
from integration.kubernetes.samples import CRASH, CRASH_LOG, deployment
from testkit.waiting import eventually


@everywhere
def test_min_ready_seconds_does_not_shorten_the_watch(step):
    dying = deployment(1, f"sleep 5; {CRASH}", readinessProbe=None, spec={"minReadySeconds": 1})
    run = step.deploy(dying, keys={"wait": {"restarts": 0}}).expect(1, "failed")
    assert CRASH_LOG in run.text


@everywhere
def test_a_bad_image_is_explained_once_with_nothing_of_earlier_releases(step, kube, project):
    step.deploy(deployment(1), deployment(1, name="api")).expect(0)
    image = f"{EMPTY_REGISTRY}/web:2"
    step.plan(deployment(image=image, replicas=2), deployment(image=image, name="api"))

    run = project.deployer("run", "plan.yaml", json=False)

    summary = run.stdout
    assert run.code == 1 and summary.count("not found") == 1 and f"cannot pull {image}: not found" in summary
    assert run.text.count("not found") <= 4, run.text
    assert "ScalingReplicaSet" not in run.text and "nodes" not in run.text and "imagePullSecrets" in summary


def scale_to_nothing(kube):
    """The controller's count lags behind the pods."""
    kube.kubectl("scale", "deployment/web", "--replicas=0")
    eventually(lambda: not kube.pods() and not kube.get("deployments", "web")["status"].get("replicas"))


@on_both_targets
def test_status_shows_images_and_a_workload_that_someone_scaled_to_nothing(step, kube, project):
    step.deploy(deployment(1), deployment(name="idle", replicas=0)).expect(0)
    (instance,) = project.deployer("status", "plan.yaml").expect(0, "healthy").step["details"]["instances"]
    assert instance["image"] == f"{IMAGE}:1"

    scale_to_nothing(kube)

    assert "Deployment/web: someone has scaled it to 0" in project.deployer("status", "plan.yaml").expect(4).text
    by_name = ("status", "--target", "kubernetes", "--name")
    assert "scaled it to 0" in project.deployer(*by_name, "deployment/web").expect(4).text
    project.deployer(*by_name, "deployment/idle").expect(0)


@on_both_targets
def test_no_run_vouches_for_a_workload_that_stays_scaled_to_nothing(step, kube, project):
    def uncounted(tag):
        web = deployment(tag)
        del web["spec"]["replicas"]
        return web

    step.deploy(uncounted(1)).expect(0)
    scale_to_nothing(kube)

    changed = step.deploy(uncounted(2)).expect(0, "deployed")
    assert not changed.step["verified"] and "Deployment/web: someone has scaled it to 0" in changed.text
    assert not project.deployer("rollback", "plan.yaml").expect(0).step["verified"]

    assert not step.deploy(uncounted(1)).expect(0, "unchanged").step["verified"]
    status = project.deployer("status", "plan.yaml").expect(4)
    assert "kubectl scale" in status.text and not status.result["next"]
    kube.kubectl("scale", "deployment/web", "--replicas=1")
    assert step.deploy(uncounted(3)).expect(0, "deployed").step["verified"]
