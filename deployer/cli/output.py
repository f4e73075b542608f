"""Which formats a command's events are written in."""

import io
import os
import sys
from typing import Any

from deployer.report.events import Reporter, Sink
from deployer.report.streams import JsonLines, PlainProgress, Summary


def reporter_for(options: dict[str, Any]) -> Reporter:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if options["output"] == "json":
        return Reporter([JsonLines(sys.stdout)])
    return Reporter([_progress(options["output"]), Summary(sys.stdout)])


def _progress(output: str) -> Sink:
    if output == "auto" and sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb":
        from deployer.report.live import LiveProgress

        return LiveProgress()
    return PlainProgress(sys.stderr)
