"""Health, history and preflight, as data."""

from dataclasses import replace

import pytest

from deployer.targets.bosh import preflight
from deployer.targets.bosh.health import InstanceRow, Snapshot, judge
from deployer.targets.bosh.history import FENCED, History
from deployer.targets.bosh.manifest import Manifest
from deployer.targets.bosh.task import Task
from integration.bosh import shop

WELL = InstanceRow("web", "a", 0, processes={"web": "running"})


def snapshot(group=None, without_processes=(), **second):
    manifest = Manifest({"name": "shop", "instance_groups": [{"name": "web", "instances": 2, **(group or {})}]})
    return Snapshot(manifest, [WELL, replace(WELL, id="b", index=1, **second)], without_processes)


@pytest.mark.parametrize(
    ("seen", "state", "reason"),
    [
        (snapshot(), "healthy", ""),
        (snapshot(ignored=True), "healthy", ""),
        (snapshot(processes={}), "failed", "no-jobs"),
        (snapshot(processes={}, without_processes=["web"]), "healthy", ""),
        (snapshot(processes={}, without_processes=["web"], desired="stopped"), "failed", "stopped"),
        (snapshot(desired="stopped"), "failed", "stopped"),
        (snapshot(desired="detached", job_state=None, expects_vm=False), "failed", "stopped"),
        (snapshot({"instance_states": {"1": "stopped"}}, desired="stopped"), "healthy", ""),
        (replace(snapshot(desired="stopped"), excused=["b"]), "healthy", ""),
        (replace(snapshot(desired="stopped"), excused=["a", "b"]), "failed", "all-skipped"),
        (replace(snapshot({"instances": "((count))"}), rows=[]), "failed", "instance-count"),
        (replace(snapshot({"instances": 0}), rows=[]), "healthy", ""),
        (snapshot(job_state=None, processes={}), "blocked", "no-vm"),
        (snapshot(job_state="unresponsive agent", processes={}), "blocked", "unresponsive-agent"),
        (snapshot(processes={"web": "running", "proxy": "failing"}), "blocked", "failing"),
        (snapshot(job_state="unknown"), "blocked", "failing"),
        (snapshot(job_state="stopped", processes={}), "blocked", "failing"),
        (snapshot(job_state="starting", processes={"web": "starting"}), "progressing", ""),
        (snapshot({"instances": 3}), "failed", "instance-count"),
        (replace(snapshot(), rows=[]), "failed", "instance-count"),
        (snapshot({"instances": 1}), "failed", "instance-count"),
        (snapshot({"lifecycle": "errand"}, job_state=None, expects_vm=False), "healthy", ""),
        (replace(snapshot(desired="detached"), busy_with=7), "progressing", ""),
        (replace(snapshot(), stored=False), "failed", "unapplied"),
        (replace(snapshot(), pending_post_deploy=Task(7, "error")), "failed", "post-deploy-failed"),
    ],
)
def test_health(seen, state, reason):
    verdict = judge(seen)
    assert (verdict.state, verdict.reason) == (state, reason)


def test_a_healthy_deployment_mentions_its_ignore_flags():
    assert ["ignore flag" in judge(snapshot(ignored=flag)).summary for flag in (False, True)] == [False, True]


def deploy(state, *steps, error=None, label=""):
    """Each step is an instance and how its update went."""
    events = []
    for instance, outcome in steps:
        step = {"stage": "Updating instance", "task": f"web/{instance} (0) (canary)", "time": 50}
        events.append({**step, "state": "started"})
        if outcome != "hollow":
            events.append({**step, "state": "in_progress", "data": {"status": "installing packages"}})
        events.append({**step, "state": "failed" if outcome == "failed" else "finished"})
    events += [{"error": {"code": 100, "message": error}}] * bool(error)
    return Task(0, state, "create deployment", label, events=events)


def history(*oldest_first):
    tasks = {number: replace(task, id=number) for number, task in enumerate(oldest_first, 1)}
    return History(list(tasks.values())[::-1], tasks.__getitem__)


GOOD, NO_OP = deploy("done", ("a", "ok"), ("b", "ok")), deploy("done")
CANARY, SCRIPT = deploy("error", ("b", "failed")), deploy("error", ("a", "ok"), error="a script failed")
LOCKED_OUT = deploy("error", error="Failed to acquire lock")


@pytest.mark.parametrize(
    ("tasks", "half_applied", "owed"),
    [
        ([], None, None),
        ([GOOD, LOCKED_OUT], None, None),
        ([GOOD, CANARY, LOCKED_OUT], 2, None),
        ([GOOD, CANARY, replace(GOOD, context_id=FENCED + "x")], 2, None),
        ([GOOD, CANARY, replace(NO_OP, description="create deployment (dry run)")], 2, None),
        ([CANARY, GOOD], None, None),
        ([SCRIPT, NO_OP, NO_OP], None, 1),
        ([SCRIPT, CANARY], 2, 1),
        ([deploy("cancelled", ("a", "ok")), NO_OP], None, 1),
        ([SCRIPT, NO_OP, GOOD], None, None),
    ],
)
def test_what_earlier_deploys_left(tasks, half_applied, owed):
    found = history(*tasks).half_applied(), history(*tasks).pending_post_deploy()
    assert tuple(task and task.id for task in found) == (half_applied, owed)


