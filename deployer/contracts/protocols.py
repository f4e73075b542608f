"""What a target implements: a small core, and any of a few optional abilities.

A target talks to its platform and gives verdicts. Waiting, retrying, deciding what to prune and
fencing belong to the engine. A target object lives for one step of one command.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from deployer.contracts.context import Context
from deployer.contracts.store import Location
from deployer.contracts.values import (
    Adopted,
    Diff,
    Fence,
    Finding,
    Instance,
    Leftover,
    Observation,
    Recorded,
    Rendered,
    Signal,
    Version,
)
from deployer.errors import Evidence
from deployer.fields import Settings

S = TypeVar("S", bound=Settings)


class Target(ABC, Generic[S]):
    """The engine calls: render, locate, settle, live, observe, preflight, diff, predict, apply, observe, commit.

    status, rollback, prune, destroy and recover call neither `render` nor `diff`: they must work
    from `locate` and the record alone, also when the plan's files are broken.
    """

    settings_type: ClassVar[type[Settings]]
    guards: ClassVar[Mapping[str, str]] = {}  # what a plan may waive, and what waiving it risks
    has_instances: ClassVar[bool] = True  # checks can name a port
    observable: ClassVar[bool] = True  # False: only the plan's checks can verify it
    repairs_itself: ClassVar[bool] = False  # `recreate` is part of every apply
    follows_upstream: ClassVar[bool] = False  # the same input can mean a newer version later
    notes_before_change: ClassVar[bool] = False  # so an unfinished release with no version has changed nothing
    keyed_by_step: ClassVar[bool] = False  # its record is found by `Context.stored_as`, not by what it deploys
    default_when: ClassVar[Literal["changed", "always"]] = "changed"

    def __init__(self, settings: S, context: Context) -> None:
        """Does no I/O."""
        self.settings = settings
        self.context = context

    @classmethod
    def settings_for_name(cls, name: str, namespace: str | None) -> Settings | None:
        """Settings that locate an existing target with no plan, or None if that cannot be done."""
        return None

    @classmethod
    def recognise(cls, path: Path) -> dict[str, Any] | None:
        """What `deployer init` writes if this is the target's input. `Path` values are made relative."""
        return None

    def adopt(self, recognised: Mapping[str, Any]) -> Adopted | None:
        """For `deployer init`: what is deployed already from the input that `recognise` found. Writes nothing.

        The target has `settings_for_name(name, namespace)`, with an empty name unless the user gave one.
        """
        return None

    @abstractmethod
    def render(self) -> Rendered:
        """Read the step's files, offline. Raises `Invalid` with every mistake."""

    @abstractmethod
    def locate(self) -> Location:
        """Resolve what the step points at. Writes nothing."""

    def records(self) -> Sequence[Recorded]:
        """Every record of this kind of target on the server, or in the namespace if the settings name one.

        For `deployer list`, which gives the target `settings_for_name("", namespace)` and does not call `locate`.
        After `locate`, it gives those of the located namespace.
        """
        return ()

    def parsed_input(self) -> Any:
        """After `render`: a JSON value that comments and layout do not change. None if the digest is one already."""
        return None

    def keeps_a_workload_of(self, live: Version) -> bool:
        """After `preflight`: whether the rendered input names anything that `live` runs. True if that runs nothing."""
        return True

    def inherits(self, owned: Collection[str]) -> bool:
        """With `keyed_by_step`: whether the step that owned these things is this one, under an earlier name."""
        return False

    def will_apply(self, key: str) -> Any:
        """Between `preflight` and `apply`: what it is about to apply under this key, for a step that refers to it."""
        return None

    def outside_changes(self, version: Version) -> Sequence[str]:
        """What differs now from what `version` applied, one line each. Needs no files, and writes nothing."""
        return ()

    def remove_additions(self, version: Version) -> None:
        """Before a poller mends drift with `roll_back`: remove what people have added, and a rollback would leave."""

    def data_paths(self) -> Sequence[Path]:
        """Folders on this machine that hold the user's data."""
        return ()

    @property
    def runs_to_completion(self) -> bool:
        """The whole step is one-off work, which the engine skips according to `when`."""
        return False

    @property
    def can_undo(self) -> bool:
        return not self.runs_to_completion

    def settle(self) -> None:
        """Under the lock, before anything else: wait for work that the platform has not finished."""

    @abstractmethod
    def live(self) -> Version | None:
        """What is deployed now, by whomever. Writes nothing."""

    def restore_point(self, live: Version) -> Version | None:
        """Before the first change: save what a rollback to today's state needs, and name it.

        It is an earlier version when the live one never became healthy.
        """
        return live

    @abstractmethod
    def preflight(self) -> Sequence[Finding]:
        """Writes nothing."""

    @abstractmethod
    def diff(self) -> Diff:
        """Writes nothing."""

    def predict(self, others: Iterable["Target[Any]"]) -> Sequence[Finding]:
        """After `diff`, if the step has changes: why it is sure to fail, under the guard `would-fail`. Writes nothing.

        It is asked again while a finding is `pending`, and then looks afresh. `others` are the steps that may still
        change something before or beside this one. What they could bring counts as there. In doubt, find nothing.
        """
        return ()

    @abstractmethod
    def apply(self) -> Version:
        """Start the change. It is called again after a kill or a recreate, and then carries on.

        `Refused` or `Invalid` before `journal.note` means that nothing was touched.
        """

    @abstractmethod
    def observe(self, version: Version) -> Observation:
        """One fresh look. Writes nothing."""

    def prove(self, version: Version, observation: Observation) -> Sequence[str]:
        """Once a wait has ended well: try what a look cannot show, such as a connection to a Service.

        Raises `Failed`, or returns each change that nothing could prove, which leaves the step unverified.
        """
        return ()

    def signals(self, version: Version) -> Sequence[Signal]:
        """What wakes the wait. Return the same objects each time. With none, the engine polls."""
        return ()

    def diagnose(self, version: Version, suspects: Sequence[str]) -> Sequence[Evidence]:
        """Events and log tails, before a rollback destroys them."""
        return ()

    @contextmanager
    def reach(self, instance: Instance, port: str) -> Iterator[tuple[str, int] | None]:
        """The address at which a check can call a named or numbered port; None if it has no such port.

        Raise `ConnectionError` if the instance is to blame, and `Transient` if the way to it is.
        """
        number = instance.ports.get(port) or (int(port) if port.isdecimal() else None)
        yield (instance.host, number) if instance.host and number else None

    def after_failure(self, version: Version) -> None:
        """The release has failed and its evidence is collected; any rollback comes next. An error is only a warning."""

    def commit(self, version: Version) -> None:
        """The version is verified, after a deploy or a rollback. An error here is only a warning."""

    def after_unchanged(self) -> None:
        """A run had nothing to apply, and found the live version healthy. An error here is only a warning."""

    def preflight_rollback(self, to: Version) -> Sequence[Finding]:
        """Why `deployer rollback` cannot put `to` back. Writes nothing."""
        return ()

    def diff_rollback(self, to: Version) -> Sequence[str]:
        """What `roll_back` would change, in lines like those of `diff`. Writes nothing."""
        return ()

    @property
    def names_rollback_goal(self) -> bool:
        """If it is not `observable`: whether `roll_back` gets to its version from any other."""
        return True

    def rollback_key(self, digest: str) -> object:
        """If it is not `observable`: equal for the releases that one `roll_back` undoes together.

        The settings have a release's variables, and `digest` is that of its input.
        """
        return None

    @abstractmethod
    def roll_back(self, failed: Version | None, to: Version) -> Version:
        """Start putting `to` back, and return it as it is now known. Safe to call twice.

        `failed` is None if the apply never got as far as naming its version.
        """

    @abstractmethod
    def withdraw(self, version: Version | None) -> None:
        """There is nothing to go back to: stop what this release started, and keep its data."""

    def irreversible(self, version: Version | None) -> Sequence[str]:
        """What this release did that neither `roll_back` nor `withdraw` undoes."""
        return ()


