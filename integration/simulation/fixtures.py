"""What the tests on simulators share."""

import contextlib
import io
import os
import signal
from unittest import mock

import pytest

from testkit.harness import Run, clean_environment

_HANDLED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@pytest.fixture
def in_process(project):
    """`project.deployer` and `project.run` save the start of a Python. `project.start` still makes a process."""
    from deployer.cli import main

    def deployer(*args, env=None, json=True):
        own = {**clean_environment(project.home), "DEPLOYER_STATE_DIR": str(project.home / "state")}
        handlers, out, err = [signal.getsignal(number) for number in _HANDLED], _stream(), _stream()
        try:
            with (
                mock.patch.dict(os.environ, {**own, **project.env, **(env or {})}, clear=True),
                mock.patch.multiple("sys", stdin=io.StringIO(), stdout=out, stderr=err),
                contextlib.chdir(project.path),
                pytest.raises(SystemExit) as ended,
            ):
                main([*map(str, args), *["--output", "json"] * json])
        finally:
            for number, handler in zip(_HANDLED, handlers, strict=True):
                signal.signal(number, handler)
        return Run(ended.value.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())

    project.deployer = deployer


def _stream():
    return io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
