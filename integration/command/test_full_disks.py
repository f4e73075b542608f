"""Output and records that cannot be written."""

import os
import subprocess
import sys

import pytest

from testkit.harness import clean_environment
from testkit.tools import Unavailable


def in_a_shell(project, command, redirect):
    env = {**clean_environment(project.home), "DEPLOYER_STATE_DIR": str(project.home / "state")}
    script = f'exec "$0" -m deployer {command} plan.yaml {redirect}'
    return subprocess.run(
        ["sh", "-c", script, sys.executable], cwd=project.path, env=env, capture_output=True, text=True
    )


@pytest.mark.parametrize("redirect", [">/dev/full", ">&-", "-o json >/dev/full"])
def test_a_report_that_is_lost_fails_but_a_deploy_keeps_its_own_exit_code(project, redirect):
    project.plan({"command": {"run": ["true"]}})
    for command, code in (("render", 2), ("diff", 2), ("run", 0), ("status", 2)):
        done = in_a_shell(project, command, redirect)
        assert (done.returncode, "could not write the output" in done.stderr) == (code, True), done.stderr
        assert "Error" not in done.stderr


def test_a_migration_is_not_repeated_while_its_record_cannot_be_written(project):
    if os.geteuid():
        raise Unavailable("a small file system needs root")
    state = project.home / "state"
    state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", state], check=True)
    try:
        script = f"echo ran >> log; [ -e roomy ] || cat /dev/zero > {state}/filler; true"
        project.plan({"command": {"run": ["sh", "-c", script]}, "when": "changed"})
        project.run().expect(4)
        for _ in range(2):
            assert project.run().expect(3).result["reason"] == "state-directory"
        assert (project.path / "log").read_text() == "ran\n"
    finally:
        subprocess.run(["umount", state], check=True)