class Canaries(ABC):
    @abstractmethod
    def promote(self, version: Version) -> Version:
        """Go on from checked canaries. Nothing left to promote is no error."""


class Prunes(ABC):
    @abstractmethod
    def leftovers(self, live: Version | None, earlier: Sequence[Version]) -> Sequence[Leftover]:
        """A fresh look at what the journal owns. `live` is None for a preview of the rendered input."""

    @abstractmethod
    def remove(self, leftover: Leftover) -> None: ...


class Recreates(ABC):
    def fences_for(self, instance: Instance, observation: Observation) -> Sequence[Fence]:
        """The flags to set while this instance is recreated, without any that are set already."""
        return ()

    def set_fence(self, fence: Fence, raised: bool) -> None:  # noqa: B027
        """Safe to call twice. Lifting a fence whose instance or node is gone is no error."""

    def data_at_risk(self, instance: Instance) -> str | None:
        """What recreating this instance would lose."""
        return None

    @abstractmethod
    def recreate(self, instance: Instance, version: Version) -> None:
        """Replace one instance, and return once the old one is gone."""


class Destroys(ABC):
    @abstractmethod
    def doomed(self) -> Sequence[str]:
        """What `destroy` would remove; empty if nothing is there."""

    @abstractmethod
    def destroy(self) -> None:
        """Remove it, and return once it is gone. Raises `Refused` when that needs more consent."""
