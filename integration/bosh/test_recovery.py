"""Ignore, recreate, unignore."""

import os
import pty
import select
import signal
import subprocess
import sys

import pytest

from integration.bosh import shop
from testkit.harness import clean_environment
from testkit.waiting import eventually

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def deployment(bosh):
    bosh.deploy(shop.manifest("1"))
    bosh["shop"]["db/0"].ignore = True
    return bosh["shop"]


def replaced(deployment, vms):
    return {name for name, vm in deployment.vms.items() if vm != vms.get(name)}


def recover(project, *args):
    """With a plan, only because that can shorten the wait for stability."""
    shop.write_plan(project)
    return project.deployer("recover", "plan.yaml", *args)


def test_sick_instances_are_recreated_one_at_a_time(project, bosh, deployment):
    vms = deployment.vms
    deployment["web/0"].vm.responsive = False
    deployment["web/2"].vm = None
    unfenced = []
    bosh.after_write = lambda sent: sent.path.endswith("/recreate") and unfenced.append({*vms} - deployment.ignored)
    bosh.director.faults.lose_answers += ["POST /deployments/shop/instance_groups", "PUT /deployments"]
    assert recover(project, "--limit", "1").expect(3).result["reason"] == "too-many"
    recover(project).expect(0, "recovered")
    assert unfenced == [{"web/0"}, {"web/2"}] and replaced(deployment, vms) == {"web/0", "web/2"}
    assert shop.is_serving(bosh, 1) and deployment.ignored == {"db/0"}


def test_an_unresponsive_agent_that_fails_the_deploy_is_cured(project, bosh, deployment):
    vms = deployment.vms
    deployment["web/1"].vm.responsive = False
    shop.write_plan(project)
    assert "Timed out sending 'get_state'" in project.run(version=2).expect(1, "rolled-back").step["cause"]
    shop.write_plan(project, on_failure=["recreate", "rollback"])
    project.run(version=2).expect(0, "deployed")
    assert shop.is_serving(bosh, 2) and replaced(deployment, vms) == {"web/1"} and deployment.ignored == {"db/0"}


@pytest.mark.parametrize("why", ["detached with a blank VM", "an old director"])
def test_the_converging_recreate_is_used_where_the_other_cannot_work(project, bosh, deployment, why):
    shop.hollow_out(bosh)
    if why == "an old director":
        bosh.director.isolated_actions = False
    else:
        deployment["web/1"].state = "detached"
    vms = deployment.vms
    recover(project, "--allow", "start-stopped").expect(0, "recovered")
    assert shop.is_serving(bosh, 1) and replaced(deployment, vms) == {"web/1"} and deployment.ignored == {"db/0"}


def test_a_recreate_that_fails_midway_leaves_no_flag(project, bosh, deployment):
    deployment["web/1"].crash()
    bosh.director.faults.recreate_at = "Creating VM"
    assert "CPI error" in recover(project).expect(4).text
    assert deployment.ignored == {"db/0"} and deployment["web/1"].state == "detached"
    bosh.director.faults.recreate_at = None
    recover(project, "--allow", "start-stopped").expect(0, "recovered")
    assert shop.is_serving(bosh, 1)


def test_what_recover_will_not_do(project, bosh, deployment):
    deployment["web/0"].crash()
    deployment["web/1"].crash()
    assert recover(project, "--instance", "web/2").expect(3).result["reason"] == "last-healthy"
    deployment["web/2"].crash()
    assert recover(project).expect(4).step["reason"] == "bad-version"
    deployment["db/0"].crash()
    assert "bosh unignore" in recover(project, "--instance", deployment["db/0"].name).expect(3).text
    assert not bosh.writes


