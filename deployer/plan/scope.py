"""The names that a template can use, and a note of what it did with them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from deployer.documents import leaves
from deployer.fields import as_text
from deployer.report.masking import Masker


@dataclass(frozen=True)
class Scope:
    variables: Mapping[str, Any]
    secrets: Mapping[str, Any] = field(default_factory=dict, repr=False)
    masker: Masker = field(default_factory=Masker)
    used: set[str] = field(default_factory=set)  # the secrets that templates have asked for
    forgiving: bool = False  # the secrets are stand-ins, so a part that is missing from one is no mistake

    @property
    def values(self) -> dict[str, Any]:
        return {**self.variables, **self.secrets}


@dataclass
class Trace:
    """What one rendering looked up, and each text that it printed or gave to a filter or method."""

    names: set[str] = field(default_factory=set)
    texts: list[str] = field(default_factory=list)


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing() -> Iterator[Trace]:
    token = _current.set(trace := Trace())
    try:
        yield trace
    finally:
        _current.reset(token)


def note_name(name: str) -> None:
    if trace := _current.get():
        trace.names.add(name)


def note_value(value: Any) -> None:
    if trace := _current.get():
        trace.texts += [str(as_text(leaf)) for _, leaf in leaves(value) if isinstance(leaf, str | int | float)]
