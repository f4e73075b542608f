"""Imported once, by the process that runs are forked from."""

import importlib
import pkgutil

import filelock  # noqa: F401
import platformdirs  # noqa: F401

import deployer

for module in pkgutil.walk_packages(deployer.__path__, "deployer."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
