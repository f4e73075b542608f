"""`deployer watch` as a process, on real git and real Nomad."""

import configparser
import json
import re
import shlex
import shutil
import signal
import string
import subprocess
import sys
from pathlib import Path

import pytest

from integration.nomad.jobs import CRASH, SLEEP, jobspec
from integration.pipelines.servers import Remote, get
from testkit.harness import ROOT, clean_environment
from testkit.tools import debian
from testkit.waiting import eventually


@pytest.fixture
def remote(tmp_path):
    return Remote(tmp_path / "remote")


def watch(project, remote, *options):
    return project.start("watch", "plan.yaml", "--repo", remote.path, "--ref", "main", *options)


def result_at(poller, commit):
    def found():
        assert poller.process.poll() is None, poller.output()
        events = [json.loads(line) for line in poller.output().split("\n")[:-1]]
        return next((e for e in events if e["event"] == "result" and e["commit"] == commit), None)

    return eventually(found, 180)


def address_of(poller):
    return "http://127.0.0.1:" + re.search(r"port (\d+)", poller.await_output("serving").output())[1]


def test_good_bad_unrelated_good_across_a_restart_on_another_machine(project, nomad, job_id, remote):
    def release(version, script=SLEEP):
        return remote.commit({"job.hcl": jobspec(job_id, count=1, version=version, script=script)})

    remote.commit({"plan.yaml": {"name": "shop", "steps": [{"nomad": {"job": "job.hcl"}}]}})
    first = release("1")
    poller = watch(project, remote, "--interval", "500ms")
    assert result_at(poller, first)["outcome"] == "deployed"
    bad = release("2", CRASH)
    assert result_at(poller, bad)["outcome"] == "rolled-back"
    poller.process.kill()
    poller.finish()
    submitted = nomad.get(f"job/{job_id}")["Version"]

    project.new_machine()
    unrelated = remote.commit({"README.md": "words"})
    assert watch(project, remote, "--once").finish().expect(1, "failed").result["reason"] == "held"
    poller = watch(project, remote, "--interval", "500ms", "--listen", "0", "--report", "reports")
    assert result_at(poller, unrelated)["reason"] == "held"
    assert (nomad.get(f"job/{job_id}")["Version"], nomad.serving(job_id)) == (submitted, ["1"])
    address = address_of(poller)
    eventually(lambda: 'deployer_watch_exit_code{plan="plan.yaml"} 1' in get(f"{address}/metrics").text)
    assert get(f"{address}/healthz").status_code == 200

    last = release("3")
    assert result_at(poller, last)["outcome"] == "deployed"
    assert nomad.serving(job_id) == ["3"]
    history = project.deployer("history", remote.path / "plan.yaml").expect(0).step["details"]["releases"]
    assert [(r["commit"], r["status"]) for r in history] == [
        (last, "deployed"),
        (bad, "rolled-back"),
        (first, "deployed"),
    ]
    assert [last[:12] in page.parent.name for page in project.path.glob("reports/*/report.html")] == [True]
    debian("prometheus")
    subprocess.run(["promtool", "check", "metrics"], input=get(f"{address}/metrics").content, check=True)

    remote.path.rename(remote.path.with_name("away"))
    eventually(lambda: get(f"{address}/healthz").status_code == 503)
    remote.path.with_name("away").rename(remote.path)
    eventually(lambda: get(f"{address}/healthz").status_code == 200)
    poller.process.send_signal(signal.SIGTERM)
    poller.finish().expect(143)
    assert nomad.locks() == []


def test_a_poller_killed_during_a_rollback_finishes_it_and_does_not_try_the_bad_version_again(
    project, remote, tmp_path
):
    log, gate = tmp_path / "log", tmp_path / "gate"

    def release(version):
        command = {
            "run": ["sh", "-c", f"echo {version} >> {log}; test {version} = good"],
            "rollback": ["sh", "-c", f"echo undoing; until test -e {gate}; do sleep 0.1; done; echo undone >> {log}"],
        }
        remote.commit({"plan.yaml": {"name": "shop", "steps": [{"command": command}]}})

    release("good")
    watch(project, remote, "--once").finish().expect(0, "deployed")
    release("bad")
    poller = watch(project, remote, "--once").await_output('"message": "undoing"')
    assert watch(project, remote, "--once").finish().expect(3).result["reason"] == "locked"
    poller.process.kill()
    poller.finish()
    gate.touch()
    watch(project, remote, "--once").finish().expect(1, "rolled-back")
    assert watch(project, remote, "--once").finish().expect(1).result["reason"] == "held"
    assert log.read_text().split() == ["good", "bad", "undone"]


def test_manual_promotion_is_left_to_a_person_with_their_own_checkout(project, nomad, job_id, remote):
    spec = jobspec(job_id, count=1, version="[[ commit ]]", update={"canary": 1})
    step = {"nomad": {"job": "job.hcl.j2"}, "promote": "manual"}
    first = remote.commit({"plan.yaml": {"name": "shop", "steps": [step]}, "job.hcl.j2": spec})
    watch(project, remote, "--once").finish().expect(0, "deployed")
    second = remote.commit({})
    for _ in range(2):
        watch(project, remote, "--once").finish().expect(0, "awaiting-promotion")
    assert nomad.serving(job_id) == sorted([first, second])
    project.deployer("promote", remote.path / "plan.yaml").expect(0, "deployed")
    assert watch(project, remote, "--once").finish().expect(0, "unchanged").step["reason"] == "nothing-new"
    assert nomad.serving(job_id) == [second]


def touching_plan(remote, marker):
    remote.commit({"plan.yaml": {"name": "shop", "steps": [{"command": {"run": ["touch", str(marker)]}}]}})


def test_the_shipped_nomad_job_deploys_and_is_healthy(project, nomad, remote, tmp_path):
    touching_plan(remote, tmp_path / "deployed")
    nomad.call("PUT", "var/nomad/jobs/deployer-watch", {"Items": {"NOMAD_ADDR": nomad.address}})
    variables = {"repo": str(remote.path), "deployer": str(Path(sys.executable).with_name("deployer"))}
    job = str(ROOT / "templates/watch/deployer-watch.nomad.hcl")
    project.plan(
        {"nomad": {"job": job, "variables": variables}, "checks": [{"http": {"port": "http", "path": "/metrics"}}]}
    )
    project.run().expect(0, "deployed")
    eventually((tmp_path / "deployed").exists)


def test_the_shipped_systemd_unit_is_valid_and_its_command_deploys(remote, tmp_path):
    file = ROOT / "templates/watch/deployer-watch.service"
    if not shutil.which("systemd-analyze"):
        debian("systemd")
    verdict = subprocess.run(["systemd-analyze", "verify", file], capture_output=True, text=True)
    assert verdict.returncode == 0 and file.name not in verdict.stderr, verdict.stderr

    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(file)
    values = dict(word.split("=") for word in unit["Service"]["Environment"].split())
    values |= {"REPO": str(remote.path), "LISTEN": "127.0.0.1:0"}
    argv = [string.Template(word).substitute(values) for word in shlex.split(unit["Service"]["ExecStart"])]
    touching_plan(remote, tmp_path / "deployed")
    with subprocess.Popen(argv, env=clean_environment(tmp_path)) as poller:
        try:
            eventually((tmp_path / "deployed").exists)
        finally:
            poller.terminate()
    assert str(poller.returncode) == unit["Service"]["SuccessExitStatus"]
