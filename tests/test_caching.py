"""Cached properties, as threads use them."""

import threading

import pytest

from deployer import parallel
from deployer.caching import cached_property


class Holder:
    def __init__(self, compute):
        self._compute = compute

    @cached_property
    def value(self):
        return self._compute()


def test_one_instance_does_not_wait_for_another():
    both_inside = threading.Barrier(2, timeout=60)
    holders = [Holder(both_inside.wait) for _ in range(2)]
    assert sorted(parallel.each(lambda holder: holder.value, holders)) == [0, 1]


def test_threads_that_ask_together_share_one_computation():
    calls, asking = [], threading.Semaphore(0)

    def compute():
        calls.append(object())
        for _ in range(4):
            assert asking.acquire(timeout=60)
        return calls[-1]

    def ask(_):
        asking.release()
        return holder.value

    holder = Holder(compute)
    assert parallel.each(ask, range(4)) == calls * 4


def test_a_failure_is_not_remembered():
    answers = []
    holder = Holder(answers.pop)
    with pytest.raises(IndexError):
        _ = holder.value
    answers.append(1)
    assert (holder.value, holder.value) == (1, 1)
