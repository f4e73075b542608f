"""A `cached_property` for objects that threads share, and whose properties make requests.

Python 3.11's has one lock for all instances, so steps would wait for each other. Later ones have no lock at all.
"""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property  # noqa: TID251
else:

    class cached_property:
        """Computed once for each instance. A thread that asks meanwhile waits for that."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute = compute
            self._locks: dict[int, threading.RLock] = {}
            self.__doc__ = compute.__doc__

        def __set_name__(self, owner: type, name: str) -> None:
            self._name = name

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            values = vars(instance)
            try:
                with self._locks.setdefault(id(instance), threading.RLock()):
                    if self._name not in values:
                        values[self._name] = self._compute(instance)
                    return values[self._name]
            finally:
                self._locks.pop(id(instance), None)
