"""The whole command line within the test's own process, which saves starting Python each time."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from deployer.cli import launch, main
from deployer.clock import Clock
from testkit.harness import FOREIGN, Run


@pytest.fixture
def deployer(tmp_path, monkeypatch):
    """Runs in `tmp_path`, with a home and a state directory there."""
    for name in list(os.environ):
        if name.startswith(FOREIGN) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DEPLOYER_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setattr(launch, "halting_clock", Clock)
    monkeypatch.chdir(tmp_path)

    def call(*words, **env):
        done = CliRunner().invoke(main, list(map(str, words)), env=env, catch_exceptions=False)
        assert "could not report" not in done.stderr
        return Run(done.exit_code, done.stdout, done.stderr)

    return call


def write_plan(*steps, **keys):
    Path("plan.yaml").write_text(json.dumps({"name": "shop", **keys, "steps": steps}, indent=1))


def shell(script, name="web", rollback=None, **keys):
    undo = {"rollback": ["sh", "-c", rollback]} if rollback else {}
    return {"name": name, "command": {"run": ["sh", "-c", script], **undo}, **keys}
