"""Canaries, with a client that calls the Service all the while."""

import socket
import threading
from collections import Counter
from contextlib import contextmanager

from integration.kubernetes.node import IMAGE
from integration.kubernetes.samples import CRASH, config_map, deployment, env_from, service
from testkit.harness import ROOT
from testkit.waiting import eventually

# It answers with its colour, and stops the moment that it is told to, unless a preStop hook holds it.
PAINT = "echo $colour >/tmp/index.html; httpd -f -p 8080 -h /tmp & trap exit TERM; wait"
LINGERS = {"lifecycle": {"preStop": {"sleep": {"seconds": 8}}}, "pod": {"terminationGracePeriodSeconds": 10}}


@contextmanager
def calling(kube):
    """Counts the answers, and the errors, of a new connection every few milliseconds."""
    address, answers, done = (kube.get("services", "web")["spec"]["clusterIP"], 80), Counter(), threading.Event()

    def call():
        try:
            with socket.create_connection(address, 20) as connection:
                connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
                return connection.makefile().read().rpartition("\n\n")[2].strip() or "lost: no answer"
        except OSError as error:
            return f"lost: {error}"

    def keep_calling():
        while not done.wait(0.03):
            answers[call()] += 1

    eventually(lambda: not kube.cluster.inside(call).startswith("lost"))
    caller = threading.Thread(target=kube.cluster.inside, args=(keep_calling,))
    caller.start()
    try:
        yield answers
    finally:
        done.set()
        caller.join()


def leftovers(kube):
    return [
        name
        for kind in ("deployments", "replicasets", "pods", "configmaps")
        for name in kube.names(kind)
        if "canary" in name
    ]


def test_no_request_is_lost_to_a_canary_its_promotion_or_a_rollback(kube):
    def release(tag, colour, script=PAINT, canary=True, **pod):
        objects = [deployment(tag, script, 2, envFrom=env_from(), **pod), config_map(colour=colour), service()]
        step = {"checks": [{"http": {"port": "http", "body": "blue|green", "retry_for": "0s"}}]}
        return kube.deploy(*objects, step=step, canary={"steps": [1, "100%"], "drain": "6s"} if canary else None)

    release(1, "blue", **LINGERS).expect(0)
    with calling(kube) as answers:
        run = release(2, "green", **LINGERS).expect(0, "deployed")
        checked = [event["message"] for event in run.events if event["event"] == "check"]
        assert ["canary" in message for message in checked] == [True] * 3 + [False] * 2
        assert (kube.serving(), leftovers(kube)) == (["2", "2"], [])

        # This canary has no preStop hook, so only draining it saves its requests.
        assert release(3, "red").expect(1, "rolled-back").step["reason"] == "check-failed"
        assert (kube.serving(), leftovers(kube)) == (["2", "2"], [])

        release(3, "green", CRASH, canary=False).expect(1, "rolled-back")
    assert set(answers) <= {"blue", "green", "red"} and answers["blue"] and answers["green"], answers
    assert kube.get("configmaps", "settings")["data"] == {"colour": "green"}


def test_the_example_waits_for_promotion_and_leaves_the_stable_config_alone(kube, project):
    plan = project.write(
        "plans/plan.yaml", (ROOT / "plans/kubernetes-canary.yaml").read_text() + "    wait: { stable_for: 0s }\n"
    )
    (project.path / "templates").symlink_to(ROOT / "templates")

    def release(greeting):
        variables = [f"image={IMAGE}:1", "replicas=1", f"greeting={greeting}"]
        return project.deployer("run", plan, *(word for variable in variables for word in ("--var", variable)))

    def page():
        return kube.get("configmaps", "web")["data"]["index.html"]

    release("hello 1").expect(0, "deployed")
    release("hello 2").expect(0, "awaiting-promotion")
    assert (page(), len(kube.pods())) == ("hello 1", 2)
    project.deployer("status", plan).expect(0, "awaiting-promotion")
    project.deployer("rollback", plan).expect(0, "rolled-back")
    assert (page(), leftovers(kube)) == ("hello 1", [])

    release("hello 3").expect(0, "awaiting-promotion")
    kube.kubectl("set", "image", "deployment/web", f"*={IMAGE}:2")
    assert project.deployer("promote", plan).expect(3, "refused").result["reason"] == "other-release"
    release("hello 3").expect(0, "awaiting-promotion")
    project.new_machine()
    project.deployer("promote", plan).expect(0, "deployed")
    assert (page(), leftovers(kube), len(kube.pods())) == ("hello 3", [], 1)
