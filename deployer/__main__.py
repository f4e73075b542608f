"""The `deployer` program."""

import atexit
import os
import sys
from contextlib import suppress

from deployer.cli import main


def program() -> None:
    """Leaves without unloading libraries: a watch still in OpenSSL could crash that, and spoil the exit code."""
    codes: list[int] = []

    @atexit.register  # the first to be registered is the last to run
    def leave() -> None:
        for code in codes:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with suppress(OSError, ValueError):
                    stream.flush()
            os._exit(code)

    try:
        main()
    except SystemExit as ended:
        codes += [ended.code] if isinstance(ended.code, int) else []
        raise


if __name__ == "__main__":
    program()
