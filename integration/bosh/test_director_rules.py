"""What a real director does in ways that a client easily gets wrong."""

import pytest

from deployer.targets.bosh import director_lock
from integration.bosh import shop
from integration.bosh.simulator import TEAM

pytestmark = pytest.mark.usefixtures("in_process")


def deploy_tasks(bosh):
    return [task for task in bosh.director.tasks.values() if task.description == "create deployment"]


def test_the_manifest_that_a_restart_rewrites_is_no_ones_deploy(project, bosh):
    bosh.director.config_server, bosh.director.variables = True, {"canaries": 1}
    content = shop.manifest("((version))", password="((kept))")
    content["stemcells"] = [{"alias": "default", "name": "bosh-warden-ubuntu-jammy", "version": "1.100"}]
    shop.write_plan(project, content=content)
    project.run().expect(0)
    bosh.by_hand("PUT", "/deployments/shop/jobs/web/0", state="restart")
    assert "os: ubuntu-jammy" in bosh["shop"].manifest
    project.run().expect(0, "unchanged")

    content["update"]["canaries"] = "((canaries))"
    shop.write_plan(project, content=content)
    project.run(version=2).expect(0)
    bosh.director.isolated_actions = False  # so that our own recreate is such a call too
    bosh["shop"]["web/1"].vm.responsive = False
    project.deployer("recover", "plan.yaml").expect(0, "recovered")
    assert "((canaries))" not in bosh["shop"].manifest
    project.deployer("rollback", "plan.yaml").expect(0, "rolled-back")
    assert shop.is_serving(bosh, 1)


def test_a_newer_upload_does_not_show_in_the_diff_of_an_exact_version(project, bosh):
    bosh.deploy(shop.manifest("latest"))
    bosh.director.add_release("shop", "6")
    shop.write_plan(project)
    project.run(version=5).expect(0, "unchanged")


@pytest.mark.parametrize("key", ["stemcell", "exported_from", None])
def test_a_compiled_release_is_present_only_for_its_stemcell(project, bosh, key):
    bosh.director.add_compiled_release("shop", "6", "ubuntu-bionic/1.9")
    bosh.director.downloads["https://example.com/shop.tgz"] = ("", ("shop", "6", "ubuntu-jammy/1.100"))
    content, stemcell = shop.manifest("6"), {"os": "ubuntu-jammy", "version": "1.100"}
    named = {key: stemcell if key == "stemcell" else [stemcell]} if key else {}
    content["releases"][0] |= {"url": "https://example.com/shop.tgz", **named}
    shop.write_plan(project, content=content)
    assert "+ upload the release shop/6" in project.run().expect(0, "deployed").text
    project.run().expect(0, "unchanged")
    assert len(bosh.sent("POST /releases")) == 1


def test_an_update_of_tags_alone_has_skipped_nothing(project, bosh):
    bosh.deploy(shop.manifest("1"))
    shop.write_plan(project, content=shop.manifest() | {"tags": {"team": "a"}})
    run = project.run().expect(0, "deployed")
    assert "Updating instance" in run.text and "installing" not in run.text
    project.run().expect(0, "unchanged")


def test_a_task_that_a_teams_admin_cannot_cancel_keeps_its_evidence_and_is_waited_for(project, bosh):
    project.env["BOSH_CLIENT"] = TEAM
    bosh.deploy(shop.manifest("1"))
    bosh.director.faults.pause_at = "starting jobs"
    bosh.director.faults.failing.add("shop/2")
    shop.write_plan(project, wait={**shop.NO_WAIT, "timeout": "4s"})
    running = project.start("run", "plan.yaml", "--var", "version=2").await_output("waiting for shop")
    assert "bosh cancel-task" in running.output()
    bosh.director.faults.pause_at = None
    step = running.finish().expect(1, "rolled-back").step
    assert step["reason"] == "timeout" and "starting jobs" in step["evidence"][0]["text"]
    assert shop.is_serving(bosh, 1)


def stall(bosh):
    """A deploy whose worker stops for so long that the task times out and its lock expires."""
    bosh.deploy(shop.manifest("1"))
    director = bosh.director
    director.faults.pause_at, director.faults.dead_workers = "starting jobs", True

    def expire(_):
        for task in director.busy:
            if "starting jobs" in task.last_step and director.faults.pause_at:
                task.state = "timeout"
                director.locks.clear()

    tick = director.tick
    director.tick = lambda: expire(tick())


def test_a_rollback_waits_for_the_worker_of_a_task_that_timed_out(project, bosh):
    stall(bosh)
    shop.write_plan(project)
    running = project.start("run", "plan.yaml", "--var", "version=2").await_output("may still run")
    assert [task.state for task in deploy_tasks(bosh)] == ["done", "timeout"]
    bosh.director.faults.pause_at = None
    running.finish().expect(1, "rolled-back")
    assert [task.state for task in deploy_tasks(bosh)] == ["done", "cancelled", "done"]


def test_a_worker_that_never_comes_back_is_waited_for_once(project, bosh, monkeypatch):
    stall(bosh)
    monkeypatch.setattr(director_lock, "_LOCK_SECONDS", 0.5)

    def lose_the_worker(request):
        if str(request) == "POST /deployments" and len(deploy_tasks(bosh)) == 2:
            with bosh.lock:
                deploy_tasks(bosh)[1].work, bosh.director.faults.pause_at = None, None

    bosh.before_write = lose_the_worker
    shop.write_plan(project)
    project.run(version=2).expect(1, "rolled-back")
    assert "may still run" not in project.run(version=3).expect(0, "deployed").text


def test_an_ignored_instance_is_not_left_with_an_outdated_link(project, bosh):
    link = [{"name": "web", "type": "http"}]
    bosh.director.links = {"web": {"provides": link}, "db": {"consumes": link}}
    bosh.deploy(shop.manifest("1"))
    bosh["shop"]["db/0"].ignore = True
    shop.write_plan(project, content=shop.manifest(web=4))
    assert project.run().expect(3).result["reason"] == "ignored-instances"


@pytest.mark.parametrize(
    ("fault", "client", "expected"),
    [
        ("failing", "admin", ["panic: web cannot bind its port", "request 4999"]),
        ("post_deploy", "admin", ["the cluster has no quorum"]),
        ("failing", TEAM, ["could not be fetched", "bosh -d shop logs web/"]),
    ],
)
def test_the_failing_jobs_log_is_in_the_evidence(project, bosh, fault, client, expected):
    project.env["BOSH_CLIENT"] = client
    bosh.deploy(shop.manifest("1"))
    getattr(bosh.director.faults, fault).add("shop/2")
    shop.write_plan(project)
    evidence = str(project.run(version=2).expect(1, "rolled-back").step["evidence"])
    assert all(text in evidence for text in expected)
    assert "a lookup timed out" not in evidence and "request 4000" not in evidence


def test_a_secret_outside_of_properties_stays_hidden_after_the_plan_drops_it(project, bosh):
    def plan(tag, **keys):
        project.write("shop.yml", shop.manifest() | {"tags": {"x": "((tag))"}})
        step = {"bosh": {"manifest": "shop.yml", "variables": {"tag": tag}}, "wait": shop.NO_WAIT}
        project.plan(step, **keys)

    plan("app-{{ pw }}", secrets={"pw": {"env": "PW"}})
    project.run(env={"PW": "hunter-two"}).expect(0)
    plan("plain")
    shown = project.deployer("diff", "plan.yaml").expect(0).text
    assert "tags/x: 'plain'" in shown and "hunter-two" not in shown
