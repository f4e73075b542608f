"""`deployer.run`, for programs."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from deployer.commands import run as command
from deployer.engine.execute import execute
from deployer.engine.request import Request
from deployer.plan.variables import Inputs
from deployer.report.events import Reporter
from deployer.report.result import Result


def run(
    plan: str | os.PathLike[str],
    *,
    variables: Mapping[str, Any] | None = None,
    var_files: Iterable[str | os.PathLike[str]] = (),
    allow: Iterable[str] = (),
    lock_wait: float = 0.0,
    on_event: Callable[[dict[str, Any]], None] | None = None,
) -> Result:
    """Do what `deployer run` does. Prints nothing, and reports trouble in the result instead of raising."""
    inputs = Inputs(variables or {}, [Path(file) for file in var_files])
    request = Request(Path(plan), inputs, allow=frozenset(allow), lock_wait=lock_wait)
    return execute("run", command.run, request, Reporter([on_event] if on_event else []))
