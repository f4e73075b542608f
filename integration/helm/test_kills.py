"""A killed deployer, a killed Helm, someone else's Helm, and a bad connection."""

import os
import signal
from collections import Counter
from pathlib import Path

from integration.helm.releases import HELM_3, HELM_4, as_hook, using
from integration.kubernetes.relay import relay
from integration.kubernetes.samples import config_map
from testkit.waiting import eventually


def held(word):
    return f"until [ -e {word}.go ]; do sleep 0.2; done"


def helm_of(started):
    children = Path(f"/proc/{started.process.pid}/task").glob("*/children")
    pids = [pid for file in children for pid in file.read_text().split()]
    (pid,) = [int(pid) for pid in pids if Path(f"/proc/{pid}/comm").read_text().strip() == "helm"]
    return pid


def is_alive(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def version(kube):
    return kube.get("configmaps", "settings")["data"]["version"]


@using(HELM_3, HELM_4)
def test_after_each_kill_the_next_run_goes_on_and_no_hook_runs_twice(helm, kube, project):
    helm.by_hand(config_map(version="1"))
    hooks = [
        as_hook(helm.recording("backup", held("backup")), policy="hook-succeeded", weight=1),
        as_hook(helm.recording("migrate", held("migrate"), name="migrate-{{ .Release.Revision }}"), weight=2),
        as_hook(helm.recording("announce"), "post-upgrade"),
    ]
    helm.plan(config_map(version="2"), *hooks)

    first = project.start("run", "plan.yaml")
    eventually(helm.diary)
    child = helm_of(first)
    helm.kill(first)
    eventually(lambda: not is_alive(child))
    assert helm.statuses() == ["deployed", "pending-upgrade"]

    second = project.start("run", "plan.yaml").await_output("waiting for the earlier Job/backup")
    (helm.shared / "backup.go").touch()
    eventually(lambda: "migrate" in helm.diary())
    helm.kill(second)
    (helm.shared / "migrate.go").touch()
    assert version(kube) == "1"

    project.run().expect(0, "deployed")
    assert helm.diary() == ["backup", "migrate", "announce"] and version(kube) == "2"
    assert helm.statuses()[-1] == "deployed" and kube.get("jobs", "backup") is None


def test_a_killed_helm_is_started_again_and_an_interrupted_install_stays_an_install(helm, kube, project):
    seed, check = (helm.recording(word, held(word)) for word in ("seed", "check"))
    helm.plan(config_map(version="1"), as_hook(seed, "pre-install"), as_hook(check, "post-install"))
    first = project.start("run", "plan.yaml")
    eventually(helm.diary)
    first.process.terminate()
    first.finish().expect(143, "interrupted")
    (helm.shared / "seed.go").touch()
    (helm.shared / "check.go").touch()
    project.run().expect(0, "deployed")

    helm.plan(config_map(version="2"), as_hook(helm.recording("migrate", held("migrate"))))
    second = project.start("run", "plan.yaml")
    eventually(lambda: "migrate" in helm.diary())
    os.kill(helm_of(second), signal.SIGKILL)
    (helm.shared / "migrate.go").touch()

    second.finish().expect(0, "deployed")
    assert helm.diary() == ["seed", "check", "migrate"] and version(kube) == "2"


@using(HELM_3)
def test_rollback_after_a_kill_goes_to_the_last_good_revision(helm, kube, project):
    helm.deploy(config_map(version="1")).expect(0)
    helm.plan(config_map(version="2"), as_hook(helm.recording("check", held("check")), "post-upgrade"))
    started = project.start("run", "plan.yaml")
    eventually(helm.diary)
    helm.kill(started)
    (helm.shared / "check.go").touch()
    assert version(kube) == "2"
    project.deployer("status", "plan.yaml").expect(4)
    project.deployer("diff", "plan.yaml").expect(0, "would-change")

    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")

    assert version(kube) == "1" and helm.statuses() == ["superseded", "failed", "deployed"]


def test_someone_elses_pending_revision_is_cleared_only_with_consent(helm, kube, project):
    helm.deploy(config_map(version="1")).expect(0)
    helm.chart(config_map(version="2"), as_hook(helm.recording("migrate", held("migrate"))))
    theirs = kube.spawn("helm", "upgrade", "shop", project.path / "chart", env={"PATH": project.env["PATH"]})
    eventually(helm.diary)

    refusal = helm.deploy(config_map(version="3")).expect(3, "refused").result
    assert (refusal["reason"], refusal["retryable"]) == ("pending-release", True)
    assert helm.statuses() == ["deployed", "pending-upgrade"]

    theirs.kill()
    started = project.start("run", "plan.yaml", "--allow", "pending-release").await_output("earlier Job/migrate")
    (helm.shared / "migrate.go").touch()
    started.finish().expect(0, "deployed")
    assert version(kube) == "3"


@using(HELM_3)
def test_lost_answers_and_resets_repeat_no_hook(helm, kube):
    helm.by_hand(config_map(version="1"))
    seen = Counter()

    def meddle(method, path):
        kind = method, path.partition("?")[0].rpartition("/")[2]
        seen[kind] += "dryRun" not in path
        spoilt = {
            ("POST", "jobs"): "lost",
            ("PATCH", "settings"): "reset",
            ("PUT", "sh.helm.release.v1.shop.v1"): "lost",
        }
        return spoilt.get(kind) if seen[kind] == 1 and "dryRun" not in path else None

    with relay(kube, meddle):
        run = helm.deploy(config_map(version="2"), as_hook(helm.recording("migrate"))).expect(0, "deployed")

    assert run.text.count("so it is tried again") == 2
    assert helm.diary() == ["migrate"] and version(kube) == "2" and helm.statuses().count("deployed") == 1
