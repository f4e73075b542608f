"""What the engine gives a target or a check: files, the record, retries, the wait loop and the output."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import NonNegativeInt

from deployer.clock import Clock
from deployer.contracts.values import Fence, Observation, Signal, Version
from deployer.fields import Duration, Settings
from deployer.report.events import Reporter
from deployer.retry import Retry

Delimiters = Literal["curly", "square"]


class Wait(Settings):
    timeout: Duration | None = None
    """Time without progress. Default: the spec's own deadline, else one that suits the target."""
    deadline: Duration | None = None
    """Total time for the step. A rollback gets the same again."""
    stable_for: Duration | None = None
    """How long instances must stay healthy. Default: the spec's own setting, else 10s."""
    blocked_for: Duration = 30.0
    """How long to bear a state that only someone else can clear, such as no room."""
    restarts: NonNegativeInt = 1
    """Crashes forgiven for each instance."""


@dataclass(frozen=True)
class Policy:
    """What the plan and the command line ask of a step, beside its target's own settings."""

    wait: Wait = field(default_factory=Wait)
    checked: bool = False  # the step has checks
    manual: bool = False  # promote: manual
    when: Literal["changed", "always"] | None = None
    force: bool = False  # deploy again although nothing changed
    allow: frozenset[str] = frozenset()
    local_state: bool = False  # the record is kept in the state directory, on request
    follows: bool = False  # other steps run first, and may bring what this one needs
    has_plan: bool = True  # False for a target that is named on the command line
    recorded_step: str | None = None  # where a record, not a person, named the target: what its step was stored as
    previews: bool = False  # the command is `diff`, whose account may have no right to write
    keep: int | None = None  # `prune.keep`, if the plan sets it


class Sources(Protocol):
    """The files that a plan names."""

    @property
    def plan_file(self) -> Path: ...

    @property
    def base(self) -> Path: ...

    @property
    def variables(self) -> Mapping[str, Any]:
        """The plan's variables, without its secrets."""

    @property
    def complete(self) -> bool:
        """False when stand-ins replace variables or secrets, as they may for status or rollback."""

    def path(self, name: str) -> Path: ...

    def read(self, name: str | Path, delimiters: Delimiters = "curly") -> str:
        """The file's text, rendered if its name ends in .j2. Raises `Invalid`."""

    def require_known(self, text: str) -> None:
        """Raises `Invalid` if the text depends on a variable or secret that was not given."""


class Journal(Protocol):
    """A target's view of the step's record. It is readable once `locate` has returned."""

    @property
    def release(self) -> int:
        """The number of the release under way."""

    @property
    def attempt(self) -> str:
        """A token for this deploy of this input. A run that resumes a killed one has the same."""

    @property
    def unfinished(self) -> bool:
        """An earlier run ended without settling its change, and no longer holds the lock."""

    @property
    def noted(self) -> Version | None:
        """What `note` last stored for this attempt, in this run or in the one that it resumes."""

    @property
    def last_good(self) -> Version | None: ...

    @property
    def versions(self) -> Sequence[Version]:
        """Every version that the record mentions, newest first."""

    @property
    def owned(self) -> frozenset[str]: ...

    @property
    def fences(self) -> Sequence[Fence]:
        """The flags that deployer set and has not yet lifted."""

    @property
    def memo(self) -> Mapping[str, Any]: ...

    def note(self, version: Version | None) -> None:
        """Store the version being applied: as soon as it is known, or before the first of many writes.

        None takes that back, when the platform then refuses the only write.
        """

    def own(self, ids: Iterable[str]) -> None:
        """Store that these things are the plan's, before making them. Only they can be pruned."""

    def remember(self, key: str, value: Any) -> None:
        """Store a small fact that cannot be observed. None forgets it."""

    def deferring(self) -> AbstractContextManager[None]:
        """What is stored within it waits for the next write. Call `save` before a change that depends on it."""

    def save(self) -> None:
        """Write what was deferred, if no other write has done so."""


class WaitLoop(Protocol):
    def __call__(
        self, look: Callable[[], Observation], signals: Sequence[Signal] = (), *, poll: float = ...
    ) -> Observation:
        """Look until the state is healthy or canaries-ready, and stays so. Raises `Failed` otherwise.

        With no signals it polls, backing off up to `poll` seconds.
        """


@dataclass(frozen=True)
class Context:
    plan: str
    step: str
    sources: Sources
    policy: Policy
    clock: Clock
    retry: Retry
    journal: Journal
    wait: WaitLoop
    checkpoint: Callable[[], None]  # raises if the lock is lost or the run interrupted
    reporter: Reporter
    stored_as: str  # the step's name when its record was made; renaming the step does not change it
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)  # for the step's result
    others_will_apply: Callable[[str], Any] = lambda key: None  # `Target.will_apply`, asked of the plan's other steps
    # The number and variables of the plan's newest good release before the one under way.
    previous_release: Callable[[], tuple[int, Mapping[str, Any]] | None] = lambda: None

    def allows(self, guard: str) -> bool:
        return guard in self.policy.allow

    def hide(self, secret: str | None) -> None:
        self.reporter.masker.hide(secret or "")

    def say(self, message: str) -> None:
        self.reporter.emit("note", self.step, message)

    def log(self, line: str) -> None:
        """Pass on a line of someone else's output."""
        self.reporter.emit("log", self.step, line)

    def warn(self, message: str) -> None:
        """Say it now, and again in the summary."""
        if message not in self.warnings:
            self.warnings.append(message)
            self.reporter.emit("warning", self.step, message)

    @contextmanager
    def tolerating(self, what: str) -> Iterator[None]:
        """For work whose failure must not change the outcome."""
        try:
            yield
        except Exception as error:
            self.warn(f"could not {what}: {error}")
