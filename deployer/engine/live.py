"""What runs now and how well, as a command finds it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from deployer.contracts.values import Instance, InstanceState, Observation, State, Version
from deployer.engine.conclusion import Conclusion
from deployer.engine.step import Step
from deployer.engine.wait_rules import WELL
from deployer.state.release import Release
from deployer.state.transitions import Status


class Live(NamedTuple):
    version: Version
    seen: Observation

    @property
    def unwell(self) -> list[Instance]:
        unwell = [i for i in self.seen.instances if i.state not in WELL]
        return [i for i in unwell if i.state is not InstanceState.STARTING or i.detail]

    def faults(self, but: Sequence[str] = ()) -> list[str]:
        """One line for each, without the instances that the lines in `but` name."""
        seen, unwell = self.seen, self.unwell
        if seen.state in (State.FAILED, State.BLOCKED) and not unwell:
            return [seen.summary]
        unnamed = [i for i in unwell if not any(i.label in line for line in but)]
        return [": ".join(filter(None, (f"{i.label} was {i.state}", i.detail))) for i in unnamed]


def look(step: Step) -> Live | None:
    """Also tells the step's waits which crashes came before this command."""
    version = step.target.live()
    if version is None:
        return None
    seen = step.target.observe(version)
    step.waiter.forgive(_before_our_change(seen, version, step.record.last))
    return Live(version, seen)


def version_of(live: Live | None) -> Version | None:
    return live.version if live else None


def is_foreign(step: Step, version: Version) -> bool:
    return step.target.observable and all(known.id != version.id for known in step.journal.versions)


def still_unproven(step: Step, conclusion: Conclusion) -> Conclusion:
    """Looking again proves no more than the release itself could, until the step is given other checks."""
    good, live = next(iter(step.record.good), None), conclusion.live
    if not (good and good.unproven and good.version and live and good.version.id == live.id):
        return conclusion
    if step.spec.options.checks not in ([], good.checks):
        return conclusion
    for reason in good.unproven:
        step.context.warn(f"not verified: {reason}")
    return replace(conclusion, verified=False)


def _before_our_change(seen: Observation, live: Version, last: Release | None) -> Observation:
    """What a killed release left crashing counts against it, as if that run had gone on."""
    killed = last and last.status in (Status.APPLYING, Status.ROLLING_BACK) and last.kind == "run"
    if not (last and killed) or (last.previous and last.previous.version.id == live.id):
        return seen
    return replace(seen, instances=[i for i in seen.instances if i.state in WELL or not i.current])
