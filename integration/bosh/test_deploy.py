"""Deploying, failing and going back."""

import signal

import pytest
import yaml

from integration.bosh import shop
from integration.bosh.simulator import CLIENT, TEAM
from testkit.harness import ROOT
from testkit.waiting import eventually

pytestmark = pytest.mark.usefixtures("in_process")
DEPLOY = "POST /deployments"


def deploys(bosh):
    return [request for request in bosh.writes if str(request) == DEPLOY]


def test_a_deployment_from_its_first_release_to_its_end(project, bosh):
    bosh.port_in_redirects = False
    shop.write_plan(project, checks=[{"errand": "smoke-tests"}])
    project.deployer("diff", "plan.yaml").expect(0, "would-change")
    assert not bosh.writes

    first = project.run().expect(0, "deployed")
    assert first.step["verified"] and shop.is_serving(bosh, 1)
    assert "(canary): installing packages" in first.text and "exit 0 on smoke-tests/" in first.text
    project.run().expect(0, "unchanged")
    assert len(deploys(bosh)) == 1

    project.run(version=2).expect(0, "deployed")
    project.new_machine()
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert shop.is_serving(bosh, 1)
    shop.without_plan(project, "status").expect(0, "healthy")

    bosh["shop"]["db/0"].ignore = True
    assert "bosh unignore" in project.deployer("destroy", "plan.yaml", "--yes").expect(3).text
    bosh["shop"]["db/0"].ignore = False
    project.deployer("destroy", "plan.yaml", "--yes").expect(0, "destroyed")
    assert not bosh.director.deployments and not bosh.director.find_configs()


@pytest.mark.parametrize(
    ("fault", "reason", "evidence"),
    [
        ("failing", "deploy-failed", "is not running after update. Review logs for failed jobs: web"),
        ("dying", "failing", "web is failing"),
        ("errand", "check-failed", "3 examples, 1 failure"),
    ],
)
def test_a_bad_version_gives_way_to_what_was_deployed_by_hand(project, bosh, fault, reason, evidence):
    bosh.deploy(shop.manifest("1"))
    vms = bosh["shop"].vms
    getattr(bosh.director.faults, fault).add("shop/2")
    shop.write_plan(project, checks=[{"errand": "smoke-tests"}], on_failure=["recreate", "rollback"])
    run = project.run(version=2).expect(1, "rolled-back")
    assert (run.step["reason"], run.step["verified"]) == (reason, True) and evidence in run.text
    logs = {item["title"].partition(" on ")[0]: item["text"] for item in run.step["evidence"]}
    assert ("web/web.stdout.log" in logs) == (fault != "errand")
    assert shop.is_serving(bosh, 1) and bosh["shop"].vms == vms


def test_a_rollback_does_not_follow_latest(project, bosh):
    bosh.deploy(shop.manifest("latest"))
    shop.write_plan(project)
    project.run(version="latest").expect(0, "unchanged")
    bosh.director.add_release("shop", "6")
    bosh.director.faults.failing.add("shop/6")
    project.run(version="latest").expect(1, "rolled-back")
    assert shop.is_serving(bosh, 5)


@pytest.mark.parametrize(("fault", "order"), [("failing", -1), ("failing", 1), ("errand", 1)])
def test_a_failed_first_release_is_stopped_and_the_next_one_starts(project, bosh, fault, order):
    """In the manifest's own order the database is up before the web servers fail."""
    getattr(bosh.director.faults, fault).add("shop/1")
    content = shop.manifest("((version))")
    content["instance_groups"] = content["instance_groups"][::order]
    shop.write_plan(project, content=content, checks=[{"errand": "smoke-tests"}])
    project.run().expect(1, "failed")
    assert not bosh["shop"].runs("shop") and len(bosh["shop"].vms) == 4
    project.run(version=2).expect(0, "deployed")
    assert shop.is_serving(bosh, 2)


def test_status_mentions_the_vms_of_a_deployment_that_never_succeeded(project, bosh):
    bosh.director.faults.failing.add("shop/2")
    bosh.deploy(shop.manifest("2"))
    assert "may have VMs" in shop.without_plan(project, "status").expect(4).text


def test_a_retry_is_not_green_because_the_failed_post_deploy_script_is_skipped(project, bosh):
    bosh.deploy(shop.manifest("1"))
    bosh.director.faults.post_deploy.add("shop/2")
    shop.write_plan(project, on_failure=[])
    assert project.run(version=2).expect(4).step["reason"] == "post-deploy-failed"
    assert bosh.deploy(shop.manifest("2")).state == "done"  # what a raw retry gives
    project.new_machine()
    assert project.run(version=2).expect(4).step["reason"] == "post-deploy-failed"
    assert bosh["shop"].post_deploys == [True, False]

    bosh.director.faults.post_deploy.clear()
    bosh.by_hand("PUT", "/deployments/shop/jobs/web/0", state="restart")
    project.run(version=2).expect(0)
    assert bosh["shop"].post_deploys[-1]


