"""The check's rules of time and comparison, on a fake clock. integration/pipelines/ has the real server."""

from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from deployer.checks.base import CheckFailed, Subject
from deployer.checks.prometheus import PrometheusCheck
from deployer.contracts.values import Instance, InstanceState, Version
from deployer.errors import Transient
from deployer.web import Session

OLD, NEW = Version("old", "old"), Version("new", "new")
NAN, DOWN = float("nan"), Transient("no answer")
RATIO = {"max": None, "baseline": "stable", "max_ratio": 2}


class World:
    """Gives each query its listed answers in turn, and the last for ever."""

    def __init__(self, monkeypatch):
        self.now, self.answers, memo = 0.0, {}, {}
        self.journal = SimpleNamespace(attempt="a", noted=NEW, last_good=OLD, memo=memo, remember=memo.__setitem__)
        monkeypatch.setattr(Session, "get", lambda session, url, params, timeout: self._answer(params["query"]))

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def _answer(self, query):
        queue = self.answers[query]
        value = queue.pop(0) if len(queue) > 1 else queue[0]
        if value is DOWN:
            raise value
        values = value if isinstance(value, tuple) else (value,)
        rows = [{"metric": {"pod": str(at)}, "value": [0, str(v)]} for at, v in enumerate(values)]
        body = {"status": "success", "data": {"resultType": "vector", "result": rows}}
        return SimpleNamespace(status_code=200, json=lambda: body)

    def check(self, values, stable=((),), version=NEW, beside_old=True, **settings):
        self.now, self.answers = 0.0, {"errors[1m]": list(values), "stable": list(stable)}
        quiet = dict.fromkeys(("say", "hide", "checkpoint"), lambda *words: None)
        context = SimpleNamespace(clock=self, journal=self.journal, sources=None, **quiet)
        instances = [Instance("i", "i", InstanceState.HEALTHY, current=not beside_old)]
        subject = Subject(context, version, instances, None, SimpleNamespace(has_instances=True))
        check = PrometheusCheck(**{"url": "http://127.0.0.1", "query": "errors[1m]", "max": 1, **settings})
        try:
            return f"passed at {self.now if check.attempt(subject) else None:g}"
        except CheckFailed as error:
            return f"failed at {self.now:g}: {error}"


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch)


@pytest.mark.parametrize(
    ("values", "settings", "verdict"),
    [
        ([1], {}, "passed at 60"),
        ([1], {"delay": "5s", "window": "25s"}, "passed at 30"),
        ([0, 0, 3, 0], {}, "failed at 20: 3 is above the max of 1"),
        ([1.0000001], {}, "failed at 0: 1.0000001 is above the max of 1"),
        ([0], {"min": 0.5}, "failed at 0: 0 is below the min of 0.5"),
        ([(0, 2, 0)], {}, 'failed at 0: 2 for {pod="1"} is above'),
        ([3, 0], {"failures": 1}, "passed at 60"),
        ([3, 0, 3], {"failures": 1}, "failed at 20"),
        ([3], {"failures": 99}, "failed at 60"),
        ([(), NAN, DOWN, 0], {}, "passed at 90"),
        ([0, (), (), 0], {}, "passed at 80"),
        ([()], {}, "failed at 120: no data for 2m"),
        ([0, 0, DOWN], {}, "failed at 130: no data for 2m"),
        ([(0, NAN)], {}, "failed at 120: no data"),
        ([4], {**RATIO, "stable": [2]}, "passed at 60"),
        ([5], {**RATIO, "stable": [2]}, "failed at 0: 5 is above the max of 4 (2 times the baseline 2)"),
        ([0.1], {**RATIO, "stable": [0], "margin": 0.1}, "passed at 60"),
        ([1], {**RATIO, "stable": [4], "min_ratio": 0.5}, "failed at 0: 1 is below the min of 2"),
        ([0], RATIO, "failed at 120: no data for 2m (no_data_for): the baseline gives no series"),
        ([0], {**RATIO, "stable": [(1, 2)]}, "failed at 0: the baseline gives 2 series"),
    ],
)
def test_verdicts(world, values, settings, verdict):
    assert world.check(values, **settings).startswith(verdict)


def test_the_baseline_may_be_gone_only_after_it_was_compared_or_when_there_was_none(world):
    assert world.check([1], beside_old=False, **RATIO).startswith("failed")
    assert world.check([1], stable=[1], **RATIO) == "passed at 60"
    assert world.check([1], beside_old=False, **RATIO) == "passed at 60"
    world.journal.attempt = "the next release"
    assert world.check([1], beside_old=False, **RATIO).startswith("failed")
    world.journal.last_good = None
    assert world.check([1], beside_old=False, **RATIO) == "passed at 60"
    assert world.check([()], beside_old=False, **RATIO).startswith("failed")


def test_a_first_deploy_is_compared_while_what_was_deployed_by_hand_has_data(world):
    world.journal.last_good = None
    assert world.check([9], stable=[1], beside_old=False, **RATIO).startswith("failed at 0")
    assert world.check([1], stable=[1, NAN, ()], beside_old=False, **RATIO) == "passed at 60"


def test_a_restored_version_is_not_blamed_for_errors_that_the_range_still_covers(world):
    assert world.check([5, 4, 3, 0], version=OLD) == "passed at 90"
    assert world.check([5], version=OLD).startswith("failed at 120")


@pytest.mark.parametrize(
    "settings",
    [{"max": None}, {"max": NAN}, {"min": 2}, {"baseline": "b"}, {"max_ratio": 1}, {"url": "x:9090"}, {"interval": 0}],
)
def test_settings_that_could_not_judge_are_refused(settings):
    with pytest.raises(ValidationError):
        PrometheusCheck(**{"url": "http://127.0.0.1", "query": "up", "max": 1, **settings})
