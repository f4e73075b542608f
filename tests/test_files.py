import io
from pathlib import Path

import pytest

from deployer.files import LOG_TAIL_BYTES, read_tail, write_atomically


def test_a_file_is_replaced_whole_and_is_private(tmp_path):
    file = tmp_path / "note"
    file.write_text("an older and longer text")
    write_atomically(file, b"new")
    assert (file.read_text(), file.stat().st_mode & 0o777, list(tmp_path.iterdir())) == ("new", 0o600, [file])


def test_a_write_that_fails_leaves_only_the_old_file(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("no space")

    file = tmp_path / "note"
    file.write_text("old")
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(OSError, match="no space"):
        write_atomically(file, b"new")
    assert (file.read_text(), list(tmp_path.iterdir())) == ("old", [file])


def test_a_tail_never_starts_within_a_line():
    rest = b"x" * (LOG_TAIL_BYTES - 5)
    assert read_tail(io.BytesIO(b"password=hunter22\n" + rest)) == rest.decode()
    assert read_tail(io.BytesIO(b"first\nsecond \xff")) == "first\nsecond \ufffd"
