"""What a plan once deployed and no longer names: a removed step, or an old job ID. It keeps running."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from deployer.contracts.store import FolderStore, state_directory
from deployer.engine.addresses import address_of, pair
from deployer.engine.load import Loaded
from deployer.engine.record_finder import located, records_beside, step_at
from deployer.engine.replay import Difference, Replay
from deployer.engine.request import Named, Request
from deployer.engine.session import Session
from deployer.engine.step import Step
from deployer.errors import DeployerError
from deployer.state import migration
from deployer.state.record import Record, decode
from deployer.state.release import StepAddress

_MOST_NAMED = 10


@dataclass(frozen=True)
class RemovedStep:
    address: StepAddress
    record: Record = field(default_factory=Record)
    reachable: bool = False  # by its name, with this machine's settings
    local_state: bool = False
    difference: Difference = Difference.FILES

    @property
    def is_obsolete(self) -> bool:
        """False if the plan may still deploy it, with the variables of another environment."""
        return self.difference in (Difference.FILES, Difference.VERSION)

    @property
    def newest(self) -> int:
        return _newest(self.record)

    def command_line(self, command: str, *extra: str) -> str | None:
        flags = ["--local-state"] if self.local_state else []
        return command_by_name(self.address, command, *flags, *extra) if self.reachable else None


def command_by_name(address: StepAddress, command: str, *extra: str) -> str | None:
    if address.name is None:
        return None
    request = Request(Named(address.target, address.name, address.namespace), context=address.context)
    return request.command_line(command, *extra)


def find_removed(session: Session, loaded: Loaded) -> list[RemovedStep]:
    if not session.request.has_plan:
        return []
    steps = loaded.all_steps
    lists = [step.record for step in steps if step.record.plan_steps]
    known = max(lists, key=_newest).plan_steps if lists else []
    _, gone = pair(known, steps)
    found = [step for address in gone if not address.one_off and (step := _looked_up(session, loaded, address))]
    if not known:  # then only the platform can tell, as when a plan's one job gets another ID
        found = _discovered(session, loaded)
    replay = Replay(session, loaded)

    def explained(removed: RemovedStep) -> RemovedStep:
        standing = removed.record.standing
        difference = replay.difference(standing[0], removed.address.step) if standing else Difference.FILES
        return replace(removed, local_state=_is_local(loaded), difference=difference)

    found = [explained(removed) for removed in found]
    return found if known else _not_forgotten(found)


def announce(session: Session, removed: Sequence[RemovedStep]) -> None:
    """Warn of each, with the commands that remove or forget it. Another environment's is only mentioned."""
    context = session.steps[0].context
    if others := [step.address.label for step in removed if step.difference is Difference.ENVIRONMENT]:
        context.say(f"this plan has also deployed {', '.join(others[:_MOST_NAMED])}, with other variables")
    removed = [step for step in removed if step.difference is not Difference.ENVIRONMENT]
    for step in removed[:_MOST_NAMED]:
        context.warn(_warning(session, step))
    if more := removed[_MOST_NAMED:]:
        context.warn(f"also left as they are: {shlex.join(s.address.name or s.address.step for s in more)}")


def _warning(session: Session, removed: RemovedStep) -> str:
    address, destroy = removed.address, removed.command_line("destroy")
    if removed.difference is Difference.FILES:
        lines = [f"{address.label} is no longer in the plan, and is left as it is (it was the step `{address.step}`)"]
        lines += [f"To remove it: {destroy}"] if destroy and not _may_be_renamed(session, address) else []
    elif removed.difference is Difference.VERSION:
        lines = [f"{address.label} is another version of the step `{address.step}`, and is left as it is"]
        # Asked about an old version, `status` must not advise removing the one that has replaced it.
        own = [step for step in session.steps if step.name == address.step]
        if destroy and any(step.rendered.digest or _newest(step.record) > removed.newest for step in own):
            lines.append(f"To remove it, once this version serves: {destroy}")
    else:
        lines = [f"{address.label} was deployed with other variables, and is left as it is"]
        lines.append(f"To see whether it is another environment or an old version: {removed.command_line('status')}")
    forget = replace(session.request, steps=()).command_line("forget", "--name", address.name or address.step)
    return "\n".join([*lines, f"To keep it, and hear no more of it: {forget}"])


def _may_be_renamed(session: Session, address: StepAddress) -> bool:
    """Without all its variables and secrets, a step that has no record yet cannot show whose past it has."""
    alike = [step for step in session.steps if step.spec.kind == address.target and step.target.keyed_by_step]
    return any(not (step.journal.exists or step.spec.sources.complete) for step in alike)


