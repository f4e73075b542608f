"""Where a step's record and lock are kept, also after the step was renamed."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from deployer.caching import cached_property
from deployer.contracts.store import LocalStore, Store, Stored
from deployer.engine.load import Loaded, step_for_name
from deployer.engine.replay import Difference, Replay
from deployer.engine.request import Named, Request
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import DeployerError, Transient
from deployer.state import slots
from deployer.state.record import Record, UnreadableRecord, decode
from deployer.state.release import StepAddress

_MOST_PLACES = 8  # in which the record of a step with no platform is looked for


def located(step: Step) -> Step:
    location = step.target.locate()
    step.spec.sources.require_known(f"{location.key} {location.label}")
    step = replace(step, location=location)
    _bind(step, (not step.context.policy.local_state and location.store) or LocalStore(location.key))
    return step


def records_beside(step: Step) -> Iterator[tuple[str, str | None, Record]]:
    """The name, namespace and content of each readable record of this plan, in the place where the step's is."""
    with suppress(DeployerError, Transient):
        for found in step.target.records():
            with suppress(DeployerError):
                if (record := decode(found.text, found.name)).plan == step.context.plan:
                    yield found.name, found.namespace, record


def step_at(session: Session, loaded: Loaded, address: StepAddress) -> Step | None:
    """A step that is found by its address alone, with its record read. None if one attempt cannot do that."""
    if address.name:
        with suppress(DeployerError):
            named = Named(address.target, address.name, address.namespace)
            local = loaded.steps[0].context.policy.local_state
            request = Request(named, context=address.context, local_state=local, recorded_step=address.stored_as)
            step = step_for_name(request, session.clock)
            step.context.retry.patience = 0
            step = located(step)
            step.journal.read()
            return step
    return None


def _bind(step: Step, store: Store, former: Store | None = None) -> None:
    step.journal.bind(store, step.location.label, former)
    step.lock.bind(store, step.location.label)


