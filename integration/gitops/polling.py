"""A poller within the test's own process, which polls when it is told to."""

from pathlib import Path

from deployer.clock import Clock
from deployer.engine.request import Request
from deployer.gitops.options import Watch
from deployer.gitops.poller import Poller
from deployer.report.events import Reporter

INTERVAL = 3600


class JumpingClock(Clock):
    ahead = 0.0

    def monotonic(self):
        return super().monotonic() + self.ahead


class Polls:
    def __init__(self, url, plans="plan.yaml", **options):
        self.events, self.code, self._clock = [], None, JumpingClock()
        watch = Watch(str(url), "main", [plans], Request(Path()), interval=INTERVAL, **options)
        self.poller = Poller(watch, self._clock, lambda: Reporter([self.events.append]))

    def __call__(self, after=0):
        """The reason or outcome of each result that one poll reports."""
        self._clock.ahead += after
        self.events.clear()
        self.code = self.poller.once()
        return [result["reason"] or result["outcome"] for result in self.results]

    @property
    def results(self):
        return [event for event in self.events if event["event"] == "result"]

    def metric(self, name, plan="plan.yaml"):
        samples = dict(line.rsplit(" ", 1) for line in self.poller.monitor.metrics().splitlines())
        return samples.get(f'deployer_watch_{name}{{plan="{plan}"}}')
