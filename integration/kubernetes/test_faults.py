"""Deploys that go badly, and some that only seem to."""

import pytest

from integration.kubernetes.node import EMPTY_REGISTRY, IMAGE
from integration.kubernetes.samples import CRASH, CRASH_LOG, SERVE, config_map, deployment, job, manifest, workload
from testkit.waiting import eventually

UNPREDICTED = {"allow": ["would-fail"]}
SOON = {"wait": {"stable_for": "0s", "blocked_for": "4s"}, **UNPREDICTED}
NEEDS_SECRET = [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "api-key", "key": "key"}}}]
NEEDS_VOLUME = {
    "pod": {"volumes": [{"name": "config", "configMap": {"name": "settings"}}]},
    "volumeMounts": [{"name": "config", "mountPath": "/config"}],
}
SETUP = {"name": "setup", "image": f"{IMAGE}:2", "command": ["sh", "-c", CRASH]}
UNSAFE = {"securityContext": {"sysctls": [{"name": "net.core.somaxconn", "value": "1024"}]}}
IN_PLACE = job(CRASH, spec={"backoffLimit": 2})
IN_PLACE["spec"]["template"]["spec"]["restartPolicy"] = "OnFailure"
BAD = {
    "init container": ([deployment(2, pod={"initContainers": [SETUP]})], "crashed", CRASH_LOG),
    "memory limit": (
        [deployment(2, "exec dd if=/dev/zero of=/dev/null bs=300M", resources={"limits": {"memory": "32Mi"}})],
        "crashed",
        "exited 137",
    ),
    "no such command": ([deployment(2, command=["/bin/nothing"])], "crashed", "no such file"),
    "no such image": ([deployment(2, image=f"{EMPTY_REGISTRY}/web:2")], "image", "web:2: not found"),
    "bad image name": ([deployment(2, image="Web::2")], "image", "InvalidImageName"),
    "no such Secret": ([deployment(2, env=NEEDS_SECRET)], "config", "api-key"),
    "no such volume": ([deployment(2, **NEEDS_VOLUME)], "config", "FailedMount"),
    "no such account": ([deployment(2, pod={"serviceAccountName": "nobody"})], "pods-refused", "nobody"),
    "no room": ([deployment(2, resources={"requests": {"memory": "9Ti"}})], "no-room", "Insufficient memory"),
    "rejected by the node": ([deployment(2, pod=UNSAFE)], "crashed", "SysctlForbidden"),
    "failed Job": ([deployment(2), job(CRASH)], "job-failed", CRASH_LOG),
    "Job that deletes its pod": ([deployment(2), IN_PLACE], "job-failed", CRASH_LOG),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_version_is_explained_and_what_kubectl_deployed_comes_back(kube, case):
    objects, reason, words = BAD[case]
    kube.apply(deployment(1))
    eventually(lambda: kube.serving() == ["1"], 120)

    run = kube.deploy(*objects, step=SOON).expect(1, "rolled-back")

    assert (run.step["reason"], run.step["verified"], kube.serving()) == (reason, True, ["1"])
    assert words in str([run.step["cause"], run.step["evidence"]])


def test_a_pod_that_dies_after_it_was_ready_fails_the_deploy(kube):
    dying = deployment(2, f"sleep 3; {CRASH}", readinessProbe=None)
    run = kube.deploy(dying, step={"wait": {"stable_for": "60s"}}).expect(1, "failed")
    assert CRASH_LOG in run.text


def test_a_ready_pod_is_watched_until_its_failing_liveness_probe_has_had_its_say(kube):
    probe = {"tcpSocket": {"port": 9}, "periodSeconds": 2, "failureThreshold": 8}
    doomed = deployment(2, readinessProbe=None, livenessProbe=probe)
    run = kube.deploy(doomed, step={"wait": {"restarts": 0}}).expect(1, "failed")
    assert "Liveness probe failed" in run.text


def test_a_stateful_sets_rollback_gets_past_a_pod_that_breaks_meanwhile(kube, project):
    """The first pod is still ready when the rollback starts, and then never again."""
    held_back = f"until test -e /tmp/go || test $HOSTNAME = web-0; do sleep 0.2; done; {SERVE}"

    def release_the_last_pod():
        eventually(lambda: [pod["status"]["phase"] for pod in kube.pods()] == ["Running"] * 2, 120)
        kube.kubectl("exec", "web-1", "--", "touch", "/tmp/go")

    kube.plan(workload("StatefulSet", 1, held_back, spec={"replicas": 2}))
    first = project.start("run", "plan.yaml")
    release_the_last_pod()
    first.finish().expect(0)
    kube.deploy(workload("StatefulSet", 2, spec={"replicas": 2})).expect(0)

    rollback = project.start("rollback", "plan.yaml")
    eventually(lambda: kube.serving() == ["1?", "2"], 120)
    kube.kubectl("exec", "web-0", "--", "sh", "-c", "rm /tmp/index.html")
    eventually(lambda: kube.serving() == ["1", "1?"], 120)
    release_the_last_pod()

    rollback.finish().expect(0)
    assert kube.serving() == ["1", "1"]


def test_one_crash_a_slow_start_and_late_config_are_borne(kube, project):
    once = f"test -e /scratch/seen || {{ touch /scratch/seen; exit 1; }}; sleep 3; {SERVE}"
    scratch = {
        "pod": {"volumes": [{"name": "scratch", "emptyDir": {}}]},
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    }
    step = {"wait": {"stable_for": "1s"}, **UNPREDICTED}
    kube.plan(deployment(1, once, **scratch), deployment(name="api", **NEEDS_VOLUME), step=step)
    running = project.start("run", "plan.yaml").await_output("FailedMount")
    kube.apply(config_map())
    running.finish().expect(0, "deployed")


@pytest.mark.parametrize("strategy", ["RollingUpdate", "Recreate"])
def test_broken_old_pods_and_a_stale_deadline_do_not_fail_the_fix(kube, strategy):
    spec = {"strategy": {"type": strategy}}
    kube.apply(deployment(image="Web::1", spec={**spec, "progressDeadlineSeconds": 1}))
    eventually(lambda: "ProgressDeadlineExceeded" in str(kube.get("deployments", "web")["status"]))
    eventually(lambda: "InvalidImageName" in str(kube.pods()))

    run = kube.deploy(deployment(2, replicas=2, spec=spec)).expect(0, "deployed")

    assert kube.serving() == ["2", "2"] and run.step["earlier_faults"]


def test_a_pod_that_never_gets_ready_ends_at_the_deployments_own_deadline(kube):
    run = kube.deploy(deployment(1, "sleep 600", spec={"progressDeadlineSeconds": 3})).expect(1, "failed")
    assert run.step["reason"] == "timeout" and "no progress for 3s" in run.step["cause"]


def test_the_log_of_a_job_outlives_the_pod_that_its_deadline_removes(kube):
    hangs = job("echo waiting for $(echo table) lock; sleep 600", spec={"activeDeadlineSeconds": 20})
    hangs["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 5
    run = kube.deploy(hangs).expect(1, "failed")
    assert "deadline" in run.step["cause"].lower() and "waiting for table lock" in run.text


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
def test_other_workloads_are_really_rolled_back(kube, kind):
    kube.deploy(workload(kind, 1)).expect(0, "deployed")
    assert CRASH_LOG in kube.deploy(workload(kind, 2, CRASH)).expect(1, "rolled-back").text
    assert kube.serving() == ["1"]
    on_delete = workload(kind, 3, spec={"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}})
    assert kube.deploy(on_delete).expect(3, "refused").result["reason"] == "not-rolled-out"
    held_back = workload("StatefulSet", 3, spec={"updateStrategy": {"rollingUpdate": {"partition": 1}}})
    nowhere = workload("DaemonSet", 3, pod={"nodeSelector": {"disk": "none"}})
    podless, words = (held_back, "partition 1") if kind == "StatefulSet" else (nowhere, "no node has the labels")
    assert words in kube.deploy(podless).expect(3, "refused").text


def test_a_log_does_not_give_away_a_secret_that_the_plan_never_saw(kube):
    kube.apply(manifest("v1", "Secret", "api-key", stringData={"key": "hunter2-hunter2"}))
    run = kube.deploy(deployment(1, "echo bad key $KEY; exit 1", env=NEEDS_SECRET)).expect(1, "failed")
    assert "bad key ***" in run.text and "hunter2" not in run.text

    telling = {
        "exec": {"command": ["sh", "-c", "echo wrong key $KEY; exit 1"]},
        "periodSeconds": 1,
        "timeoutSeconds": 10,
    }
    kube.plan(deployment(1, env=NEEDS_SECRET, readinessProbe=telling))
    running = kube.project.start("run", "plan.yaml").await_output("failed: wrong key")
    running.process.terminate()
    assert "hunter2" not in running.finish().text


def test_a_rollback_does_not_watch_old_pods_that_served_throughout(kube):
    kube.deploy(deployment(1)).expect(0)
    run = kube.deploy(deployment(2, image="Web::2"), step={"wait": {"stable_for": "1h"}}).expect(1, "rolled-back")
    assert run.step["verified"] and kube.serving() == ["1"]


def test_a_rollback_by_a_person_watches_pods_that_someone_has_just_started(kube):
    kube.deploy(deployment(1)).expect(0)
    kube.deploy(deployment(2)).expect(0)
    kube.kubectl("rollout", "undo", "deployment/web")
    kube.kubectl("rollout", "status", "deployment/web")
    kube.plan(deployment(2), step={"wait": {"stable_for": "1h"}})
    running = kube.project.start("rollback", "plan.yaml", "--yes", "--allow", "newer-change")
    running.await_output("watching that it lasts").process.terminate()
    assert running.finish().code == 143
