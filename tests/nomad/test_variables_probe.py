"""Finding out whether a server has Variables, for all of a plan's steps."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

from deployer.errors import Unreachable
from deployer.targets.nomad.records.store import VariableStore


def probe(url, read, steps):
    api = SimpleNamespace(url=url, retry=SimpleNamespace(read=read))
    with ThreadPoolExecutor(steps) as pool:
        return [pool.submit(lambda: VariableStore(api, "path").supported) for _ in range(steps)]


def test_one_answer_serves_every_step():
    calls = []
    assert all(step.result() for step in probe("a server that answers", calls.append, 4))
    assert len(calls) == 1


def test_steps_do_not_take_turns_to_wait_for_a_server_that_is_down():
    calls, together = count(), threading.Barrier(3)

    def read(call):
        if next(calls):
            together.wait(30)
        raise Unreachable("no answer")

    assert [type(step.exception()) for step in probe("a server that is down", read, 4)] == [Unreachable] * 4