def note_successors(session: Session, loaded: Loaded, removed: Sequence[RemovedStep]) -> None:
    """Tell an old job's record what has replaced it, in case the plan goes back to that job's ID."""
    for old in removed:
        step = next((step for step in loaded.steps if step.name == old.address.step and step.journal.entry), None)
        if step is None or not (old.is_obsolete and old.reachable):
            continue
        knows = any(map(step.address.is_same_target, old.record.plan_steps))
        if not knows and (theirs := step_at(session, loaded, old.address)):
            with step.context.tolerating(f"note in the record of {old.address.label} what has replaced it"):
                try:
                    theirs.lock.acquire(session.command, session.clock.monotonic(), step.context.say)
                    theirs.journal.read()
                    with theirs.journal.changing() as record:
                        record.plan_steps = [*(record.plan_steps or [old.address]), address_of(step)]
                finally:
                    theirs.lock.release()


def _newest(record: Record) -> int:
    return max((release.number for release in record.history), default=0)


def _not_forgotten(discovered: Sequence[RemovedStep]) -> list[RemovedStep]:
    """The last version's record lists the earlier ones, without those that someone asked to hear no more of."""
    versions = [step for step in discovered if step.difference is Difference.VERSION]
    last = {step.address.step: step for step in sorted(versions, key=lambda step: step.newest)}

    def is_forgotten(step: RemovedStep) -> bool:
        successor = last.get(step.address.step)
        if successor is None or not successor.record.plan_steps or step.newest >= successor.newest:
            return False
        return step.is_obsolete and not any(map(step.address.is_same_target, successor.record.plan_steps))

    return [step for step in discovered if not is_forgotten(step)]


def _looked_up(session: Session, loaded: Loaded, address: StepAddress) -> RemovedStep | None:
    """None once it has been destroyed, or taken over."""
    step = step_at(session, loaded, address) or _beside(session, loaded, address)
    if step is None or step.address.key != address.key:
        return RemovedStep(address)
    in_plan = any(other.location.key == step.location.key for other in loaded.all_steps)
    if in_plan or step.record.plan != loaded.plan.name or not step.record.standing:
        return None
    if _moved_to_another_plan_file(loaded, step.record):
        return None
    return RemovedStep(address, step.record, reachable=True)


def _moved_to_another_plan_file(loaded: Loaded, record: Record) -> bool:
    """Several files may share a plan's name. A place where this very plan once was does not count."""
    past = [release.checkout for step in loaded.all_steps for release in step.record.history]
    ours, theirs = [checkout for checkout in (loaded.checkout, *past) if checkout], record.checkout
    return bool(theirs and ours and all(map(theirs.is_other_plan_file, ours)))


def _is_local(loaded: Loaded) -> bool:
    return loaded.steps[0].context.policy.local_state


def _local_records(beside: Step) -> Iterator[tuple[str, str | None, Record]]:
    """As `records_beside`, for a plan that keeps its records in the state directory."""
    for file in sorted(state_directory().glob("*/record")):
        with suppress(DeployerError):
            stored = FolderStore(file.parent).read("record")
            if stored and (record := decode(stored.text, "")).plan == beside.context.plan:
                listed = [address for release in record.releases[-1:] for address in release.steps]
                for address in (address for address in listed if address.step == record.step and address.name):
                    if (address.target, address.namespace) == (beside.spec.kind, beside.location.namespace):
                        yield str(address.name), address.namespace, record


def _discovered(session: Session, loaded: Loaded) -> list[RemovedStep]:
    places = {(s.spec.kind, s.location.namespace, s.address.context): s for s in loaded.steps if s.location.name}
    ours, found = [step.record for step in loaded.all_steps if step.target.observable], []
    for beside in places.values():
        for name, namespace, record in (_local_records if _is_local(loaded) else records_beside)(beside):
            stored_as = (record.stored_as or record.step) if beside.target.keyed_by_step else None
            where = {"name": name, "namespace": namespace, "stored_as": stored_as, "key": ""}
            told = {"step": record.step or name, "label": f"{beside.spec.kind} {name}"}
            address = beside.address.model_copy(update=where | told)
            newest = next(iter(record.standing), None)
            theirs = (newest and newest.checkout) or record.checkout
            if newest is None or any(address.is_same_target(step.address) for step in loaded.all_steps):
                continue
            if theirs and loaded.checkout and theirs.is_other_plan_file(loaded.checkout):
                continue
            if migration.is_of_another_plan_file(record, ours):
                continue
            step = step_at(session, loaded, address)
            if step and step.record == record:
                address = address_of(step).model_copy(update={"step": address.step, "stored_as": stored_as})
            elif _is_local(loaded):  # it is on another server
                continue
            found.append(RemovedStep(address, record, reachable=bool(address.key)))
    return [step for step in found if not step.address.one_off]


def _beside(session: Session, loaded: Loaded, address: StepAddress) -> Step | None:
    """With `state: local` its name may lead to no record. A step in the same place can show that it was destroyed."""
    for other in loaded.steps if address.stored_as else ():
        if (other.spec.kind, other.location.namespace) == (address.target, address.namespace):
            with suppress(DeployerError):
                step = located(session.build(loaded.plan, other.spec, address.stored_as))
                return None if step.journal.read().standing else step
    return None
