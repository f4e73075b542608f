"""SIGKILL at the writes of a release that shifts traffic, under steady requests. CI takes a seeded sample.

A ledger (see `python -m integration.resilience`) makes it take every point.
"""

import itertools
import random
import signal

import pytest

from integration.canaries.apps import NOT_BAD, Deploys
from integration.kubernetes.gateway import ROUTES, Gateway, install
from integration.kubernetes.samples import service
from integration.kubernetes.traffic import app
from integration.resilience import ledger
from integration.resilience.killers import killer_for

# The shares, and whether the version fails its checks.
STORIES = {"shares": (["0%", "50%"], False), "blue-green": (["0%"], False), "rejected": (["50%"], True)}
EVERY = list(itertools.product(("kubernetes", "helm"), STORIES, ("after", "before")))
_FEWEST_WRITES = 24


class Sweep:
    """Each point starts where the last one ended."""

    def __init__(self, platform, target, story):
        self._platform, self._kube, self._gateway = platform, platform.kube, Gateway(platform.kube)
        self._deploys, (self._shares, self._fails) = Deploys(platform.kube, target), STORIES[story]
        self._versions, self._good = itertools.count(2), "1"
        install(self._kube)
        self._plan("1")
        platform.project.run().expect(0, "deployed")
        self._written = self._routing()
        self._kill = killer_for(platform)

    def point(self, number, moment):
        version = f"{'bad' if self._fails else ''}{next(self._versions)}"
        self._plan(version)
        with self._gateway.traffic(pause=0.05) as traffic:
            run, writes = self._kill(number, moment, ["run", "plan.yaml"])
            killed = run.code == -signal.SIGKILL
            assert set(traffic.sample(10)) <= {self._good, version}, writes[-1]
            self._platform.new_machine()
            if killed:
                run = self._platform.project.run()
            assert run.code == (1 if self._fails else 0), f"{writes[-1]}\n{run.text}"
            self._good = self._good if self._fails else version
            assert traffic.sample(10) == {self._good: 10}, writes[-1]
        assert (traffic.lost, self._deploys.leftovers(), self._routing()) == ([], [], self._written), writes[-1]
        return {"outcome": "killed" if killed else "ran to the end", "write": writes[-1:]}

    def _plan(self, version):
        objects = [app(version, tag=1), service(), self._gateway.route()]
        # The proxy carries no port-forward.
        self._deploys.plan(*objects, canary={"traffic": self._shares}, reach="direct", step=NOT_BAD)

    def _routing(self):
        return self._kube.get(ROUTES, "web")["spec"], self._kube.get("services", "web")["spec"]


def sample():
    seeded = random.Random("canaries")
    for target in ("kubernetes", "helm"):
        yield (*seeded.choice([case for case in EVERY if case[0] == target]), seeded.randint(12, _FEWEST_WRITES))


@pytest.mark.parametrize(
    ("target", "story", "moment", "number"), [(*case, "every") for case in EVERY] if ledger.is_full else list(sample())
)
def test_a_killed_canary_release_loses_no_request_and_leaves_nothing(open_platform, target, story, moment, number):
    sweep = Sweep(open_platform(target), target, story)
    if number != "every":
        assert sweep.point(number, moment)["outcome"] == "killed"
        return
    known = ledger.results()
    for number in itertools.count(1):
        result = known.get(key := ("canaries", target, story, f"{moment} {number}"))
        if not (result and result["passed"]):
            result = ledger.attempt(key, lambda number=number: sweep.point(number, moment))
        assert result["passed"], result
        if result["outcome"] == "ran to the end":
            break
