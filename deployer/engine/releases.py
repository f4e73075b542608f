"""Making the value of a release, and writing it to the record of every step."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from deployer.contracts.values import Version, digest
from deployer.engine.addresses import address_of, with_full_list
from deployer.engine.guards import secret_fingerprints
from deployer.engine.load import Loaded, in_context
from deployer.engine.session import Session
from deployer.engine.step import Step, build_step
from deployer.errors import DeployerError
from deployer.plan.load import read_plan
from deployer.report.events import Reporter
from deployer.state.holder import this_user, timestamp
from deployer.state.release import Release, ReleaseStep, RestorePoint
from deployer.state.transitions import FIRST, RESUMABLE, Status

_ANCESTORS_IN_HISTORY = 5


@dataclass(frozen=True)
class NewRelease:
    """What all steps' copies share, and what makes each its own."""

    shared: Release
    with_full_list: Collection[str]
    spec_digests: Mapping[str, str]

    def copy_for(self, step: Step, **own: object) -> Release:
        steps = [s for s in self.shared.steps if step.name in self.with_full_list or s.step == step.name]
        return self.shared.model_copy(
            update={"steps": steps, "spec_digest": self.spec_digests.get(step.name, ""), **own}
        )

    def entry_for(self, step: Step, previous: RestorePoint | None) -> Release:
        """The step's part in a run. A killed run of the same input lends it its attempt and its version."""
        last = step.record.last
        same = last if last and last.status in RESUMABLE and last.kind == "run" else None
        same = same if same and same.digest == step.rendered.digest else None
        return self.copy_for(
            step,
            attempt=same.attempt if same else secrets.token_hex(6),
            version=same.version if same else None,
            digest=step.rendered.digest,
            secrets=secret_fingerprints(step),
            checks=step.spec.options.checks,
            previous=previous,
        )

    def with_versions(self, versions: Mapping[str, Version | None], changed: Collection[str]) -> "NewRelease":
        def finished(step: ReleaseStep) -> ReleaseStep:
            version = versions.get(step.step)
            known = {"version_id": version.id, "version": version.label} if version else {}
            return step.model_copy(update={"changed": step.step in changed, **known})

        return replace(self, shared=self.shared.model_copy(update={"steps": list(map(finished, self.shared.steps))}))

    def write_to(self, step: Step, status: Status) -> None:
        """Complete the step's copy, or give it one if the release passed it by. Stored with the next write."""
        copy = self.copy_for(step, status=status, finished=timestamp())
        if step.journal.entry:
            step.journal.entry.steps = copy.steps
        else:
            step.journal.add_unchanged(copy)


def new_run(
    session: Session, loaded: Loaded, number: int, changing: Collection[str], watched: Mapping[str, str]
) -> NewRelease:
    masker, checkout = session.reporter.masker, loaded.checkout
    begun = next((step.journal.entry for step in loaded.steps if step.journal.entry), None)
    shared = Release(
        number=number,
        status=FIRST["run"],
        started=begun.started if begun else timestamp(),
        by=begun.by if begun else this_user(),
        commit=session.commit,
        checkout=checkout and checkout.model_copy(update={"ancestors": checkout.ancestors[:_ANCESTORS_IN_HISTORY]}),
        variables={
            name: value for name, value in loaded.plan.sources.variables.items() if masker.value(value) == value
        },
        plan_digest=loaded.digest,
        watched=dict(watched),
        steps=_steps(loaded, changing),
        parts=len(changing),
    )
    return NewRelease(shared, with_full_list(loaded), spec_digests(session, loaded) if changing else {})


def new_rollback(loaded: Loaded, number: int, moving: Collection[str], to: int | None) -> NewRelease:
    shared = Release(
        number=number,
        kind="rollback",
        status=FIRST["rollback"],
        started=timestamp(),
        by=this_user(),
        steps=_steps(loaded, moving),
        to=to,
    )
    return NewRelease(shared, with_full_list(loaded), {})


def spec_digests(session: Session, loaded: Loaded) -> dict[str, str]:
    """For each step, a digest of what it would deploy that no comment and no rotated secret changes."""
    source, specs = session.request.plan, {}
    if isinstance(source, Path) and any(step.spec.secrets_used for step in loaded.steps):
        plan = read_plan(source, replace(loaded.inputs, stand_ins=True), session.secrets)
        specs = {spec.name: spec for spec in in_context(plan, session.request.context).steps}

    def of(step: Step) -> str:
        if step.spec.secrets_used and step.name in specs:
            without_secrets = build_step(loaded.plan, specs[step.name], session.request, session.clock, Reporter())
            try:
                rendered = without_secrets.target.render()
                return digest(without_secrets.target.parsed_input() or rendered.digest)
            except DeployerError:  # the spec will not take a stand-in
                return digest(session.reporter.masker.value(step.target.parsed_input() or dict(step.rendered.files)))
        return digest(step.target.parsed_input() or step.rendered.digest)

    return session.each(of)


def _steps(loaded: Loaded, changing: Collection[str]) -> list[ReleaseStep]:
    located = [step for step in loaded.all_steps if step.location.key]
    return [ReleaseStep(**address_of(step).model_dump(), changed=step.name in changing) for step in located]
