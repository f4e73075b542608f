"""One poller over several polls."""

import json
import shutil
import sys

import pytest

from deployer.clock import Clock
from deployer.contracts.store import LocalStore
from deployer.state.lock import Lock
from integration.gitops.polling import INTERVAL, Polls
from integration.pipelines.servers import Remote
from testkit.cli import shell


@pytest.fixture
def remote(deployer, tmp_path):
    remote = Remote(tmp_path / "remote")
    remote.commit({"plan.yaml": {"name": "shop", "steps": [shell(f"test ! -e {tmp_path}/broken")]}})
    return remote


@pytest.fixture
def poll(remote):
    return Polls(remote.path)


def with_secrets(remote, log, plan=None, **secrets):
    env = {name.upper(): f"{{{{ {name} }}}}" for name in secrets}
    script = f"echo $PW >> {log}; test $PW != bad-password"
    step = {"command": {"run": ["sh", "-c", script], "env": env, "rollback": ["true"]}}
    remote.commit({"plan.yaml": {"name": "shop", "secrets": secrets, "steps": [step], **(plan or {})}})


def test_a_ref_that_has_not_moved_is_not_fetched_and_nothing_is_said(poll, tmp_path, monkeypatch):
    assert poll() == ["deployed"]
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))
    poll(after=1e6)
    assert poll.events == []
    trace = (tmp_path / "trace").read_text()
    assert trace.count("built-in: git ls-remote") == 1 and "git fetch" not in trace


def test_a_held_lock_is_said_once_and_tried_again_with_backoff(poll, monkeypatch):
    monkeypatch.setattr("deployer.gitops.watched_plan._FIRST_BACKOFF", 100)
    other = Lock(Clock())
    other.bind(LocalStore("command 'shop' 'web'"), "")
    other.acquire("run", 0, print)
    assert [poll(), poll(after=100)] == [["locked"], []]
    other.release()
    assert [poll(after=100), poll(after=100)] == [[], ["deployed"]]


def test_an_outage_of_the_remote_is_reported_once_and_deploys_nothing_again(poll, remote, tmp_path):
    poll()
    remote.path.rename(tmp_path / "away")
    assert [poll(), poll(), poll()] == [["unreachable"], [], []]
    assert poll.poller.monitor.health()[0] == 503
    (tmp_path / "away").rename(remote.path)
    assert poll() == []
    assert poll.poller.monitor.health()[0] == 200


def test_it_learns_that_someone_has_cured_a_held_failure(poll, deployer, tmp_path):
    (tmp_path / "broken").touch()
    assert poll() != ["deployed"]
    assert [poll(), poll(), poll(after=1e6), poll.metric("held")] == [["held"], [], [], "1"]
    (tmp_path / "broken").unlink()
    deployer("watch", "plan.yaml", "--repo", "remote", "--once", "--retry").expect(0)
    assert [poll(), poll.metric("exit_code"), poll.metric("held")] == [["unchanged"], "0", "0"]


def test_a_deleted_checkout_is_made_again(poll, tmp_path):
    poll()
    shutil.rmtree(tmp_path / "state/watch")
    assert [poll(), poll.code] == [[], 0]


def test_a_rotated_secret_is_deployed_with_no_commit_and_a_bad_one_only_once(poll, remote, tmp_path):
    log, secret = tmp_path / "log", tmp_path / "secret"
    with_secrets(remote, log, pw={"command": ["cat", str(secret)]})
    for value, code in (("first-password", 0), ("bad-password", 1), ("third-password", 0)):
        secret.write_text(value)
        poll()
        assert value not in json.dumps(poll.events)
        for _ in range(2):
            assert poll.code == code
            poll(after=1e6)
    assert log.read_text().split() == ["first-password", "bad-password", "third-password"]


def test_a_token_that_is_minted_for_each_reading_is_no_rotation(poll, remote, deployer, tmp_path):
    log, secret = tmp_path / "log", tmp_path / "secret"
    secret.write_text("first-password")
    with_secrets(remote, log, pw={"file": str(secret)}, token={"command": ["date", "+token-%s"]})
    assert [poll(), poll(after=1e6), poll(after=1e6)] == [["deployed"], [], []]
    deployer("watch", "plan.yaml", "--repo", "remote", "--once", "-o", "json").expect(0, "unchanged")
    secret.write_text("second-password")
    assert poll() == ["deployed"]
    assert log.read_text().split() == ["first-password", "second-password"]


def test_a_secret_that_cannot_be_read_is_said_once_and_deployed_when_it_can(poll, remote, tmp_path, receiver):
    secret = tmp_path / "secret"
    with_secrets(remote, tmp_path / "log", {"notify": receiver.url}, pw={"file": str(secret)})
    assert [poll(), poll(), poll(), poll.code, len(receiver.bodies)] == [["invalid"], [], [], 2, 1]
    secret.write_text("first-password")
    assert poll() == ["deployed"]


