"""Many requests at once, on threads that never keep an interrupted run from ending."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

WORKERS = 12


def each(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The results, in order. After an error no more work starts, and it is raised once the rest has ended."""
    waiting = deque(enumerate(items))
    if len(waiting) < 2:
        return [work(item) for _, item in waiting]
    results: dict[int, R] = {}
    errors: list[BaseException] = []

    def serve() -> None:
        with suppress(IndexError):
            while not errors:
                position, item = waiting.popleft()
                try:
                    results[position] = work(item)
                except BaseException as error:
                    errors.append(error)

    threads = [threading.Thread(target=serve, daemon=True) for _ in range(min(WORKERS, len(waiting)))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return [results[position] for position in range(len(results))]
