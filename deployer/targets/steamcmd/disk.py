"""Small file operations that must survive a kill."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deployer.contracts.context import Context
from deployer.contracts.values import Observation, State
from deployer.errors import Refused


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused("file-error", f"cannot {doing}: {error}") from error


def copy(source: Path, destination: Path) -> None:
    """A link is copied as a link."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, destination, follow_symlinks=False)


def move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, destination)


def remove_tree(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def remove_empty_parents(path: Path, top: Path) -> None:
    for parent in path.parents:
        if parent == top or parent.is_symlink() or not parent.is_dir() or any(parent.iterdir()):
            return
        parent.rmdir()


@contextmanager
def exclusively(context: Context, file: Path, what: str) -> Iterator[None]:
    """Queue behind any other run on this machine, whatever its plan or state directory."""
    import filelock

    lock = filelock.FileLock(file, mode=0o600)

    def look() -> Observation:
        with translated(f"lock {what}"):
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                # Its holder has deadlines of its own.
                waiting = f"waiting for another run to finish with {what}"
                return Observation(State.PROGRESSING, waiting, progress=context.clock.monotonic())
        return Observation(State.HEALTHY, f"{what} is free")

    if look().state is not State.HEALTHY:
        context.wait(look, poll=1)
    try:
        yield
    finally:
        lock.release()
