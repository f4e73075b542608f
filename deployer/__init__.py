"""Guarded deploys. The Python interface is the names in `__all__`, and `deployer.sdk` for new targets and checks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deployer.commands.api import run
    from deployer.report.result import Outcome, Result, StepResult

__all__ = ["Outcome", "Result", "StepResult", "run"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `deployer --help` stays quick.
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("deployer.commands.api" if name == "run" else "deployer.report.result"), name)
