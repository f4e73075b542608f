"""Report files, which only their owner may read."""

import os
import stat
from pathlib import Path
from typing import TextIO


def open_private(path: Path) -> TextIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    file = os.fdopen(descriptor, "w", encoding="utf-8", errors="backslashreplace")
    if stat.S_ISREG(os.fstat(descriptor).st_mode):  # it may have existed; /dev/null keeps its mode
        os.fchmod(descriptor, 0o600)
    return file


def write_private(path: Path, text: str) -> None:
    with open_private(path) as file:
        file.write(text)
