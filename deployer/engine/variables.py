"""Today's plan with the variables of a recorded release: to undo that release, or to tell whose it was."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from deployer.contracts.values import Finding, digest
from deployer.engine.guards import enforce
from deployer.engine.load import Loaded, in_context
from deployer.engine.session import Session
from deployer.engine.step import Step, build_step
from deployer.errors import DeployerError, Transient
from deployer.plan.load import read_plan
from deployer.plan.steps import Step as StepSpec
from deployer.report.events import Reporter
from deployer.state.release import Release


class Replay:
    def __init__(self, session: Session, loaded: Loaded) -> None:
        self._session = session
        self._loaded = loaded
        self._specs: dict[str, dict[str, StepSpec]] = {}

    def differing(self, release: Release) -> dict[str, Any]:
        """The release's variables that have another value now."""
        todays = self._loaded.plan.sources.variables
        return {name: value for name, value in release.variables.items() if todays.get(name, value) != value}

    def specs(self, release: Release) -> Mapping[str, StepSpec]:
        """By name. Empty if the variables are today's, or no longer fit the plan."""
        source, inputs, recorded = self._session.request.plan, self._loaded.inputs, self.differing(release)
        if not (recorded and isinstance(source, Path)):
            return {}
        if (key := digest(recorded)) not in self._specs:
            specs = {}
            with suppress(DeployerError):
                provided, secrets = {**inputs.provided, **recorded}, self._loaded.plan.sources.secrets
                plan = read_plan(source, replace(inputs, provided=provided, secrets=secrets), self._session.secrets)
                specs = {spec.name: spec for spec in in_context(plan, self._session.request.context).steps}
            self._specs[key] = specs
        return self._specs[key]

    def had_another_target(self, release: Release, step: Step) -> bool:
        """Whether the variables alone point this step elsewhere, as those of another environment do."""
        with suppress(DeployerError, Transient):
            then = self._step(release, step)
            return then is not None and then.target.locate().key != step.location.key
        return False

    def renders_as_then(self, release: Release, step: Step) -> bool:
        """Whether the variables are all that differs from that release's input."""
        with suppress(DeployerError, Transient):
            then = self._step(release, step)
            return (then.target.render() if then else step.rendered).digest == release.digest
        return False

    def _step(self, release: Release, step: Step) -> Step | None:
        session, spec = self._session, self.specs(release).get(step.name)
        return build_step(self._loaded.plan, spec, session.request, session.clock, Reporter()) if spec else None


def with_variables_to_undo(session: Session, loaded: Loaded, steps: Sequence[Step]) -> dict[str, Step]:
    """A `rollback` command gets the variables of the release that it undoes, whatever a var file says by now."""
    replay = Replay(session, loaded)
    # With no platform, nothing else tells that the caller means this release and not another environment's.
    certain = any(step.location.store for step in loaded.all_steps) and loaded.plan.options.state != "local"

    def for_undoing(step: Step) -> Step:
        release = next(iter(step.record.standing), None)
        if step.target.observable or release is None or step.context.allows("other-variables"):
            return step
        spec = replay.specs(release).get(step.name)
        if spec is None or spec.settings == step.spec.settings:
            return step
        values = ", ".join(f"{name}={value}" for name, value in replay.differing(release).items())
        if not certain:
            message = f"release {release.number} ran with {values}. Give those values, or leave the variables out"
            enforce(step, [Finding("other-variables", message)])
        step.context.say(f"release {release.number} ran with {values}, and is undone with the same")
        return replace(step, target=type(step.target)(spec.settings, step.context))

    return session.each(for_undoing, steps)
