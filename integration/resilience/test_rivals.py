"""One writer at a time."""

import socket
import threading
from collections import Counter
from contextlib import suppress
from functools import partial

import pytest

from integration.platforms.fixtures import NAMES
from integration.resilience.gate import Gate
from integration.resilience.operations import RUN, Story
from integration.resilience.proxy import put_proxy_before
from testkit.waiting import eventually

RUNS = 8


def start_together(platform, *arguments):
    """Where there is an API, each run's first write is held until all have seen that nobody holds the lock."""
    if platform.address:
        barrier = threading.Barrier(RUNS, action=lambda: setattr(proxy, "meddle", relay))
        proxy = put_proxy_before(platform)
        relay = proxy.meddle

        def meddle(exchange):
            if exchange.is_write:
                with suppress(threading.BrokenBarrierError):
                    barrier.wait(20)
            relay(exchange)

        proxy.meddle = meddle
    runs = []
    for _ in range(RUNS):
        platform.new_machine()
        runs.append(platform.project.start(*RUN, *arguments))
    return runs


@pytest.mark.parametrize("target", NAMES)
def test_of_eight_runs_at_once_one_deploys_and_the_others_are_refused_or_queue(open_platform, target):
    story = Story(platform := open_platform(target))
    gate = Gate(platform)
    version = story.write(options=gate.options)
    runs = start_together(platform)
    eventually(lambda: sum(run.process.poll() is None for run in runs) <= 1, 180)
    gate.open()
    winner, *losers = sorted((run.finish() for run in runs), key=lambda run: run.code)
    winner.expect(0, "deployed")
    for loser in losers:
        result = loser.expect(3, "refused").result
        assert (result["reason"], result["retryable"]) == ("locked", True) and "--lock-wait" in result["next"]
    story.ends_on(version)
    assert platform.rollouts() == 1

    version = story.write(migration=platform.has_jobs)
    runs = start_together(platform, "--lock-wait", "5m")
    assert Counter(run.finish().expect(0).result["outcome"] for run in runs) == {"deployed": 1, "unchanged": RUNS - 1}
    story.ends_on(version)
    assert (platform.rollouts(), platform.migrations()) == (2, [version] * platform.has_jobs)


@pytest.mark.parametrize("target", NAMES)
def test_a_run_that_lost_its_lock_does_not_roll_back_its_successors_version(open_platform, target):
    story = Story(platform := open_platform(target))
    story.deploy()
    gate = Gate(platform)
    story.write(options=gate.options)
    loser = gate.await_run(platform.project.start(*RUN))
    story.run("unlock", "plan.yaml", "--yes").expect(0)
    story.deploy()
    before = platform.rollouts(), story.run("history", "plan.yaml").step["details"]

    gate.open(passing=False)
    assert "lock" in loser.finish().expect(4, "needs-attention").text
    story.ends_on(story.good)
    assert (platform.rollouts(), story.run("history", "plan.yaml").step["details"]) == before


def test_a_run_whose_lock_was_removed_stops_writing_at_its_next_renewal(open_platform):
    story = Story(platform := open_platform("nomad"))
    proxy, gate = put_proxy_before(platform), Gate(platform)
    story.write(options=gate.options)
    loser = gate.await_run(platform.project.start(*RUN))
    story.run("unlock", "plan.yaml", "--yes").expect(0)
    eventually(lambda: proxy.writes[-1][1] == 409)
    writes = len(proxy.writes)

    gate.open()
    assert loser.finish().expect(4, "needs-attention").result["reason"] == "lock-lost"
    assert all(write.endswith("/lock") and status == 409 for write, status in proxy.writes[writes:]), proxy.writes


def _on_host(name):
    socket.gethostname = lambda: name


def test_the_lock_of_a_run_that_died_on_another_machine_expires_within_a_minute(open_platform):
    """All at once, so that there is only one such wait. The lock of BOSH lasts longer by design."""
    stories = [Story(open_platform(target)) for target in ("cloudify", "nomad", "kubernetes")]
    reruns = []
    for story in stories:
        project, gate = story.platform.project, Gate(story.platform)
        story.write(options=gate.options)
        doomed = gate.await_run(project.start(*RUN, prepare=partial(_on_host, "runner-7")))
        doomed.process.kill()
        doomed.finish()
        gate.open()
        project.new_machine()
        reruns.append(project.start(*RUN, "--lock-wait", "60s"))
    for story, rerun in zip(stories, reruns, strict=True):
        text = rerun.finish().expect(0, "deployed").text
        assert "waiting for the lock held by" in text and "@runner-7" in text and "took over the expired lock" in text
        story.ends_on(story.newest)
        assert story.platform.rollouts() == 1
