"""Where a step's record and lock are kept: two slots of text, each written by compare-and-swap."""

import base64
import json
import os
import re
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from deployer.contracts.values import digest
from deployer.errors import Refused
from deployer.files import write_atomically

Slot = Literal["record", "lock"]
_COMPRESS_ABOVE = 16_000
_COMPRESSED = "zlib:"


@dataclass(frozen=True)
class Stored:
    text: str
    revision: str


class Conflict(Exception):
    """The slot is not as the writer last read it."""


class Store(ABC):
    """Each method makes one attempt and may raise `Transient`; the engine retries and looks up."""

    capacity = 900_000  # characters in a slot
    lease_seconds = 45.0  # a lock is renewed after a third of this

    @abstractmethod
    def read(self, slot: Slot) -> Stored | None: ...

    @abstractmethod
    def write(self, slot: Slot, text: str, replaces: Stored | None) -> Stored:
        """Raises `Conflict` unless the slot still holds `replaces`."""

    @abstractmethod
    def delete(self, slot: Slot, stored: Stored) -> None:
        """Raises `Conflict` if the slot holds something else. An empty slot is no error."""

    def sibling(self, name: str) -> "Store | None":
        """Another record and lock in the same place, for a step that has no platform. None if it holds no others."""
        return None

    @property
    def knows_the_time(self) -> bool:
        """Whether `now` is right before anything has been read, so that a free lock can be taken with one call."""
        return False

    def now(self) -> float:
        """Unix time on a clock that every holder of the lock shares: the server's, if it has one."""
        return time.time()


@dataclass(frozen=True)
class Location:
    """The resolved target of a step."""

    key: str  # unique among all targets, so it includes the server's address
    label: str
    store: Store | None  # None: the state directory
    name: str | None = None  # what `--name` and `--namespace` take to find it with no plan
    namespace: str | None = None


def pack(text: str) -> str:
    if len(text) <= _COMPRESS_ABOVE:
        return text
    return _COMPRESSED + base64.b64encode(zlib.compress(text.encode())).decode()


def unpack(text: str) -> Any:
    """The JSON value in a slot. Raises `ValueError`."""
    try:
        packed = text.startswith(_COMPRESSED)
        return json.loads(zlib.decompress(base64.b64decode(text.removeprefix(_COMPRESSED))) if packed else text)
    except zlib.error as error:
        raise ValueError(str(error)) from error


def state_directory() -> Path:
    import platformdirs

    return Path(os.environ.get("DEPLOYER_STATE_DIR") or platformdirs.user_state_dir("deployer")).absolute()


class FolderStore(Store):
    """Two files in a folder."""

    advice = ""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, slot: Slot) -> Stored | None:
        try:
            text = (self.folder / slot).read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unusable(error) from error
        return Stored(text, digest(text))

    def write(self, slot: Slot, text: str, replaces: Stored | None) -> Stored:
        with self._exclusive():
            if self.read(slot) != replaces:
                raise Conflict
            write_atomically(self.folder / slot, text.encode())
        return Stored(text, digest(text))

    def delete(self, slot: Slot, stored: Stored) -> None:
        with self._exclusive():
            if self.read(slot) not in (stored, None):
                raise Conflict
            (self.folder / slot).unlink(missing_ok=True)

    def sibling(self, name: str) -> "FolderStore":
        return FolderStore(self.folder / "steps" / _folder_name(name))

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        import filelock

        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with filelock.FileLock(self.folder / "writing", timeout=10, mode=0o600):
                yield
        except OSError as error:
            raise self._unusable(error) from error

    def _unusable(self, error: OSError) -> Refused:
        return Refused("state-directory", f"cannot use the state directory {self.folder}: {error}{self.advice}")


class LocalStore(FolderStore):
    """A folder in this machine's state directory."""

    advice = ". Set DEPLOYER_STATE_DIR to another"

    def __init__(self, key: str) -> None:
        super().__init__(state_directory() / _folder_name(key))


def _folder_name(key: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9]+", "-", key).strip("-")[-60:]
    return f"{readable}-{digest(key)[:12]}"
