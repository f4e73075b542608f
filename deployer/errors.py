"""The few kinds of trouble that decide retries and exit codes. Targets translate at their edge."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """A mistake in the user's input, and where to find it."""

    message: str
    file: str | None = None
    line: int | None = None
    hint: str | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        text = f"{place}: {self.message}" if place else self.message
        return f"{text}. {self.hint}" if self.hint else text


@dataclass(frozen=True)
class Evidence:
    """The platform's own words about a failure: events, or the tail of a log."""

    title: str
    text: str


class DeployerError(Exception):
    """Expected trouble. `reason` is a stable word for scripts, `cause` a sentence for people."""

    def __init__(self, reason: str, cause: str, evidence: Sequence[Evidence] = ()) -> None:
        super().__init__(cause)
        self.reason = reason
        self.cause = cause
        self.evidence = list(evidence)


class Invalid(DeployerError):
    """A bad plan, template or usage."""

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = list(dict.fromkeys(p if isinstance(p, Problem) else Problem(p) for p in problems))
        super().__init__("invalid", "\n".join(map(str, self.problems)))


class Refused(DeployerError):
    """A guard or the platform said no. `retryable` means that the same request may work later."""

    def __init__(self, reason: str, cause: str, *, retryable: bool = False, next: str | None = None) -> None:
        super().__init__(reason, cause)
        self.retryable = retryable
        self.next = next  # the command that gets past it


class Unreachable(Refused):
    """Retries ran out. It says nothing about the state of the target."""

    def __init__(self, cause: str) -> None:
        super().__init__("unreachable", cause, retryable=True)


class Failed(DeployerError):
    """The version is not healthy. `suspects` are the IDs of the instances to blame, if any."""

    def __init__(
        self, reason: str, cause: str, evidence: Sequence[Evidence] = (), suspects: Sequence[str] = ()
    ) -> None:
        super().__init__(reason, cause, evidence)
        self.suspects = list(suspects)


class NeedsAttention(DeployerError):
    """No further change is safe without a person."""


class Unfinished(NeedsAttention):
    """The platform may still be working. The release stays open, so that the next run carries it on."""


class LockLost(NeedsAttention):
    """Another run holds the lock now, so this one may write nothing more."""

    def __init__(self, cause: str) -> None:
        super().__init__("lock-lost", cause)


class Transient(Exception):
    """One attempt failed in a way that another may not. A write may still have landed."""

    def __init__(self, cause: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that an answer asks for. The name is in lower case, as a WebSocket's handshake gives it."""
    asked = headers.get("retry-after", "")
    return float(asked) if asked.isdecimal() else None


class Interrupted(BaseException):
    """A signal asked the run to stop. Not an `Exception`, so that no handler swallows it."""


def expected(error: BaseException) -> DeployerError:
    """Any error as one of ours. What nobody foresaw needs attention."""
    if isinstance(error, DeployerError):
        return error
    if isinstance(error, Transient):
        return Unreachable(str(error))
    where = Evidence("where it happened", "".join(traceback.format_tb(error.__traceback__)))
    return NeedsAttention("bug", f"a bug in deployer: {type(error).__name__}: {error}", [where])
