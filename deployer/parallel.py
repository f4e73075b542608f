"""Running work on threads that never keep an interrupted run from ending.

`ThreadPoolExecutor` cannot do that: Python waits for its threads on exit, however long their calls hang.
"""

import threading
from collections.abc import Callable, Collection, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

WORKERS = 12


class Task(Generic[R]):
    """One call in the background, started at once. `done` is set when it has returned or raised."""

    def __init__(self, work: Callable[[], R]) -> None:
        self.done = threading.Event()
        self._error: BaseException | None = None
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def result(self) -> R:
        """Wait for the call, and return or raise what it did."""
        self.done.wait()
        if self._error:
            raise self._error
        return self._value

    def _run(self, work: Callable[[], R]) -> None:
        try:
            self._value = work()
        except BaseException as error:
            self._error = error
        self.done.set()


def each(
    work: Callable[[T], R],
    items: Iterable[T],
    limit: int = WORKERS,
    may_start: Callable[[T, Collection[T], Collection[T]], bool] = lambda item, running, unfinished: True,
) -> list[R]:
    """Run `work` on at most `limit` items at a time, and return the results in the items' order.

    `may_start(item, running, unfinished)` can hold an item back, and is asked again whenever work ends.
    An item that it never lets start is left out. After an error nothing new starts, and the error is
    raised once the running work has ended.
    """
    waiting = dict(enumerate(items))
    unfinished = dict(waiting)
    running: dict[int, T] = {}
    results: dict[int, R] = {}
    errors: list[BaseException] = []
    changed = threading.Condition()

    def take() -> int | None:
        with changed:
            while waiting and not errors:
                for position, item in waiting.items():
                    if may_start(item, running.values(), unfinished.values()):
                        running[position] = waiting.pop(position)
                        return position
                if not running:
                    break
                changed.wait()
        return None

    def serve() -> None:
        try:
            while (position := take()) is not None:
                results[position] = work(running[position])
                with changed:
                    del running[position], unfinished[position]
                    changed.notify_all()
        except BaseException as error:
            with changed:
                errors.append(error)
                changed.notify_all()

    if (workers := min(limit, len(waiting))) > 1:
        for task in [Task(serve) for _ in range(workers)]:
            task.result()
    else:
        serve()
    if errors:
        raise errors[0]
    return [results[position] for position in sorted(results)]
