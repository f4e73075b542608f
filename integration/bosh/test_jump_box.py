"""`BOSH_ALL_PROXY=ssh+socks5://`, through a real sshd."""

import socket

import pytest

from deployer.retry import Retry
from integration.bosh import shop
from integration.bosh.jump_box import JumpBox
from testkit.waiting import eventually

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def jump_box(project, bosh, tmp_path):
    with JumpBox(tmp_path / "jump-box", bosh.port) as box:
        project.env |= box.env()
        shop.write_plan(project)
        yield box


def test_a_deploy_outlasts_a_dropped_tunnel_and_leaves_none_open(project, bosh, jump_box):
    bosh.auth, bosh.director.faults.pause_at = "uaa", "starting jobs"
    running = project.start("run", "plan.yaml").await_output("starting jobs")
    jump_box.drop_connections()
    bosh.director.faults.pause_at = None
    running.finish().expect(0, "deployed")
    assert shop.is_serving(bosh, 1)
    assert jump_box.log.count("Accepted publickey") == 2 and f"target 127.0.0.1 port {bosh.port}" in jump_box.log
    eventually(lambda: not jump_box.connections)


def test_a_killed_run_takes_its_tunnel_with_it(project, bosh, jump_box):
    bosh.director.faults.pause_at = "starting jobs"
    running = project.start("run", "plan.yaml").await_output("starting jobs")
    assert jump_box.connections
    running.process.kill()
    eventually(lambda: not jump_box.connections)


def test_each_way_of_being_turned_away_is_named(project, bosh, jump_box):
    def refusal(key="right"):
        result = project.run(env=jump_box.env(key)).expect(3).result
        return f"{result['reason']}: {result['cause']}"

    assert "jump-box-key: the jump box" in refusal("wrong")
    assert "jump-box-key: cannot read" in refusal("absent")
    (jump_box.folder / "right").chmod(0o644)
    assert "chmod 600" in refusal()
    (jump_box.folder / "right").chmod(0o600)
    jump_box.trust(None)
    assert f"is unknown. Check what `ssh-keyscan -p {jump_box.port} 127.0.0.1` prints" in refusal()
    jump_box.trust("wrong")
    assert "is not the one in known_hosts" in refusal()
    assert not bosh.writes


def test_a_jump_box_that_does_not_forward_or_answer_is_named(project, bosh, jump_box, monkeypatch):
    read = Retry.read
    monkeypatch.setattr(
        Retry, "read", lambda retry, *args, **more: setattr(retry, "patience", 0) or read(retry, *args, **more)
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        forbidden = project.run(env={"BOSH_ENVIRONMENT": f"127.0.0.1:{port}"}).expect(3).result
        assert "through the jump box" in forbidden["cause"] and "administratively prohibited" in forbidden["cause"]

        jump_box.stop()
        assert "Connection refused" in project.run().expect(3).result["cause"]

        monkeypatch.setattr("deployer.targets.bosh.tunnel._LOGIN_SECONDS", 0.2)
        jump_box.port = port
        assert "did not finish the login" in project.run(env=jump_box.env()).expect(3).result["cause"]
