"""What needs the real process: signals, and what reaches its streams and its state directory."""

import base64
import signal

import pytest

from integration.steamcmd.fixtures import is_alive
from testkit.waiting import eventually

FAMILY = "trap '' TERM; sleep 600 & echo $$ $! > pids.new; mv pids.new pids; "


def family(project):
    eventually((project.path / "pids").exists)
    return [int(pid) for pid in (project.path / "pids").read_text().split()]


@pytest.mark.parametrize("wrapper", [[], ["timeout", "600"]], ids=["plain", "in a group of its own"])
@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_the_whole_group_ends_with_deployer(project, wrapper, number, code):
    project.plan({"command": {"run": [*wrapper, "sh", "-c", FAMILY + "wait"]}})
    started = project.start("run", "plan.yaml")
    pids = family(project)
    started.process.send_signal(number)
    started.finish().expect(code)
    eventually(lambda: not any(map(is_alive, pids)))


def test_a_child_that_holds_the_output_open_ends_with_the_command(project):
    project.plan({"command": {"run": ["sh", "-c", FAMILY]}})
    project.run().expect(0, "deployed")
    eventually(lambda: not any(map(is_alive, family(project))))


def test_a_run_after_a_kill_does_not_repeat_what_completed(project):
    project.plan(
        {"name": "migrate", "command": {"run": ["sh", "-c", "echo once >> migrated"]}},
        {"name": "web", "command": {"run": ["sh", "-c", f"test -f pids || {{ {FAMILY} wait; }}"]}},
    )
    started = project.start("run", "plan.yaml")
    family(project)
    started.process.kill()
    started.finish()
    assert project.run().expect(0, "deployed").result["release"] == 1
    assert (project.path / "migrated").read_text() == "once\n"


@pytest.mark.parametrize("as_json", [True, False])
def test_secrets_and_control_codes_do_not_get_out(project, as_json):
    secret = 'hunter"2/&' + "x" * 60
    project.write(
        "leak.sh",
        r"""
        echo "$TOKEN"; printf %s "$TOKEN" | base64
        printf '::add-mask::a\n##[error]b\n\033]0;title\007\033[2J\377\n'
        exit 1
        """,
    )
    command = {"run": ["sh", "leak.sh", "{{ token }}"], "env": {"TOKEN": "{{ token }}"}}
    project.plan({"command": command}, secrets={"token": {"env": "TOKEN"}})
    run = project.deployer("run", "plan.yaml", env={"TOKEN": secret}, json=as_json).expect(1)
    files = [file for file in (project.home / "state").rglob("*") if file.is_file()]
    everything = run.text + "".join(file.read_text() for file in files)
    assert "***" in run.text and "a secret is in an argument list" in run.text
    assert "hunter" not in everything and base64.b64encode(secret.encode()).decode()[:20] not in everything
    assert not any(mark in run.text for mark in ("\x1b", "\x07", "##[", "\n::"))
    assert files and {file.stat().st_mode & 0o777 for file in files} == {0o600}
