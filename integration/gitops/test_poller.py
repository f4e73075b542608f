"""One poller over several polls."""

from pathlib import Path

import pytest

from deployer.clock import Clock
from deployer.contracts.store import LocalStore
from deployer.engine.request import Request
from deployer.gitops.poller import Poller, Watch
from deployer.report.events import Reporter
from deployer.state.lock import Lock
from integration.pipelines.servers import Remote
from tests.cli.in_process import shell


class JumpingClock(Clock):
    ahead = 0.0

    def monotonic(self):
        return super().monotonic() + self.ahead


@pytest.fixture
def watching(deployer, tmp_path):
    remote, clock, events = Remote(tmp_path / "remote"), JumpingClock(), []
    remote.commit({"plan.yaml": {"name": "shop", "steps": [shell(f"test ! -e {tmp_path}/broken")]}})
    watch = Watch(str(remote.path), "main", ["plan.yaml"], Request(Path()), interval=3600)
    poller = Poller(watch, clock, lambda: Reporter([events.append]))

    def poll(after=0):
        clock.ahead += after
        events.clear()
        poller.once()
        return [event["reason"] or event["outcome"] for event in events if event["event"] == "result"]

    return poll, remote, poller


def test_a_ref_that_has_not_moved_costs_one_question(watching, tmp_path, monkeypatch):
    poll, _, _ = watching
    assert poll() == ["deployed"]
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))
    assert poll(after=1e6) == []
    called = [line.partition("built-in: git ")[2].split()[:1] for line in (tmp_path / "trace").read_text().splitlines()]
    assert list(filter(None, called)) == [["ls-remote"], ["upload-pack"]]


def test_a_held_lock_is_tried_again_with_backoff(watching, monkeypatch):
    monkeypatch.setattr("deployer.gitops.poller._FIRST_BACKOFF", 70)
    poll, _, _ = watching
    other = Lock(Clock())
    other.bind(LocalStore("command 'shop' 'web'"), "")
    other.acquire("run", 0, print)
    assert [poll(), poll(), poll(after=70), poll(after=70), poll(after=70)] == [
        ["locked"],
        [],
        ["locked"],
        [],
        ["locked"],
    ]
    other.release()
    assert poll(after=300) == ["deployed"]


def test_an_outage_of_the_remote_is_reported_once_and_deploys_nothing_again(watching, tmp_path):
    poll, remote, poller = watching
    poll()
    remote.path.rename(tmp_path / "away")
    assert [poll(), poll(), poll()] == [["unreachable"], [], []]
    assert poller.monitor.health()[0] == 503
    (tmp_path / "away").rename(remote.path)
    assert poll() == []
    assert poller.monitor.health()[0] == 200


def test_it_learns_that_someone_has_cured_a_held_failure(watching, deployer, tmp_path):
    poll, _, poller = watching
    (tmp_path / "broken").touch()
    assert poll() != ["deployed"]
    assert [poll(after=3600), poll(after=36000)] == [[], ["held"]]
    (tmp_path / "broken").unlink()
    deployer("watch", "plan.yaml", "--repo", "remote", "--once", "--retry").expect(0)
    assert poll(after=36000) == ["unchanged"]
    assert 'deployer_watch_exit_code{plan="plan.yaml"} 0' in poller.monitor.metrics()
