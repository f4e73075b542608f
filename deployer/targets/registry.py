"""Targets and checks are found through entry points, and imported only when a plan names them."""

from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any, cast

from deployer.contracts.protocols import Target


@cache
def _entry_points() -> EntryPoints:
    return cast(EntryPoints, entry_points().select())  # Python 3.11 declares a mapping of groups


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in sorted(_entry_points().select(group=f"deployer.{group}"), key=str)}


def target_names() -> list[str]:
    return list(installed("targets"))


def target_type(name: str) -> type[Target[Any]]:
    loaded: type[Target[Any]] = installed("targets")[name].load()
    return loaded
