"""When the first look after a registration is skipped."""

from unittest.mock import Mock

import pytest

from deployer.targets.nomad.client.signals import JobSignals

SERVICE = {"ID": "web", "TaskGroups": [{"Name": "app", "Count": 1}]}


def registered(job=SERVICE, *, fleet=True, woken=False):
    stream = Mock(serves_a_fleet=fleet, **{"wait.return_value": woken})
    signals = JobSignals(Mock(), "web", stream, Mock())
    signals.expect_deployment(job, 0)
    return signals


def test_only_the_first_look_is_skipped():
    signals = registered()
    assert [signals.skips_a_look(), signals.skips_a_look()] == [True, False]


@pytest.mark.parametrize("woken", [True, False])
def test_an_event_that_an_earlier_wait_took_is_still_looked_at(woken):
    signals = registered(woken=woken)
    assert [signal() for signal in signals.all] == [woken]
    assert signals.skips_a_look() is not woken


def test_no_look_is_skipped_where_no_event_is_sure_to_come():
    assert not registered(fleet=False).skips_a_look()
    assert not registered({**SERVICE, "Type": "batch"}).skips_a_look()
