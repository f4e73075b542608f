"""Today's plan with the variables of a recorded release: to undo that release, or to tell whose it was."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from deployer.contracts.protocols import Target
from deployer.contracts.values import digest
from deployer.engine.load import Loaded, in_context
from deployer.engine.session import Session
from deployer.engine.step import Step, build_step, dependents
from deployer.engine.version_variables import is_other_version, without_version
from deployer.errors import DeployerError, Transient
from deployer.plan.load import read_plan
from deployer.plan.steps import Step as StepSpec
from deployer.report.events import Reporter
from deployer.state.release import Release
from deployer.unset import unset_names


class Difference(Enum):
    """Why a release deployed to another target than a step does now."""

    FILES = auto()  # the plan or its files were edited
    VERSION = auto()  # the target's name holds a version, and no other variable differs
    ENVIRONMENT = auto()  # variables that are no versions choose the target
    UNCLEAR = auto()  # it may be another environment's


class Replay:
    def __init__(self, session: Session, loaded: Loaded) -> None:
        self._session = session
        self._loaded = loaded
        self._todays = loaded.plan.sources.variables
        self._specs: dict[str, dict[str, StepSpec]] = {}

    def differing(self, release: Release) -> dict[str, Any]:
        """The release's variables that have another value now."""
        return {name: value for name, value in release.variables.items() if self._todays.get(name, value) != value}

    def specs(self, variables: Mapping[str, Any]) -> Mapping[str, StepSpec]:
        """The plan's steps with these in place of today's values. Empty with none, or if they do not fit the plan."""
        source, inputs = self._session.request.plan, self._loaded.inputs
        if not (variables and isinstance(source, Path)):
            return {}
        if (key := digest(variables)) not in self._specs:
            specs = {}
            with suppress(DeployerError):
                provided, secrets = {**inputs.provided, **variables}, self._loaded.plan.sources.secrets
                plan = read_plan(source, replace(inputs, provided=provided, secrets=secrets), self._session.secrets)
                specs = {spec.name: spec for spec in in_context(plan, self._session.request.context).steps}
            self._specs[key] = specs
        return self._specs[key]

    def difference(self, release: Release, name: str) -> Difference:
        """Why the release's step of this name had a target that the plan does not have now."""
        differing = self.differing(release)
        others = {key: value for key, value in differing.items() if not is_other_version(key, value, self._todays[key])}
        try:
            if self._leads_elsewhere(others, name):
                return Difference.ENVIRONMENT
            if differing == others or not self._leads_elsewhere(differing, name):
                return Difference.FILES
        except (DeployerError, Transient):
            return Difference.UNCLEAR if others else Difference.FILES
        return Difference.UNCLEAR if others else Difference.VERSION

    def name_without_version(self, step: Step) -> str | None:
        """A name for the step's target that every version in one environment shares."""
        name = step.location.name
        with suppress(DeployerError, Transient):
            if name and any(map(str.isdecimal, name)) and (spec := self.specs(_zeroed(self._todays)).get(step.name)):
                return self._built(spec).target.locate().name
        return name

    def versions_in_rollback(self, step: Step, release: Release) -> list[str]:
        """The release's variables that hold a version, and that the step's `rollback` command uses."""
        versions = _zeroed(release.variables).keys() & self._todays
        return [name for name in versions if self._uses(step, release, [name], lambda target: target.rollback_key(""))]

    def deploys(self, step: Step, release: Release, versions: Collection[str]) -> bool:
        """Whether the step's input depends on any of these variables."""
        return self._uses(step, release, versions, lambda target: target.render().digest)

    def dependents(self, step: Step) -> list[Step]:
        return dependents(step, self._loaded.all_steps)

    def renders_as_then(self, release: Release, step: Step) -> bool:
        """Whether the variables are all that differs from that release's input."""
        with suppress(DeployerError, Transient):
            spec = self.specs(self.differing(release)).get(step.name)
            return (self._built(spec).target.render() if spec else step.rendered).digest == release.digest
        return False

    def completed(self, step: Step, release: Release) -> Step:
        """The step, with the release's values for the variables that were not given."""
        missing = {key: value for key, value in self.differing(release).items() if unset_names(self._todays[key])}
        spec = self.specs(missing).get(step.name)
        return self._built(spec) if spec else step

    def _uses(
        self, step: Step, release: Release, versions: Collection[str], view: Callable[[Target[Any]], object]
    ) -> bool:
        """Whether `view` would show something else for other versions than the release's. In doubt it would."""
        differing, zeroed = self.differing(release), _zeroed(release.variables)
        then = self.specs(differing).get(step.name, step.spec)
        other = self.specs(differing | {name: zeroed[name] for name in versions}).get(step.name)
        with suppress(DeployerError, Transient):
            return other is None or view(self._built(then).target) != view(self._built(other).target)
        return True

    def _leads_elsewhere(self, variables: Mapping[str, Any], name: str) -> bool:
        specs = self.specs(variables)
        if name not in specs:
            return False
        alike = [step for step in self._loaded.all_steps if step.spec.entry == specs[name].entry]
        if step := next((step for step in alike if step.name == name), None):
            return bool(step.location.key) and self._built(specs[name]).target.locate().key != step.location.key
        return bool(alike) and not any(step.name in specs for step in alike)  # `for_each` goes over another list

    def _built(self, spec: StepSpec) -> Step:
        return build_step(self._loaded.plan, spec, self._session.request, self._session.clock, Reporter())


def _zeroed(variables: Mapping[str, Any]) -> dict[str, str]:
    return {key: rest for key, value in variables.items() if (rest := without_version(key, value))}
