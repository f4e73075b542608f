"""The server is killed while a run waits for its version, and started again. Losing sight is no verdict."""

import threading
from contextlib import contextmanager
from functools import partial

import pytest

from integration.nomad.binary import NEWEST, nomad_version
from integration.platforms.fixtures import adaptor
from integration.resilience import ledger
from integration.resilience.operations import RUN, Story
from integration.resilience.proxy import put_proxy_before
from integration.resilience.restartable import DurableAgent, OwnCluster
from testkit.waiting import eventually

_REFUSED_REQUESTS = 6  # more than a run tries before it gives a call up for the first time


def restart_mid_wait(story, proxy, server_down, broken):
    """The run's requests are held from the moment that the platform has its version until the server is dead."""
    platform, applied, dead, refused = story.platform, threading.Event(), threading.Event(), []
    rollouts, looking = platform.rollouts(), threading.Lock()

    def meddle(exchange):
        with looking:  # or a second look could meet the dead server
            if not applied.is_set() and platform.rollouts() > rollouts:
                applied.set()
        if applied.is_set():
            dead.wait()
            refused.append(exchange)
        exchange.relay()

    proxy.meddle = meddle
    version = story.write(broken=broken)
    started = platform.project.start(*RUN)
    assert applied.wait(120), started.output()
    with server_down():
        dead.set()
        eventually(lambda: len(refused) >= _REFUSED_REQUESTS or started.process.poll() is not None, 120)
    started.finish().expect(*((1, "rolled-back") if broken else (0, "deployed")))
    story.ends_on(story.good if broken else version)
    assert platform.rollouts() == rollouts + 1 + broken
    return {"outcome": "rolled-back" if broken else "deployed"}


@contextmanager
def own_server(target, folder):
    """The server, and what the adaptor gets when it asks for the shared one."""
    if target == "nomad":
        with DurableAgent(nomad_version(NEWEST), folder) as agent:
            yield agent, lambda: agent
    else:
        with OwnCluster(folder / "cluster") as cluster:
            yield cluster, cluster


@pytest.mark.parametrize("target", ["nomad", "kubernetes"] if ledger.is_full else ["nomad"])
def test_a_good_and_a_bad_version_get_their_verdicts_across_a_restart(open_platform, tmp_path_factory, target):
    known = ledger.results() if ledger.is_full else {}
    keys = {broken: ("restart", target, "broken" if broken else "good", 1) for broken in (False, True)}
    if all(known.get(key, {}).get("passed") for key in keys.values()):
        return
    with own_server(target, tmp_path_factory.mktemp("server")) as (server, shared):
        platform = open_platform(lambda project, _: adaptor(target)(project, lambda name: shared))
        with platform.cleanup:
            story, proxy = Story(platform), put_proxy_before(platform)
            story.deploy()
            for broken, key in keys.items():
                point = partial(restart_mid_wait, story, proxy, server.down, broken)
                result = ledger.attempt(key, point) if ledger.is_full else {"passed": True, **point()}
                assert result["passed"], result["error"]