class RecordFinder:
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
        if former := self._left_behind(own):
            own = self._opened(own, former)
        return self._rendered_like(own, step)

    def try_to_find(self, step: Step) -> Step:
        with suppress(DeployerError):
            return self.find(step) if step.location.key else step
        return step

    def _takes(self, step: Step, name: str) -> bool:
        return self._taken.setdefault((step.spec.kind, name), step.name) == step.name

    def _rendered_like(self, found: Step, step: Step) -> Step:
        if found.target is step.target or not step.rendered.digest:
            return found
        return replace(found, rendered=found.target.render())

    def _under(self, step: Step, stored_as: str) -> Step:
        return self._opened(located(self._session.build(self._loaded.plan, step.spec, stored_as)))

    def _opened(self, step: Step, former: Store | None = None) -> Step:
        """A step with no platform keeps its record beside that of a step which has one."""
        if step.location.store is None and not step.context.policy.local_state:
            name = f"{step.context.plan}/{step.context.stored_as}"
            places = [store for host in self._hosts if (store := _sibling(host, name))]
            if not places and self._unreached and (step.target.can_undo or step.spec.options.when == "changed"):
                raise self._unreached[0]  # only its record can tell whether the work was done
            if places:
                store, last_versions = self._choose(step, name, places)
                _bind(step, store, former or last_versions or LocalStore(step.location.key))
        with suppress(UnreadableRecord):  # `unlock` must work all the same; the others read it again, and refuse
            step.journal.read()
        return step

    def _left_behind(self, step: Step) -> Store | None:
        """Its record, if that is in a place which the plan's last step there has left."""
        if step.location.store or step.context.policy.local_state:
            return None
        listed = [address for host in self._hosts for address in host.record.plan_steps if address.name]
        places = {(address.target, address.namespace, address.context): address for address in listed}
        used = set(map(_place, self._stored))
        for address in [address for place, address in places.items() if place not in used][:_MOST_PLACES]:
            host = step_at(self._session, self._loaded, address)
            if host and (store := _sibling(host, f"{step.context.plan}/{step.context.stored_as}")):
                stored = slots.read(store, step.context.retry, "record")
                if stored and not self._moved_since(stored.text):
                    return store
        return None

    def _choose(self, step: Step, name: str, places: Sequence[Store]) -> tuple[Store, Store | None]:
        """The first to deploy under a plan's name gets the plain name. Other environments add their targets' names.

        The second store may hold a later state of the same record, which an earlier version kept under its own name.
        """

        def read(store: Store) -> Stored | None:
            return slots.read(store, step.context.retry, "record")

        plain, moved = places[0], dict[Step, Difference]()
        for store in places:
            if stored := read(store):
                if not (moved := self._moved_since(stored.text)):
                    return store, None
                if set(moved.values()) == {Difference.VERSION}:
                    plain = store
                    break
        hosts = (list(moved) or self._stored)[:_MOST_PLACES]
        own = {host: found for host in hosts if (found := _sibling(host, f"{name} with {host.location.name}"))}
        if used := next(filter(read, own.values()), None):
            return used, None
        chosen = plain
        for host, store in own.items():
            if moved.get(host) is Difference.UNCLEAR:
                return store, None
            if moved.get(host) is Difference.ENVIRONMENT:
                chosen = _sibling(host, f"{name} with {self._replay.name_without_version(host)}") or store
                if read(chosen):
                    return chosen, None
                break
        earlier = (
            _sibling(host, f"{name} with {last}") for host in own if moved and (last := self._last_version(host))
        )
        return chosen, next(filter(read, filter(None, earlier)), None)

    def _last_version(self, host: Step) -> str | None:
        """The name of the target that this step last deployed with another version, in the same environment."""
        others = [
            (release, name)
            for name, namespace, record in records_beside(host)
            if record.step == host.name and namespace == host.location.namespace
            for release in record.standing[:1]
        ]
        others.sort(key=lambda other: (other[0].started, other[0].number), reverse=True)
        versions = (
            name for release, name in others if self._replay.difference(release, host.name) is Difference.VERSION
        )
        return next(versions, None)

    def _moved_since(self, text: str) -> dict[Step, Difference]:
        """The steps whose targets this record does not know, unless an edit of the plan's files explains that."""
        try:
            record = decode(text, "")
        except UnreadableRecord:
            return {}
        release = next((release for release in reversed(record.history) if release.kind == "run"), None)
        if release is None:
            return {}
        listed = [address for address in release.steps if address.name]
        new = [step for step in self._stored if not any(map(step.address.is_same_target, listed))]
        if len(new) == len(self._stored):
            ours, specs = self._loaded.checkout, self._replay.specs(self._replay.differing(release))
            other_file = listed and ours and release.checkout and release.checkout.is_other_plan_file(ours)
            other_list = specs and not any(step.name in specs for step in new)  # `for_each` goes over the environments
            if other_file or other_list:
                return dict.fromkeys(new, Difference.UNCLEAR)
        differences = {step: self._replay.difference(release, step.name) for step in new[:_MOST_PLACES]}
        return {step: difference for step, difference in differences.items() if difference is not Difference.FILES}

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
        if not step.location.store:
            renders_alike = record.last is not None and record.last.digest == step.rendered.digest != ""
            return renders_alike or record.written == step.spec.written
        if not step.spec.sources.complete and record.standing:  # as for `status`, which needs no variables
            step = self._replay.completed(step, record.standing[0])
        if not step.spec.sources.complete:  # its files cannot be read without the secrets
            return record.written == step.spec.written
        return step.target.inherits(record.owned)


def _sibling(host: Step, name: str) -> Store | None:
    return host.location.store.sibling(name) if host.location.store else None


def _place(step: Step) -> object:
    return step.spec.kind, step.location.namespace, step.address.context
