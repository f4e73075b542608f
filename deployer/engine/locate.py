"""Finding each step's target, record and lock, also after the step was renamed."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from deployer.contracts.store import LocalStore, Store
from deployer.engine.load import Loaded, load
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.engine.variables import Replay
from deployer.errors import DeployerError, Invalid, Problem, Transient
from deployer.parallel import Task
from deployer.state import slots
from deployer.state.git import checkout_of
from deployer.state.record import Record, UnreadableRecord, decode

_MOST_PLACES = 8  # in which the record of a step with no platform is looked for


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
        finder = _RecordFinder(session, loaded, unreached)
        loaded = replace(loaded, steps=list(session.each(finder.find, steps).values()))
    session.steps = loaded.steps
    seen: dict[str, Step] = {}
    for step in loaded.steps:
        if (other := seen.setdefault(step.location.key, step)) is not step:
            message = f"the steps `{other.name}` and `{step.name}` both deploy {step.location.label}"
            raise Invalid(Problem(message, str(step.spec.sources.plan_file), step.spec.sources.line))
    return loaded


def located(step: Step) -> Step:
    location = step.target.locate()
    step.spec.sources.require_known(f"{location.key} {location.label}")
    step = replace(step, location=location)
    _bind(step, (not step.context.policy.local_state and location.store) or LocalStore(location.key))
    return step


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
        found = [step.location.key for step in loaded.steps]
        secrets = frozenset(name for run in runs if newest and run.number == newest.number for name in run.secrets)
        inputs = replace(session.request.inputs, recorded=recorded, recorded_secrets=secrets)
        loaded = locate(session, load(session, render=render, inputs=inputs))
        if found != [step.location.key for step in loaded.steps]:
            raise Invalid("the last release's variables name other targets. Give those that `run` was given")
        read_records(session)
    return loaded


def records_beside(step: Step) -> Iterator[tuple[str, str | None, Record]]:
    """The name, namespace and content of each readable record of this plan, in the place where the step's is."""
    with suppress(DeployerError, Transient):
        for found in step.target.records():
            with suppress(DeployerError):
                if (record := decode(found.text, found.name)).plan == step.context.plan:
                    yield found.name, found.namespace, record


def _bind(step: Step, store: Store, former: Store | None = None) -> None:
    step.journal.bind(store, step.location.label, former)
    step.lock.bind(store, step.location.label)


