"""SIGINT and SIGTERM. test_kills.py also sends SIGTERM at each write."""

import signal
import threading

import pytest

from integration.platforms.fixtures import NAMES
from integration.resilience.gate import Gate
from integration.resilience.operations import RUN, Story
from integration.resilience.proxy import Exchange, put_proxy_before

SIGNALS = (signal.SIGINT, signal.SIGTERM)


@pytest.mark.parametrize(("target", "number"), [(name, SIGNALS[index % 2]) for index, name in enumerate(NAMES)])
def test_an_interrupted_run_lets_go_starts_no_rollback_and_is_carried_on(open_platform, target, number):
    story = Story(platform := open_platform(target))
    story.deploy()
    gate = Gate(platform)
    version = story.write(options=gate.options)
    started = gate.await_run(platform.project.start(*RUN))
    started.process.send_signal(number)
    run = started.finish().expect(128 + number, "interrupted")
    assert (run.result["next"], run.step["verified"]) == ("deployer run plan.yaml", False)
    platform.assert_settled(version)

    gate.open()
    platform.new_machine()
    assert story.run(*RUN).expect(0, "deployed").result["release"] == run.result["release"]
    platform.assert_settled(version)
    assert platform.rollouts() == 2


@pytest.mark.parametrize("target", ["bosh", "nomad"])
def test_a_signal_does_not_wait_for_an_api_that_hangs(open_platform, target):
    story = Story(platform := open_platform(target))
    proxy, hanging = put_proxy_before(platform), threading.Event()

    def hang_once_it_is_applied(exchange):
        if not platform.rollouts():
            return exchange.relay()
        hanging.set()
        exchange.stay_silent()

    proxy.meddle = hang_once_it_is_applied
    version = story.write()
    started = platform.project.start(*RUN)
    assert hanging.wait(120), started.output()
    started.process.terminate()
    started.finish(25).expect(143, "interrupted")  # sooner than any request gives up

    proxy.meddle = Exchange.relay
    story.run(*RUN).expect(0, "deployed")
    story.ends_on(version)
    assert platform.rollouts() == 1
