"""Running work on several steps at once, in the order that their needs allow."""

import queue
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from deployer.engine.step import StepRun


def schedule(
    steps: Sequence[StepRun],
    work: Callable[[StepRun], object],
    limit: int,
    needs: Callable[[StepRun], Collection[str]] = lambda step: (),
    stop: Callable[[], bool] = lambda: False,
) -> None:
    """Once `stop` is true or some work has raised, nothing new starts; what has started is finished."""
    waiting, unfinished = list(steps), {step.name for step in steps}
    running: Counter[str] = Counter()
    ended: queue.SimpleQueue[tuple[StepRun, BaseException | None]] = queue.SimpleQueue()
    errors: list[BaseException] = []

    def attempt(step: StepRun) -> None:
        try:
            work(step)
        except BaseException as error:  # raised again below, in the caller's thread
            ended.put((step, error))
        else:
            ended.put((step, None))

    while True:
        starting = []
        for step in [] if errors or stop() else waiting:
            room = running.total() < limit and running[step.spec.entry] < (step.spec.options.parallel or limit)
            if room and unfinished.isdisjoint(needs(step)):
                running[step.spec.entry] += 1
                starting.append(step)
        for step in starting:
            waiting.remove(step)
            if running.total() == 1:
                attempt(step)
            else:
                threading.Thread(target=attempt, args=(step,), daemon=True).start()
        if not running.total():
            break
        step, error = ended.get()
        running[step.spec.entry] -= 1
        unfinished.remove(step.name)
        errors += [error] if error else []
    if errors:
        raise errors[0]


def forwards(step: StepRun) -> Collection[str]:
    return step.spec.needs


def backwards(steps: Sequence[StepRun]) -> Callable[[StepRun], Collection[str]]:
    """A step waits for all that depend on it, directly or through others."""
    dependants: dict[str, set[str]] = {step.name: set() for step in steps}
    for step in reversed(steps):
        for name in step.spec.needs & dependants.keys():
            dependants[name] |= {step.name, *dependants[step.name]}
    return lambda step: dependants[step.name]
