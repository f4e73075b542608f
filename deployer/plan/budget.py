"""What one template may cost. A runaway is stopped before it takes the memory or the time."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from deployer.errors import Invalid

MAX_RENDERED_CHARACTERS = 64 * 1024 * 1024
MAX_OPERATIONS = 1_000_000
MAX_CPU_SECONDS = 5.0
_MAX_ALLOCATED = 16 * MAX_RENDERED_CHARACTERS  # all intermediate values together
# In characters: an entry of a list takes memory, and arithmetic on a huge number takes time.
_ENTRY = 32
_BIT = 1000
_FORMAT_FIELD = re.compile(r"%(?:\([^)]*\))?([-#+ .*\d]*)|\{[^:{}]*(?::((?:[^{}]|\{[^{}]*\})*))?")


class TooCostly(Invalid):
    """A `LimitExceeded` with its file and line, as the user is told."""


class LimitExceeded(Exception):
    """Raised within a template that goes past a limit."""


class Budget:
    def __init__(self) -> None:
        self._operations = 0
        self._allocated = 0
        self._end = time.thread_time() + MAX_CPU_SECONDS

    def count_operation(self, weight: int = 1) -> None:
        """For each round of a loop, filter and call."""
        self._operations += weight
        if self._operations > MAX_OPERATIONS:
            raise LimitExceeded(f"it loops or calls more often than the limit of {MAX_OPERATIONS:,} times")
        if self._operations % 64 < weight:
            self.check_time()

    def check_time(self) -> None:
        if time.thread_time() > self._end:
            raise LimitExceeded(f"it computes for longer than the limit of {MAX_CPU_SECONDS:g}s")

    def count_size(self, size: int) -> None:
        if size < _ENTRY * 32:
            return
        self._allocated += size
        if size > MAX_RENDERED_CHARACTERS or self._allocated > _MAX_ALLOCATED:
            raise LimitExceeded(f"it makes more text than the limit of {MAX_RENDERED_CHARACTERS >> 20} MiB")
        self.check_time()


current: ContextVar[Budget] = ContextVar("budget")


@contextmanager
def budgeted() -> Iterator[None]:
    token = current.set(Budget())
    try:
        yield
    finally:
        current.reset(token)


def size_of(value: Any) -> int:
    """Written out, so that a list which holds another twice counts it twice. Stops past the limit."""
    size, pending = 0, [value]
    while pending and size <= MAX_RENDERED_CHARACTERS:
        item = pending.pop()
        if isinstance(item, str | bytes):
            size += len(item)
        elif isinstance(item, int):
            size += item.bit_length() * (_BIT if item.bit_length() > 64 else 1)
        elif isinstance(item, list | tuple | dict):
            size += _ENTRY * len(item)
            pending += [*item, *item.values()] if isinstance(item, dict) else item
    return size


def size_of_operation(operator: str, left: Any, right: Any) -> int:
    if operator == "%" and isinstance(left, str | bytes):
        return size_of_call("format", left, right if isinstance(right, tuple) else [right], {})
    if operator == "**" and isinstance(left, int) and isinstance(right, int):
        return (abs(left).bit_length() - 1) * right * _BIT
    if operator == "*":
        for repeated, times in ((left, right), (right, left)):
            if isinstance(repeated, str | bytes | list | tuple) and isinstance(times, int):
                return size_of(repeated) * times
    if operator == "+" and isinstance(left, list):  # a loop that collects entries must not measure them all each time
        return 8 * len(left) + size_of(right)
    return size_of(left) + size_of(right)


def size_of_call(name: str, subject: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    """An estimate for the filters and methods whose result can be far larger than their input; else 0."""
    given = [*args, *kwargs.values()]
    number = max((abs(value) for value in given if isinstance(value, int)), default=0)
    longest = max((len(value) for value in given if isinstance(value, str | bytes)), default=0)
    length = _length(subject)
    text = subject if isinstance(subject, str) else None
    match name:
        case "center" | "ljust" | "rjust" | "zfill" | "to_bytes":
            return number
        case "batch" | "slice":
            return number * (_ENTRY + size_of(given))
        case "round":
            return number * _BIT
        case "list" | "sort" | "split" | "rsplit" | "splitlines" if length > MAX_RENDERED_CHARACTERS // 4:
            return length * _ENTRY
        case "indent" | "expandtabs":
            places = text.count("\t") + len(text.splitlines()) if text is not None else size_of(subject)
            return places * max(number, longest)
        case "tojson":
            return size_of(subject) * max(number, longest) // 8
        case "wordwrap" | "urlize" | "sum":  # slow enough on a large input to need a lower limit
            return size_of(subject) * (_ENTRY + longest) * (length if name == "sum" and given else 1)
        case "replace":
            old = next(iter(args), None)
            return (text.count(old) if text is not None and isinstance(old, str) else size_of(subject)) * size_of(given)
        case "join":  # as a filter and as a method, which swap the list and the separator
            return length * max(map(_length, given), default=0)
        case "translate":
            return length * size_of(given)
        case "format" | "format_map":
            return _size_of_format(str(subject), given)
    return 0


def _length(value: Any) -> int:
    return len(value) if isinstance(value, str | bytes | list | tuple | dict | range) else 0


def _size_of_format(pattern: str, values: Sequence[Any]) -> int:
    flat = [item for value in values for item in (value.values() if isinstance(value, dict) else [value])]
    widest = max((abs(int(v)) for v in flat if isinstance(v, int) or (isinstance(v, str) and v.isdecimal())), default=0)
    size, largest = 0, max(map(size_of, values), default=0)
    for old_style, new_style in _FORMAT_FIELD.findall(pattern):
        spec = old_style + new_style
        size += largest + sum(int(digits[:20]) for digits in re.findall(r"[1-9]\d*", spec))
        size += widest if "*" in spec or "{" in spec else 0
    return size
