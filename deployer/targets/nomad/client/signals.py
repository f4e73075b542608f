"""What wakes the waits on a step's jobs: the event stream in a fleet, and otherwise blocking queries."""

from deployer.caching import cached_property
from deployer.contracts.values import Signal
from deployer.targets.nomad.client.api import Api
from deployer.targets.nomad.client.blocking import BlockingQuery
from deployer.targets.nomad.client.early_evaluation import EarlyEvaluation
from deployer.targets.nomad.client.events import EventStream
from deployer.targets.nomad.model.job import Job, gets_a_deployment


class JobSignals:
    """Those of one job. They stay the same objects from one wait to the next."""

    def __init__(self, api: Api, job_id: str, stream: EventStream, early_evaluation: EarlyEvaluation) -> None:
        self._api = api
        self._job_id = job_id
        self._early_evaluation = early_evaluation
        self._stream = stream
        self._skip_look = False  # it was just registered, and no event has woken a wait since

    @cached_property
    def all(self) -> list[Signal]:
        """A new version always brings an evaluation, so the job itself needs no query."""
        if self._stream.serves_a_fleet:
            return self._from_stream()
        return [
            BlockingQuery(self._api, self._job_id, "allocations"),
            BlockingQuery(self._api, self._job_id, "deployments", self._early_evaluation.saw),
            BlockingQuery(self._api, self._job_id, "evaluations"),
        ]

    def expect_deployment(self, job: Job, replaces: int) -> None:
        """Call it before registering. In a fleet, the first look afterwards then waits for an event."""
        if self._stream.serves_a_fleet and gets_a_deployment(job):
            self.all = self._from_stream()
            self._stream.expect_deployment(self._api, self._job_id, replaces)
            self._skip_look = True

    def cancel_skip(self) -> None:
        self._skip_look = False

    def skips_a_look(self) -> bool:
        """True at most once for each registration."""
        skip, self._skip_look = self._skip_look, False
        return skip

    def _from_stream(self) -> list[Signal]:
        self._stream.watch(self._job_id)
        return [self._await_event]

    def _await_event(self) -> bool:
        if woken := self._stream.wait(self._api, self._job_id, self._early_evaluation.saw):
            self.cancel_skip()
        return woken
