"""Finding each step's target, record and lock."""

from dataclasses import replace
from pathlib import Path

from deployer.engine.load import Loaded, load
from deployer.engine.record_finder import RecordFinder, located
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import DeployerError, Invalid, Problem
from deployer.parallel import Task
from deployer.state.git import checkout_of


def locate(session: Session, loaded: Loaded) -> Loaded:
    """The steps that `--step` left out are located and read too, if one attempt can do it."""
    source = session.request.plan
    asking_git = Task(lambda: checkout_of(source, session.request.remote) if isinstance(source, Path) else None)
    unreached: list[DeployerError] = []

    def tentatively(step: Step) -> Step:
        step.context.retry.patience = 0
        try:
            (found := located(step)).journal.read()
        except DeployerError as error:
            unreached.append(error)
            return step
        return found

    try:
        steps = list(session.each(located, loaded.steps).values())
    finally:
        checkout = asking_git.result()
        session.commit = session.request.commit or (checkout.commit if checkout else None)
    left_out = list(session.each(tentatively, loaded.left_out).values())
    loaded = replace(loaded, steps=steps, left_out=left_out, checkout=checkout)
    if session.request.has_plan:
        finder = RecordFinder(session, loaded, unreached)
        steps = list(session.each(finder.find, steps).values())
        loaded = replace(loaded, steps=steps, left_out=list(session.each(finder.try_to_find, left_out).values()))
    session.steps = loaded.steps
    seen: dict[str, Step] = {}
    for step in loaded.steps:
        if (other := seen.setdefault(step.location.key, step)) is not step:
            message = f"the steps `{other.name}` and `{step.name}` both deploy {step.location.label}"
            raise Invalid(Problem(message, str(step.spec.sources.plan_file), step.spec.sources.line))
    return loaded


def read_records(session: Session) -> None:
    session.each(lambda step: step.journal.read())


def open_recorded(session: Session, *, render: bool = False) -> Loaded:
    """Find the targets with what variables there are, then load again with those of the release that stands."""
    loaded = locate(session, load(session, render=False))
    read_records(session)
    runs = [release for step in loaded.steps for release in step.record.releases if release.kind == "run"]
    standing = [release for step in loaded.steps if step.target.can_undo for release in step.record.standing]
    newest = max(runs if render or not standing else standing, key=lambda release: release.number, default=None)
    recorded = newest.variables if newest and session.request.has_plan else {}
    if render or any(loaded.plan.sources.variables.get(name) != value for name, value in recorded.items()):
        found, given = [step.location.key for step in loaded.steps], loaded.plan.sources.variables
        secrets = frozenset(name for run in runs if newest and run.number == newest.number for name in run.secrets)
        inputs = replace(session.request.inputs, recorded=recorded, recorded_secrets=secrets)
        loaded = locate(session, load(session, render=render, inputs=inputs))
        if found != [step.location.key for step in loaded.steps]:
            raise Invalid("the last release's variables name other targets. Give those that `run` was given")
        read_records(session)
        now = loaded.plan.sources.variables
        loaded = replace(loaded, from_record={k: v for k, v in now.items() if given.get(k, v) != v and k in recorded})
    return loaded