def test_a_leftover_ignore_flag_does_not_hide_an_instance(project, bosh):
    bosh.deploy(shop.manifest("1"))
    hidden = bosh["shop"]["web/2"]
    hidden.ignore = True
    shop.write_plan(project)
    refused = project.run(version=2).expect(3, "refused")
    assert f"bosh unignore {hidden.name}" in refused.text and not deploys(bosh)

    project.run("--allow", "ignored-instances", version=2).expect(0, "deployed")
    assert hidden.ignore and hidden.releases == {"shop": "1"}
    hidden.ignore = False  # the diff is empty now, and the instance still old
    project.run(version=2).expect(0, "deployed")
    assert shop.is_serving(bosh, 2)

    bosh.before_write = lambda request: setattr(hidden, "ignore", hidden.ignore or str(request) == DEPLOY)
    late = project.run(version=3)
    assert late.code != 0 and late.step["reason"] == "ignored-instances"

    assert bosh.deploy(shop.manifest("4")).state == "done"  # what the raw command says
    assert project.run(version=4).expect(3).result["reason"] == "ignored-instances"


def test_an_empty_diff_after_a_failed_deploy_is_not_unchanged(project, bosh):
    bosh.deploy(shop.manifest("1"))
    bosh.director.faults.failing.add("shop/2")
    bosh.deploy(shop.manifest("2"))
    vms = bosh["shop"].vms
    recovery = shop.without_plan(project, "recover").expect(4)
    assert "deploy the last good manifest" in recovery.text and bosh["shop"].vms == vms
    shop.write_plan(project)
    project.run().expect(0, "deployed")
    assert shop.is_serving(bosh, 1)


def test_a_failed_diff_and_lost_answers_change_nothing_twice(project, bosh):
    bosh.deploy(shop.manifest("1"))
    bosh.director.downloads["https://example.com/shop-6.tgz"] = ("abc", ("shop", "6"))
    bosh.director.faults.diff_error = True
    bosh.director.faults.lose_answers += [DEPLOY, "POST /releases", "POST /configs", "POST /configs"]
    content = shop.manifest("6")
    content["releases"][0] |= {"url": "https://example.com/shop-6.tgz", "sha1": "abc"}
    shop.write_plan(project, {"recreate": True, "skip_drain": True, "canaries": "50%"}, content)
    assert "could not compare" in project.run().expect(0, "deployed").text
    (sent,) = deploys(bosh)
    assert sent.query == {"recreate": "true", "skip_drain": "*", "canaries": "50%"}
    assert len(bosh.sent("POST /releases")) == 1 and shop.is_serving(bosh, 6)


def test_what_the_director_lacks_is_refused_before_any_change(project, bosh):
    shop.write_plan(project, content=shop.manifest("9", password="((db_password))"))
    run = project.run().expect(3, "refused")
    assert "release shop/9" in run.text and "db_password" in run.text
    content = shop.manifest("9", password="((db_password))")
    content["releases"][0] |= {"url": "https://example.com/shop-9.tgz", "sha1": "wrong"}
    bosh.director.downloads["https://example.com/shop-9.tgz"] = ("right", ("shop", "9"))
    bosh.director.config_server = True
    shop.write_plan(project, content=content)
    assert project.run().expect(3, "refused").result["reason"] == "upload-failed"
    assert "BOSH_DEPLOYMENT says `other`" in project.run(env={"BOSH_DEPLOYMENT": "other"}).expect(2).text
    assert not deploys(bosh)


@pytest.mark.parametrize("late", [False, True])
def test_a_stuck_task_is_cancelled_before_the_rollback(project, bosh, late):
    bosh.deploy(shop.manifest("1"))
    faults = bosh.director.faults
    faults.pause_at, faults.late_cancel = "starting jobs", late
    bosh.after_write = lambda request: str(request).startswith("DELETE /task/") and setattr(faults, "pause_at", None)
    shop.write_plan(project, wait={**shop.NO_WAIT, "timeout": "3s"})
    assert project.run(version=2).expect(1, "rolled-back").step["reason"] == "timeout"
    stuck = [task for task in bosh.director.tasks.values() if task.description == "create deployment"][1]
    assert stuck.state == ("done" if late else "cancelled") and shop.is_serving(bosh, 1)


