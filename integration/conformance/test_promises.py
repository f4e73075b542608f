"""The six promises, for every target. What is asserted is read from the platform, not from deployer."""

import base64
import json
import stat
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from integration.platforms.base import SECRET
from integration.platforms.command import Command
from testkit.waiting import eventually

# A check that keeps a run waiting, with its version applied and its lock held, until the test lets it go.
GATE = {"checks": [{"command": ["sh", "-c", "touch at-gate; until [ -e open ]; do sleep 0.1; done"]}]}


def held_at_gate(subject, version, **release):
    subject.write(version, options=GATE, **release)
    run = subject.project.start("run", "plan.yaml")
    eventually(lambda: (subject.project.path / "at-gate").exists() or run.process.poll() is not None, 300)
    assert run.process.poll() is None, run.output()
    return run


def test_the_exit_code_is_true(subject):
    assert subject.deploy(1).expect(0, "deployed").step["verified"]
    subject.assert_settled(1)
    rollouts = subject.rollouts()
    subject.project.run().expect(0, "unchanged")
    assert subject.rollouts() == rollouts

    subject.sicken()
    run = subject.deploy(1, options={"wait": {"timeout": "5s", "blocked_for": "1s"}})
    assert run.code == (0 if subject.serves(1) else 4), run.text  # a target may cure it by its own means
    assert not subject.litter()


def test_a_failure_is_explained_and_undone(subject):
    subject.deploy(1).expect(0)
    step = subject.deploy(2, broken=True).expect(1, "rolled-back").step
    subject.assert_settled(1)
    assert subject.symptom in json.dumps([step["cause"], step["evidence"]])
    assert step["reason"] and step["verified"]


def test_nothing_that_a_kept_release_needs_is_pruned(subject):
    for version in (1, 2, 3):
        subject.deploy(version, keep=1).expect(0, "deployed")
        subject.assert_settled(version)
    assert not subject.prunes or subject.stored() - {3} == {2}
    subject.project.deployer("rollback", "plan.yaml").expect(0)
    subject.project.deployer("prune", "plan.yaml").expect(0)
    subject.assert_settled(2)


def test_a_killed_run_harms_nothing(subject):
    subject.deploy(1).expect(0)
    # Elsewhere the migration would be a `command` step, whose record stays on the machine that ran it.
    migration = subject.has_jobs or subject.local_state
    killed = held_at_gate(subject, 2, migration=migration)
    killed.process.kill()
    killed.finish()
    subject.project.write("open", "")
    subject.new_machine()
    assert subject.project.run().expect(0, "deployed").result["release"] == 2
    subject.assert_settled(2)
    assert subject.migrations() == [2] * migration


def test_one_writer_at_a_time_and_never_over_a_newer_change(subject):
    first = held_at_gate(subject, 1)
    second = subject.project.run().expect(3, "refused").result
    assert (second["reason"], second["retryable"]) == ("locked", True)
    assert f"pid {first.process.pid}" in second["cause"]

    observable = not isinstance(subject, Command)  # a command cannot tell what is deployed
    if observable:
        subject.deploy_by_hand(2)
    subject.project.write("open", "")
    first.finish().expect(4 if observable else 0)
    subject.assert_settled(2 if observable else 1)


def test_secrets_stay_out(subject):
    project = subject.project
    project.forks = False
    with argument_lists() as arguments:
        runs = [subject.deploy(1, secret=True).expect(0)]
        runs.append(subject.deploy(2, "--report", project.home / "report", secret=True, broken=True).expect(1))
    runs.append(project.deployer("render", "plan.yaml").expect(0))
    kept = [file for file in (project.home / "state").rglob("*") if file.is_file()]
    assert all(stat.S_IMODE(file.stat().st_mode) == 0o600 for file in kept)
    files = [file.read_bytes() for file in (*kept, *(project.home / "report").rglob("*")) if file.is_file()]
    assert files and any(b"plan.yaml" in found for found in arguments)
    for form in (SECRET.encode(), quote(SECRET, safe="").encode(), base64.b64encode(SECRET.encode())):
        assert not [found for found in (*arguments, *files, *(run.text.encode() for run in runs)) if form in found]


@contextmanager
def argument_lists():
    """Those of this process's descendants, sampled while the block runs."""
    seen, done = set(), threading.Event()

    def look_below(process):
        with suppress(OSError):
            for child in (pid for file in process.glob("task/*/children") for pid in file.read_text().split()):
                seen.add(Path(f"/proc/{child}/cmdline").read_bytes())
                look_below(Path(f"/proc/{child}"))

    def sample():
        while not done.wait(0.1):
            look_below(Path("/proc/self"))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield seen
    finally:
        done.set()
        sampler.join()
