"""Waves, and Argo CD's and Helm's hooks in plain manifests."""

import pytest

from integration.kubernetes.samples import CRASH, config_map, deployment, env_from, job, manifest


def annotated(item, **annotations):
    keys = {
        "wave": "deployer/wave",
        "sync_wave": "argocd.argoproj.io/sync-wave",
        "argo": "argocd.argoproj.io/hook",
        "argo_delete": "argocd.argoproj.io/hook-delete-policy",
        "helm": "helm.sh/hook",
        "weight": "helm.sh/hook-weight",
        "helm_delete": "helm.sh/hook-delete-policy",
    }
    item["metadata"]["annotations"] = {keys[key]: str(value) for key, value in annotations.items()}
    return item


def hook(name, script="true", **annotations):
    return annotated(job(script, name), **annotations)


def started(kube):
    """Whose pods were made, in order, by the events of their controllers."""
    made = [event for event in kube.list("events") if event["reason"] == "SuccessfulCreate"]
    made.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
    return [event["involvedObject"]["name"].partition("-")[0] for event in made]


@pytest.mark.parametrize(
    ("order", "settings"),
    [
        ({"argo": "PreSync"}, {}),
        ({"helm": "pre-install,pre-upgrade"}, {"canary": {"drain": "0s"}}),
        ({"wave": -1}, {"canary": {"drain": "0s"}}),
    ],
    ids=["argo", "helm-canary", "wave-canary"],
)
def test_a_failed_migration_starts_no_new_pod(kube, order, settings):
    def deploy(tag, script):
        objects = [deployment(tag, envFrom=env_from()), config_map(tag=str(tag)), hook("migrate", script, **order)]
        return kube.deploy(*objects, **settings)

    deploy(1, "true").expect(0, "deployed")
    run = deploy(2, f"sleep 2; {CRASH}").expect(1, "rolled-back")

    assert started(kube) == ["migrate", "web", "migrate"]
    assert "cannot reach the database" in run.text and run.step["not_undone"] == ["whatever Job/migrate did"]
    assert any(line.startswith("~   spec.template.spec.containers[main].command") for line in run.step["diff"])
    assert kube.serving() == ["1"]


def test_argo_hooks_run_around_each_change_and_go_by_their_policy(kube):
    def deploy(tag, smoke="true"):
        prepare = annotated(job("test -n $colour", "prepare", envFrom=env_from()), argo="PreSync")
        prepare["metadata"]["generateName"] = prepare["metadata"].pop("name") + "-"
        return kube.deploy(
            hook("smoke", smoke, argo="PostSync", argo_delete="HookSucceeded,HookFailed"),
            annotated(deployment(tag), sync_wave=2),
            hook("seed", argo="Sync", sync_wave=1),
            hook("alarm", argo="SyncFail"),
            annotated(config_map("skipped", tag=str(smoke)), argo="Skip"),
            config_map(colour="blue"),  # new, and so made early for the hook that needs it
            prepare,
        )

    deploy(1).expect(0, "deployed")
    assert started(kube) == ["prepare", "seed", "web", "smoke"]
    assert [name.partition("-")[0] for name in kube.names("jobs")] == ["prepare", "seed"]
    assert kube.get("configmaps", "skipped") is None
    deploy(1).expect(0, "unchanged")

    run = deploy(2, CRASH).expect(1, "rolled-back")
    assert started(kube)[4:] == ["prepare", "seed", "web", "smoke", "alarm", "web"]
    assert "cannot reach the database" in run.text and "smoke" not in kube.names("jobs")
    assert kube.serving() == ["1"]


def test_helm_hooks_go_by_weight_and_by_event(kube, project):
    def deploy(colour):
        account = annotated(manifest("v1", "ServiceAccount", "hooks"), helm="pre-upgrade", helm_delete="hook-succeeded")
        return kube.deploy(
            config_map(colour=colour),
            annotated(config_map("generated", colour=colour), helm="pre-install"),
            hook("second", helm="pre-install,pre-upgrade", weight=10),
            hook("first", helm="pre-install", weight=9),
            hook("both", helm="pre-upgrade,post-upgrade"),
            hook("back", helm="post-rollback"),
            hook("test", helm="test"),
            hook("leave", helm="pre-delete"),
            hook("left", helm="post-delete", helm_delete="hook-succeeded"),
            account,
        )

    deploy("blue").expect(0, "deployed")
    assert started(kube) == ["first", "second"]

    run = deploy("green").expect(0, "deployed")
    assert started(kube)[2:] == ["both", "second", "both"]
    assert "~ ConfigMap/generated (pre-install hook, it does not run now)" in run.step["diff"]
    assert kube.get("configmaps", "generated")["data"] == {"colour": "blue"}
    assert kube.get("serviceaccounts", "hooks") is None

    project.deployer("rollback", "plan.yaml").expect(0)
    project.deployer("destroy", "plan.yaml", "--yes").expect(0)
    assert started(kube)[5:] == ["back", "leave", "left"]
    assert kube.names("jobs") == ["leave"] and kube.get("configmaps", "settings") is None


def test_hooks_run_once_around_canaries_that_wait_for_a_person(kube, project):
    def deploy(tag):
        objects = [deployment(tag), hook("migrate", argo="PreSync"), hook("smoke", argo="PostSync")]
        return kube.deploy(*objects, canary={"drain": "0s"}, step={"promote": "manual"})

    kube.deploy(deployment(1)).expect(0)
    assert deploy(2).result["outcome"] == "awaiting-promotion"
    assert started(kube) == ["web", "migrate", "web"]
    project.new_machine()
    project.deployer("promote", "plan.yaml").expect(0)
    assert started(kube)[3:] == ["web", "smoke"] and kube.serving() == ["2"]


def test_a_run_that_is_killed_in_a_later_hook_repeats_no_earlier_one(kube, project):
    held = "until test -e /tmp/go; do sleep 0.2; done"
    kube.plan(hook("first", argo="PreSync"), hook("second", held, argo="PreSync", sync_wave=1), config_map())
    killed = project.start("run", "plan.yaml").await_output("Job/second: running")
    killed.process.kill()
    killed.process.wait()

    resumed = project.start("run", "plan.yaml").await_output("Job/second: running")
    assert kube.get("configmaps", "settings") is None
    kube.kubectl("wait", "--for=condition=Ready", "pod", "-l", "app=second", "--timeout=120s")
    kube.kubectl("exec", "job/second", "--", "sh", "-c", "(sleep 1; touch /tmp/go) >/dev/null 2>&1 &")

    resumed.finish().expect(0, "deployed")
    assert started(kube) == ["first", "second"]


def test_a_job_with_a_generated_name_runs_once_for_each_input(kube):
    def deploy(script):
        made = job(script)
        made["metadata"] = {"generateName": "migrate-"}
        return kube.deploy(made).expect(0).result["outcome"]

    assert [deploy(script) for script in ("echo 1", "echo 1", "echo 2")] == ["deployed", "unchanged", "deployed"]
    deploy("echo 1")
    assert started(kube) == ["migrate", "migrate"]