def test_a_task_whose_worker_went_silent_is_no_success(project, bosh):
    bosh.deploy(shop.manifest("1"))
    faults = bosh.director.faults
    faults.pause_at, faults.dead_workers = "starting jobs", True
    shop.write_plan(project)
    running = project.start("run", "plan.yaml", "--var", "version=2").await_output("starting jobs")
    bosh.director.longest_silence = 0.5
    running.await_output("has timed out but may still run")
    bosh.director.longest_silence, faults.pause_at = 180, None
    assert "ended in `timeout`" in running.finish().expect(1, "rolled-back").step["cause"]
    assert shop.is_serving(bosh, 1)


@pytest.mark.parametrize("client", [CLIENT, TEAM])  # a team may not list the director's locks
def test_the_resurrector_is_waited_for(project, bosh, client):
    project.env["BOSH_CLIENT"] = client
    bosh.deploy(shop.manifest("1"))
    faults = bosh.director.faults
    faults.pause_at = "Checking VM states"
    bosh.resurrect("shop")
    shop.write_plan(project)
    busy = project.run(version=2).expect(3, "refused")
    assert busy.result["retryable"] and "scan and fix" in busy.text and not deploys(bosh)

    faults.pause_at = None
    bosh.idle()

    def take_the_lock_first(request):
        if str(request) == DEPLOY and not deploys(bosh):
            faults.pause_at = "Checking VM states"
            bosh.resurrect("shop")

    bosh.before_write = take_the_lock_first
    shop.write_plan(project, wait={"stable_for": "0s"})
    running = project.start("run", "plan.yaml", "--var", "version=2").await_output("Failed to acquire lock")
    faults.pause_at = None
    running.finish().expect(0, "deployed")
    assert shop.is_serving(bosh, 2)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_the_run_after_a_kill_waits_for_the_task_and_does_not_repeat_it(project, bosh, how):
    bosh.deploy(shop.manifest("1"))
    bosh.director.faults.pause_at = "starting jobs"
    shop.write_plan(project, {"recreate": True})
    first = project.start("run", "plan.yaml", "--var", "version=2").await_output("starting jobs")
    assert project.run(version=2).expect(3).result["reason"] == "locked"
    first.process.send_signal(how)
    assert first.finish().code in (-9, 143)

    project.new_machine()
    second = project.start("run", "plan.yaml", "--var", "version=2").await_output("waiting for shop")
    bosh.director.faults.pause_at = None
    second.finish().expect(0, "deployed")
    assert len(deploys(bosh)) == 1 and shop.is_serving(bosh, 2)


def test_a_newer_deploy_by_someone_else_is_not_rolled_over(project, bosh):
    bosh.deploy(shop.manifest("1"))
    shop.write_plan(project, wait={"stable_for": "5m"})
    running = project.start("run", "plan.yaml", "--var", "version=2").await_output("watching that it lasts")
    bosh.deploy(shop.manifest("3"))
    assert running.finish().expect(4).step["reason"] == "superseded"
    assert shop.is_serving(bosh, 3)


def test_a_group_without_processes_is_told_from_a_blank_vm(project, bosh):
    bosh.director.jobs_without_processes.add("db")
    shop.write_plan(project)
    project.run().expect(0, "deployed")
    bosh["shop"]["web/0"].vm.processes.clear()
    status = shop.without_plan(project, "status").expect(4)
    assert status.step["reason"] == "no-jobs" and "web/0" in status.step["cause"] and "db/0" not in status.step["cause"]


def test_tokens_that_expire_during_the_task(project, bosh):
    bosh.auth, bosh.director.faults.pause_at = "uaa", "starting jobs"
    shop.write_plan(project)
    running = project.start("run", "plan.yaml").await_output("starting jobs")
    (first,) = bosh.tokens
    bosh.tokens.clear()
    eventually(lambda: bosh.tokens)
    bosh.director.faults.pause_at = None
    assert first not in running.finish().expect(0, "deployed").text


def test_the_example_plan(project, bosh):
    manifest = yaml.safe_load((ROOT / "templates/bosh/zookeeper.yml").read_text())
    release, stemcell = manifest["releases"][0], manifest["stemcells"][0]
    downloads = bosh.director.downloads
    downloads[release["url"].replace("((version))", "0.0.10")] = ("", ("zookeeper", "0.0.10"))
    downloads[stemcell["url"]] = ("", (stemcell["os"], stemcell["version"]))
    running = project.start("run", ROOT / "plans/bosh-zookeeper.yaml", "--var", "stable_for=0s")
    running.finish().expect(0, "deployed")
    assert bosh["zookeeper"].runs("zookeeper") == {"0.0.10"} and len(bosh["zookeeper"].vms) == 5
