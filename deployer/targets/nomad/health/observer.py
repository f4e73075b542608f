"""One look at a version of a job: its health, and what the step's settings and record add to that."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from deployer.caching import cached_property
from deployer.contracts.context import Context
from deployer.contracts.values import Observation, Signal, State
from deployer.errors import Refused
from deployer.targets.nomad.client import autoscaling
from deployer.targets.nomad.client.jobs import Jobs
from deployer.targets.nomad.health import verdict
from deployer.targets.nomad.health.service_checks import ServiceChecks
from deployer.targets.nomad.model import scaling
from deployer.targets.nomad.model.job import counts, fingerprint, is_batch
from deployer.targets.nomad.model.snapshot import Snapshot
from deployer.targets.nomad.model.version import JobVersion
from deployer.targets.nomad.records.history import History


class Observer:
    def __init__(self, jobs: Jobs, history: History, checks: ServiceChecks, context: Context) -> None:
        self._jobs = jobs
        self._history = history
        self._checks = checks
        self._context = context
        self._checks_unsettled = False
        self._snapshots: dict[str, Snapshot] = {}
        self.recreated: set[str] = set()
        self.last_state: State | None = None
        self.unproven: list[str] = []  # by the last look

    def observe(self, version: JobVersion, *, changing: bool) -> Observation:
        """`changing` says that this command deploys or rolls back, which what others did to the job must not fail."""
        if self._jobs.skips_a_look(version.job):
            return Observation(State.PROGRESSING, "waiting for the deployment")
        snapshot = self._jobs.snapshot(version.job)
        job, self._snapshots[version.job] = snapshot.job, snapshot
        if version.expected:
            confirmed = self._history.confirm(version, job) if job else None
            if confirmed is None and (fingerprint(job) if job else None) == version.replaces:
                return Observation(State.PROGRESSING, f"{version.label} is not registered yet")
            version = confirmed or replace(version, version=-1)
        snapshot = replace(snapshot, checks=self._checks.results(snapshot))
        self._checks_unsettled = any(c["Status"] != "success" for found in snapshot.checks.values() for c in found)
        seen = verdict.judge(snapshot, version, recreated=self.recreated)
        self.unproven = list(dict.fromkeys(self._checks.unseen))
        if job and seen.state is State.HEALTHY and not is_batch(job) and 0 in counts(job).values():
            declared = version.declared or self._history.declared(job)
            emptied = scaling.emptied_groups(job, declared)
            self.unproven += [f"the group {name} is scaled to 0, so nothing has run this version" for name in emptied]
            if not changing and (cause := scaling.scaled_to_nothing(job, declared)):
                advice = "Scale it up with `nomad job scale`"
                seen = replace(seen, state=State.BLOCKED, reason="scaled-to-zero", summary=cause, advice=advice)
        if changing and seen.state is State.BLOCKED and seen.reason in ("no-room", "no-node") and self._awaits_nodes:
            summary = f"{seen.summary}; waiting for the autoscaler to add a node"
            seen = replace(seen, summary=summary, blocked_for=autoscaling.NODE_ARRIVES_WITHIN)
        if version.held:
            seen = _with_held_change(seen, version, changing)
        self.last_state = seen.state
        return seen

    @cached_property
    def _awaits_nodes(self) -> bool:
        """A `wait.blocked_for` in the plan wins."""
        with suppress(Refused):
            given = "blocked_for" in self._context.policy.wait.model_fields_set
            return not given and autoscaling.runs_an_autoscaler(self._jobs.api)
        return False

    def last_snapshot(self, job_id: str) -> Snapshot:
        return self._snapshots.get(job_id) or self._jobs.snapshot(job_id)

    def signals(self, job_id: str) -> Sequence[Signal]:
        return [*self._jobs.signals(job_id), self._check_results]

    def _check_results(self) -> bool:
        """No blocking query covers the results of service checks."""
        self._context.clock.sleep(2)
        return self._checks_unsettled


def _with_held_change(seen: Observation, version: JobVersion, changing: bool) -> Observation:
    """What is not registered yet waits like a canary. The old version's faults do not fail it: it may be their cure."""
    if seen.state is State.CANARIES_READY and version.held == "some":
        return replace(seen, summary=f"{seen.summary}; the rest of the change waits for promotion")
    if seen.state is State.HEALTHY or (changing and version.held == "all" and seen.state is not State.SUPERSEDED):
        old = [replace(instance, current=False) for instance in seen.instances]
        return Observation(
            State.CANARIES_READY, f"{version.label} runs on; the change waits for promotion", instances=old
        )
    return seen