class _RecordFinder:
    """For the steps whose record is found by their name, rather than by what they deploy."""

    def __init__(self, session: Session, loaded: Loaded, unreached: Sequence[DeployerError]) -> None:
        self._session = session
        self._loaded = loaded
        self._unreached = unreached
        self._replay = Replay(session, loaded)
        self._names = {spec.name for spec in loaded.plan.steps}
        self._first_names: dict[object, list[str]] = {}
        self._taken: dict[tuple[str, str], str] = {}

    def find(self, step: Step) -> Step:
        if not step.target.keyed_by_step:
            return step
        own = self._opened(step)
        for number in itertools.count(2):  # its name may have been another step's, which still uses that record
            if own.record.step == step.name or own.record.step not in self._names:
                break
            own = self._under(step, f"{step.name} {number}")
        if own.journal.exists:
            return self._rendered_like(own, step)
        for name in self._candidates(step):
            other = self._under(step, name)
            if self._is_same_step(step, other.record) and self._takes(step, name):
                if other.record.step != step.name:
                    other.context.say(f"this step was called `{other.record.step}`, and keeps that step's history")
                return self._rendered_like(other, step)
        return self._rendered_like(own, step)

    def _takes(self, step: Step, name: str) -> bool:
        return self._taken.setdefault((step.spec.kind, name), step.name) == step.name

    def _rendered_like(self, found: Step, step: Step) -> Step:
        if found.target is step.target or not step.rendered.digest:
            return found
        return replace(found, rendered=found.target.render())

    def _under(self, step: Step, stored_as: str) -> Step:
        return self._opened(located(self._session.build(self._loaded.plan, step.spec, stored_as)))

    def _opened(self, step: Step) -> Step:
        """A step with no platform keeps its record beside that of a step which has one."""
        if step.location.store is None and not step.context.policy.local_state:
            name = f"{step.context.plan}/{step.context.stored_as}"
            places = [store for host in self._hosts if (store := _sibling(host, name))]
            if not places and self._unreached and (step.target.can_undo or step.spec.options.when == "changed"):
                raise self._unreached[0]  # only its record can tell whether the work was done
            if places:
                _bind(step, self._choose(step, name, places), LocalStore(step.location.key))
        with suppress(UnreadableRecord):  # `unlock` must work all the same; the others read it again, and refuse
            step.journal.read()
        return step

    def _choose(self, step: Step, name: str, places: Sequence[Store]) -> Store:
        """The first to deploy under a plan's name gets the plain name. Other environments add their targets' names."""
        retry, ours_alone = step.context.retry, []
        for store in places:
            stored = slots.read(store, retry, "record")
            if stored and not (ours_alone := self._not_covered_by(stored.text)):
                return store
        hosts = (ours_alone or self._stored)[:_MOST_PLACES]
        own = [found for host in hosts if (found := _sibling(host, f"{name} with {host.location.name}"))]
        used = (store for store in own if slots.read(store, retry, "record"))
        return next(used, own[0] if own and ours_alone else places[0])

    def _not_covered_by(self, text: str) -> list[Step]:
        """The steps whose targets show that this record is another environment's, or another plan file's."""
        try:
            record = decode(text, "")
        except UnreadableRecord:
            return []
        release = next((release for release in reversed(record.history) if release.kind == "run"), None)
        if release is None:
            return []
        listed = [address for address in release.steps if address.name]
        new = [step for step in self._stored if not any(map(step.address.is_same_target, listed))]
        if len(new) == len(self._stored):
            ours, specs = self._loaded.checkout, self._replay.specs(release)
            if listed and ours and release.checkout and release.checkout.is_other_plan_file(ours):
                return new
            if specs and not any(step.name in specs for step in new):  # `for_each` goes over the environments
                return new
        return [step for step in new[:_MOST_PLACES] if self._replay.had_another_target(release, step)]

    @cached_property
    def _stored(self) -> list[Step]:
        return [step for step in self._loaded.all_steps if step.location.store]

    @cached_property
    def _hosts(self) -> list[Step]:
        places: dict[object, Step] = {}
        for step in self._stored:
            places.setdefault(_place(step), step)
        return list(places.values())[:_MOST_PLACES]

    def _candidates(self, step: Step) -> list[str]:
        """The first names of this plan's steps of the same kind, which are this one's or no longer anyone's."""
        if (place := _place(step)) not in self._first_names:
            known = [(record.stored_as or record.step, record.step) for *_, record in records_beside(step)]
            for host in self._hosts if step.location.store is None else ():
                stored = host.journal.read().plan_steps
                known += [(other.stored_as, other.step) for other in stored if other.target == step.spec.kind]
            self._first_names[place] = [
                first for first, last in known if first and (first != last or last not in self._names)
            ]
        return [name for name in dict.fromkeys(self._first_names[place]) if name != step.name]

    def _is_same_step(self, step: Step, record: Record) -> bool:
        if record.plan != step.context.plan or (record.step != step.name and record.step in self._names):
            return False
        if record.step == step.name:
            return True
        if record.checkout and self._loaded.checkout and record.checkout.is_other_plan_file(self._loaded.checkout):
            return False
        if step.location.store:
            return step.target.inherits(record.owned)
        return record.written == step.spec.written or bool(
            record.last and record.last.digest == step.rendered.digest != ""
        )


def _sibling(host: Step, name: str) -> Store | None:
    return host.location.store.sibling(name) if host.location.store else None


def _place(step: Step) -> object:
    return step.spec.kind, step.location.namespace, step.address.context
