import subprocess
import sys
import threading

import pytest

from deployer import parallel


def test_results_keep_the_order_of_the_items():
    last_has_ended = threading.Event()

    def work(number):
        last_has_ended.set() if number == 3 else last_has_ended.wait()
        return number * 2

    assert parallel.each(work, [1, 2, 3]) == [2, 4, 6]


def test_the_limit_is_used_and_never_passed():
    together, seen = threading.Barrier(3), []

    def may_start(item, running, unfinished):
        seen.append(len(running))
        return True

    parallel.each(lambda _: together.wait(60), range(9), 3, may_start)
    assert max(seen) == 2


def test_an_item_waits_for_what_it_needs():
    needs, order = {"app": {"db", "cache"}, "db": {"net"}, "cache": {"net"}, "net": set()}, []
    parallel.each(order.append, needs, may_start=lambda name, _, unfinished: needs[name].isdisjoint(unfinished))
    assert (order[0], set(order[1:3]), order[3]) == ("net", {"db", "cache"}, "app")


def test_an_item_that_may_never_start_is_left_out():
    assert parallel.each(str, range(4), may_start=lambda item, *_: item != 2) == ["0", "1", "3"]


def test_after_an_error_running_work_ends_and_nothing_starts():
    both, ended = threading.Barrier(2), []

    def work(name):
        both.wait(60)
        if name == "bad":
            raise KeyError(name)
        ended.append(name)

    with pytest.raises(KeyError):
        parallel.each(work, ["bad", "good", "later"], may_start=lambda name, _, left: name != "later" or len(left) == 1)
    assert ended == ["good"]


def test_an_error_in_the_rule_is_raised():
    with pytest.raises(ZeroDivisionError):
        parallel.each(str, [1, 0], may_start=lambda item, *_: 1 / item)


def test_a_task_returns_or_raises():
    assert parallel.Task(lambda: 7).result() == 7
    with pytest.raises(SystemExit):
        parallel.Task(sys.exit).result()


def test_work_that_hangs_does_not_keep_python_from_ending():
    program = "import time; from deployer.parallel import *; Task(lambda: each(time.sleep, [900, 900])).done.wait(0.2)"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