def test_instances_on_the_old_version_do_not_vouch_for_a_failed_canary():
    failing = replace(snapshot(job_state="failing"), half_applied=CANARY)
    assert [i.current for i in judge(replace(failing, stored=False)).instances] == [False, True]
    assert [i.current for i in judge(failing).instances] == [True, False]
    second_of_two = replace(failing, half_applied=deploy("error", ("a", "ok"), ("b", "failed")))
    assert all(instance.current for instance in judge(second_of_two).instances)


def test_only_an_update_since_the_vm_was_made_proves_that_its_jobs_are_installed():
    past = history(GOOD, deploy("done", ("b", "hollow")))
    assert [past.installed_since("b", 40), past.installed_since("b", 60), past.installed_since("c", 0)] == [1, 0, 0]


def test_a_skipped_instance_needs_another_deploy_once_that_can_help():
    skipped = deploy("done", ("a", "hollow"))
    start = Task(0, "done", "start instance", events=[{"stage": "Updating instance web/a (0)", "task": "Starting"}])
    assert preflight.unconverged(history(start, skipped), [WELL]) is None  # it only got new tags
    past = history(skipped, start)
    assert "installed nothing" in preflight.unconverged(past, [WELL])
    assert preflight.unconverged(past, [replace(WELL, desired="stopped")]) is None
    assert preflight.unconverged(history(GOOD), [WELL]) is None


@pytest.mark.parametrize(("seconds", "not_installed"), [(0, {"a"}), (40, set())])
def test_on_a_director_that_reports_no_steps_only_an_instant_update_installed_nothing(seconds, not_installed):
    task = deploy("done", ("a", "hollow"))
    task.events[-1]["time"] += seconds
    assert task.not_installed == not_installed


@pytest.mark.parametrize("created", [None, "", "1 May"])
def test_a_row_with_only_what_names_it(created):
    row = InstanceRow.of({"job_name": "web", "id": "a", "processes": None, "vm_created_at": created}, True)
    assert row == InstanceRow("web", "a", job_state=None)


@pytest.mark.parametrize(
    ("new", "refused"),
    [
        (shop.manifest(), []),
        (shop.manifest(web=4), []),
        (shop.manifest("2"), ["web"]),
        (shop.manifest(greeting="hi"), ["web"]),
        ({**shop.manifest(), "stemcells": []}, ["db", "web"]),
        ({**shop.manifest(), "addons": []}, ["db", "web"]),
    ],
)
def test_an_ignored_instance_refuses_only_a_change_that_it_would_miss(new, refused):
    rows = [InstanceRow(group, "a", ignored=True) for group in ("db", "web")]
    is_changed = preflight.changed_groups(Manifest(new), Manifest(shop.manifest()), lambda *_: {"jobs": []})
    findings = preflight.ignored(rows, is_changed)
    assert [row.group for row, found in zip(rows, findings, strict=True) if not found.warning] == refused


@pytest.mark.parametrize(
    ("new", "reaches_db"),
    [
        (shop.manifest(web=4, tls={"port": 443}), True),
        (shop.manifest(tls={"port": 8443}), True),
        (shop.manifest(tls={"port": 443, "ciphers": "few"}), False),
        (shop.manifest("2", tls={"port": 443}), False),
    ],
)
def test_a_change_reaches_the_consumer_of_a_link(new, reaches_db):
    jobs = [
        {"name": "web", "consumes": None, "provides": [{"name": "a", "type": "http", "properties": ["tls.port"]}]},
        {"name": "db", "consumes": [{"name": "clients", "type": "http"}], "provides": None},
    ]
    old = Manifest(shop.manifest(tls={"port": 443}))
    assert preflight.changed_groups(Manifest(new), old, lambda *_: {"jobs": jobs})("db") == reaches_db


@pytest.mark.parametrize(
    ("sent", "stored", "same"),
    [
        ({"stemcells": [{"name": "s", "version": "1"}]}, {"stemcells": [{"name": "s", "version": "1", "os": "o"}]}, 1),
        ({"stemcells": [{"os": "p", "version": "1"}]}, {"stemcells": [{"os": "o", "version": "1"}]}, 0),
        ({"tags": {"a": "((x))", "b": "v((y))"}}, {"tags": {"a": [1], "b": "v2"}}, 1),
        ({"tags": {"b": "v((y))"}}, {"tags": {"b": "w2"}}, 0),
        ({"properties": {"a": "((x))"}}, {"properties": {"a": "by hand"}}, 0),
        ({"tags": {"a": 1}}, {"tags": {"a": 1, "b": 2}}, 0),
    ],
)
def test_what_passes_for_the_directors_rewrite_of_a_manifest(sent, stored, same):
    assert Manifest(stored).is_rewrite_of(Manifest(sent)) == same
