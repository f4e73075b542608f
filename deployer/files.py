"""Replacing a file so that a kill cannot leave half of it, and reading the end of a log."""

import os
from pathlib import Path
from typing import IO

LOG_TAIL_BYTES = 16_384


def write_atomically(path: Path, content: bytes) -> None:
    """Only its owner can read it. The caller keeps other writers out."""
    draft = path.with_name(f"{path.name}.partial")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_tail(log: IO[bytes]) -> str:
    """The whole lines in its last `LOG_TAIL_BYTES`."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
    return decode_tail(log.read(LOG_TAIL_BYTES))


def decode_tail(content: bytes) -> str:
    """Without a first line that may have been cut: it could hold the end of a secret, which masking would not know."""
    whole = content.partition(b"\n")[2] if len(content) >= LOG_TAIL_BYTES else content
    return whole.decode(errors="replace")
