"""A nightly `kubectl rolling-update` stopped with two controllers of two pods each, and its events expired."""

import subprocess

from integration.kubernetes.cluster import kubectl_bin
from integration.kubernetes.node import EMPTY_REGISTRY, IMAGE
from integration.openshift.samples import await_serving, controller, counting, sizes
from testkit.waiting import eventually

REPLACES = {"app": "web"}


def nightly(tag, commit, **keys):
    return controller(tag, replicas=3, name=f"web-{commit}", version=commit, **keys)


def stop_half_way(kube, first, *update):
    """The real kubectl, ended in the pause after it has made the second new pod."""
    kubectl = kubectl_bin("1.17.5") / "kubectl"
    create = kube.spawn(kubectl, "create", "--validate=false", "-f", kube.project.write("first.json", first))
    assert create.wait() == 0
    await_serving(kube, "1", "1", "1")
    argv = [
        kubectl,
        "rolling-update",
        first["metadata"]["name"],
        *update,
        "--update-period=4s",
        "--poll-interval=200ms",
    ]
    rolling = kube.spawn(*argv, "--validate=false", stdout=subprocess.PIPE, text=True)
    next(line for line in rolling.stdout if line.endswith("up to 2\n"))
    eventually(lambda: list(sizes(kube).values()) == [2, 2], pause=0.05)
    rolling.kill()
    await_serving(kube, "1", "1", "2", "2")


def is_clean(kube):
    (only,) = kube.list("replicationcontrollers")
    return not any("kubectl" in key or "full-size" in key for key in only["metadata"]["annotations"])


def test_the_file_form_is_finished_by_a_run_of_the_same_version(kube, project):
    stop_half_way(kube, nightly(1, "aaa111"), "-f", project.write("second.json", nightly(2, "bbb222")))
    made = {pod["metadata"]["name"] for pod in kube.pods() if "bbb222" in pod["metadata"]["name"]}

    kube.plan(nightly(2, "bbb222"))
    assert "`kubectl rolling-update` from web-aaa111 is unfinished" in project.deployer("status", "plan.yaml").text
    project.run().expect(0, "deployed")

    assert (kube.serving(), sizes(kube)) == (["2", "2", "2"], {"web-bbb222": 3})
    assert made < set(kube.names("pods")) and is_clean(kube)


def test_the_file_form_and_a_third_version_leave_one_controller_and_a_report(kube, project):
    stop_half_way(kube, nightly(1, "aaa111"), "-f", project.write("second.json", nightly(2, "bbb222")))

    with counting(kube) as counts:
        unpullable = nightly(3, "ccc333", image=f"{EMPTY_REGISTRY}/web:ccc333")
        hasty = {"wait": {"stable_for": "0s", "blocked_for": "3s"}}
        run = kube.deploy(unpullable, replaces=REPLACES, step=hasty, args=["--report", "report"])
        run.expect(1, "rolled-back")
        assert (kube.serving(), sizes(kube)) == (["1", "1", "1"], {"web-aaa111": 3}) and is_clean(kube)

        kube.deploy(nightly(3, "ddd444"), replaces=REPLACES).expect(0, "deployed")
        assert (kube.serving(), sizes(kube)) == (["3", "3", "3"], {"web-ddd444": 3})
    assert (min(ready for ready, _ in counts), max(total for _, total in counts)) == (3, 4)

    saved = "".join(file.read_text() for file in (project.path / "report").rglob("*") if file.is_file())
    assert "pod web-ccc333-" in saved and "cannot pull" in saved


def test_the_image_form_and_a_third_version_leave_one_controller(kube, project):
    stop_half_way(kube, controller(1, replicas=3), f"--image={IMAGE}:2")

    with counting(kube) as counts:
        kube.deploy(controller(3, replicas=3)).expect(0, "deployed")

    assert (kube.serving(), sizes(kube)) == (["3", "3", "3"], {"web": 3}) and is_clean(kube)
    assert (min(ready for ready, _ in counts), max(total for _, total in counts)) == (3, 4)
    assert [pod["metadata"]["labels"] for pod in kube.pods()] == [{"app": "web"}] * 3
    project.run().expect(0, "unchanged")