def test_a_signal_lifts_the_flags(project, bosh, deployment):
    deployment["web/1"].crash()
    bosh.director.faults.pause_at = "Creating VM"
    running = project.start("recover", "--target", "bosh", "--name", "shop").await_output("Creating VM")
    assert recover(project).expect(3).result["reason"] == "locked" and len(deployment.ignored) == 4
    running.process.send_signal(signal.SIGTERM)
    running.finish().expect(143, "interrupted")
    assert deployment.ignored == {"db/0"}

    bosh.director.faults.pause_at = None
    bosh.idle()
    recover(project).expect(0)
    assert len(bosh.sent("POST /deployments/shop/instance_groups")) == 1


@pytest.mark.parametrize("when", ["before_write", "after_write"])
def test_a_kill_at_each_write_of_a_recovery(project, bosh, when):
    content = shop.manifest("1", web=2)
    del content["instance_groups"][-1]
    bosh.deploy(content)
    deployment = bosh["shop"]
    deployment["db/0"].ignore = True
    arguments = ("recover", "plan.yaml", "--allow", "start-stopped")
    shop.write_plan(project, content=content)
    killed_at = []
    while True:
        shop.hollow_out(bosh)
        vms, count = deployment.vms, iter(range(100))
        bosh.writes.clear()

        def kill(request, count=count):
            if next(count) != len(killed_at):
                return False
            setattr(bosh, when, lambda request: False)
            killed_at.append(str(request))
            project.started[-1].process.kill()
            return True

        setattr(bosh, when, kill)
        if project.start(*arguments).finish().code == 0:
            break
        project.new_machine()
        project.deployer(*arguments).expect(0)
        assert shop.is_serving(bosh, 1) and replaced(deployment, vms) == {"web/1"}, killed_at
        assert deployment.ignored == {"db/0"} and len(bosh.sent("POST /deployments")) == 1, killed_at
    assert killed_at == [str(request) for request in bosh.writes] and len(killed_at) >= 7


def test_the_plan_s_next_run_lifts_the_flags_of_a_killed_one(project, bosh, deployment):
    shop.hollow_out(bosh)
    vms = deployment.vms
    bosh.after_write = lambda sent: sent.path.endswith("/recreate") and project.started[-1].process.kill()
    shop.write_plan(project, on_failure=["recreate"], allow=["start-stopped"])
    assert project.start("run", "plan.yaml", "--var", "version=2").finish().code == -9 and len(deployment.ignored) == 4
    project.new_machine()
    assert "an interrupted run left the ignore flag" in shop.without_plan(project, "status").expect(4).text
    project.run(version=2).expect(0, "deployed")
    assert shop.is_serving(bosh, 2) and replaced(deployment, vms) == {"web/1"} and deployment.ignored == {"db/0"}


def on_a_terminal(project, answer, meanwhile=lambda: None):
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "deployer", "recover", "--target", "bosh", "--name", "shop"]
    env = {**clean_environment(project.home), **project.env, "TERM": "xterm", "COLUMNS": "200"}
    process = subprocess.Popen(argv, env=env, stdin=theirs, stdout=theirs, stderr=theirs)
    screen = bytearray()

    def shown():
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return screen.decode(errors="replace")

    try:
        eventually(lambda: "[y/N]" in shown() or process.poll() is not None)
        question = shown()
        meanwhile()
        os.write(ours, answer)
        eventually(lambda: shown() and process.poll() is not None)
        return process.returncode, question
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


def test_a_person_at_a_terminal_is_shown_the_trouble_and_asked(project, bosh, deployment):
    shop.hollow_out(bosh)
    code, question = on_a_terminal(project, b"n\n")
    assert code == 3 and not bosh.writes
    for part in ("its VM has no jobs", "set the ignore flag on web/", "stopped on purpose", "[y/N]"):
        assert part in question
    code, _ = on_a_terminal(project, b"y\n", meanwhile=lambda: setattr(deployment["web/2"], "ignore", True))
    assert code == 0 and shop.is_serving(bosh, 1) and deployment.ignored == {"db/0", "web/2"}