def test_a_refusal_is_tried_again_now_and_then(poll, remote, deployer, tmp_path):
    poll()
    (file,) = tmp_path.glob("state/*/record")
    record = json.loads(file.read_text())
    file.write_text(json.dumps(record | {"plan": "another"}))
    remote.commit({"plan.yaml": {"name": "shop", "steps": [shell("true")]}})
    assert [poll(), poll(), poll.code] == [["other-owner"], [], 3]
    file.write_text(json.dumps(record))
    assert poll(after=10 * INTERVAL) == ["deployed"]


def test_a_revert_to_what_is_live_is_run_once(poll, remote, deployer, tmp_path):
    def release(version):
        step = shell(f"echo {version}", rollback="true", when="changed")
        remote.commit({"plan.yaml": {"name": "shop", "steps": [step]}})
        return poll()

    assert [release(1), release(2)] == [["deployed"], ["deployed"]]
    deployer("rollback", "remote/plan.yaml").expect(0)
    assert [poll(), poll()] == [["unchanged"], []]
    release(1)
    again = deployer("watch", "plan.yaml", "--repo", "remote", "--once", "-o", "json").expect(0)
    assert again.step["reason"] == "nothing-new"
    assert release(2) == ["deployed"]


def test_a_removed_record_is_drift(poll, tmp_path):
    poll()
    (file,) = tmp_path.glob("state/*/record")
    file.unlink()
    assert [poll(after=1e6), poll(after=1e6), poll.metric("drift")] == [["drift"], [], "1"]
    assert not file.exists()


def test_a_poller_that_is_behind_does_not_undo_the_commit_of_another(remote, deployer, tmp_path):
    """The first plan's command stands for the time that passes within a poll."""
    log, hook = tmp_path / "log", tmp_path / "meanwhile.sh"
    hook.touch()

    def plan(version):
        return {"p/b.yaml": {"name": "b", "steps": [shell(f"echo {version} >> {log}")]}}

    secrets = {"pw": {"command": ["sh", "-c", f"sh {hook} >&2; : > {hook}; echo password"]}}
    remote.commit({"p/a.yaml": {"name": "a", "secrets": secrets, "steps": [shell("true")]}, **plan(1)})
    poll = Polls(remote.path, "p/*.yaml")
    poll()
    remote.git("switch", "-qc", "next")
    remote.commit(plan(2))
    rival = f"{sys.executable} -m deployer watch p/b.yaml --repo {remote.path} --once"
    hook.write_text(f"git -C {remote.path} branch -f main next; {rival}")
    assert [poll(after=1e6), poll()] == [["ref-moved"], ["unchanged", "unchanged"]]
    assert log.read_text().split() == ["1", "2"]


def test_a_deleted_plan_is_named_once_and_keeps_a_metric_until_it_is_back_or_destroyed(remote, deployer, tmp_path):
    files = {f"p/{name}.yaml": {"name": name, "steps": [shell("true")]} for name in "abc"}
    first = remote.commit(files)
    poll = Polls(remote.path, "p/*.yaml")
    poll()
    remote.git("rm", "-q", "p/b.yaml")
    remote.git("mv", "p/c.yaml", "p/renamed.yaml")
    remote.commit({})
    assert poll() == ["unchanged", "unchanged", "plan-removed"]
    assert "p/b.yaml has left" in poll.results[-1]["cause"] and first[:12] in poll.results[-1]["next"]
    assert [poll(), poll.metric("removed", "p/b.yaml"), poll.metric("removed", "p/c.yaml")] == [[], "1", None]
    for _ in range(2):
        once = deployer("watch", "p/*.yaml", "--repo", "remote", "--ref", "main", "--once").expect(0)
        assert "p/b.yaml has left" in once.stdout and "p/c.yaml" not in once.text
        shutil.rmtree(tmp_path / "state/watch")
    remote.commit({"p/b.yaml": files["p/b.yaml"]})
    assert "plan-removed" not in poll() and poll.metric("removed", "p/b.yaml") is None

    remote.git("rm", "-rq", "p")
    remote.commit({})
    assert poll() == ["plan-removed"] * 3 + ["invalid"]
    remote.git("checkout", "-q", first)
    deployer("destroy", "remote/p/b.yaml", "--yes").expect(0)
    assert [poll(), poll.metric("removed", "p/b.yaml"), poll.metric("removed", "p/a.yaml")] == [[], None, "1"]
    assert "no longer deployed" in poll.events[0]["message"]
