"""`platform` is each target in turn. To narrow it: `@pytest.mark.parametrize("platform", NAMES, indirect=True)`."""

import importlib
from contextlib import ExitStack

import pytest

from testkit.harness import Project

NAMES = ("command", "steamcmd", "bosh", "cloudify", "nomad", "kubernetes", "helm")


def adaptor(name):
    return getattr(importlib.import_module(f"integration.platforms.{name}"), name.capitalize())


def names_with(ability):
    """Such as `has_canaries` or `recreates`."""
    return [name for name in NAMES if getattr(adaptor(name), ability)]


@pytest.fixture
def open_platform(request, tmp_path_factory):
    """Gives a new application, with a project of its own, for a target's name or for a class of `Platform`."""
    with ExitStack() as stack:

        def open_one(kind):
            project = Project(tmp_path_factory.mktemp("platform") / "project")
            project.path.mkdir()
            platform = (adaptor(kind) if isinstance(kind, str) else kind)(project, request.getfixturevalue)
            stack.enter_context(platform.cleanup)
            platform.cleanup.callback(_end_runs, project)
            return platform

        yield open_one


@pytest.fixture(params=NAMES)
def platform(request, open_platform):
    return open_platform(request.param)


def _end_runs(project):
    for run in project.started:
        run.process.kill()
        run.process.wait()
