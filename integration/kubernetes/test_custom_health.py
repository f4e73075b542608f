"""Custom resources are judged by their status and their pods, from manifests and from charts."""

from integration.kubernetes.custom_kinds import CustomKinds, on_every_target
from integration.kubernetes.samples import CRASH, CRASH_LOG, config_map, deployment

READY = [{"type": "Ready", "status": "True"}]


@on_every_target
def test_a_passing_error_is_borne_and_a_lasting_one_is_rolled_back(kube, target):
    kinds = CustomKinds(kube, target)
    kinds.define("Db")

    running = kinds.start(kinds.make("Db", size=1), blocked_for="5m")
    kinds.await_spec("Db", size=1)
    kinds.report("Db", phase="Error", message="the disk is not there yet")
    running.await_output("the disk is not there yet")
    kinds.report("Db", phase="Running", message=None, observedGeneration=1)
    assert running.finish().expect(0, "deployed").step["verified"] is True

    running = kinds.start(kinds.make("Db", size=2), blocked_for="1s")
    running.await_output("has not seen this version yet")
    kinds.report("Db", phase="Failed", message="the disk cannot grow", observedGeneration=2)
    restored = kinds.await_spec("Db", size=1)
    kinds.report("Db", phase="Running", message=None, observedGeneration=restored["metadata"]["generation"])
    assert "the disk cannot grow" in running.finish().expect(1, "rolled-back").step["cause"]


@on_every_target
def test_no_status_is_unverified_and_fails_only_if_one_is_promised(kube, target):
    kinds = CustomKinds(kube, target)
    kinds.define("Note", status=False)
    kinds.define("PondMonitor")
    kinds.define("Db")
    quiet = [kinds.make("Note"), kinds.make("PondMonitor")]

    run = kinds.deploy(*quiet, blocked_for="1s").expect(0, "deployed")
    assert run.step["verified"] is False
    assert "Note/main" in run.text and "PondMonitor/main" in run.text and "it has no status" in run.text

    run = kinds.deploy(*quiet, kinds.make("Db"), blocked_for="1s").expect(1, "rolled-back")
    assert "Db/main: its definition promises a status" in run.step["cause"]


@on_every_target
def test_a_status_from_before_the_change_verifies_nothing(kube, target):
    kinds = CustomKinds(kube, target)
    kinds.define("Db", columns=[("Health", ".status.water.clarity")])
    running = kinds.start(kinds.make("Db", size=1), blocked_for="5m")
    kinds.await_spec("Db", size=1)
    kinds.report("Db", water={"clarity": "Clearing"})
    running.await_output("Health is Clearing")
    kinds.report("Db", water={"clarity": "Good"})
    assert running.finish().expect(0, "deployed").step["verified"] is True
    kinds.await_next_second()

    run = kinds.deploy(kinds.make("Db", size=2)).expect(0, "deployed")

    assert run.step["verified"] is False and "has not been written since it changed" in run.text


@on_every_target
def test_an_unchanged_resource_that_was_not_ready_undoes_nothing(kube, target):
    kinds = CustomKinds(kube, target)
    kinds.define("Db", status=False)
    kinds.deploy(kinds.make("Db"), config_map(colour="red")).expect(0)
    kube.api("PATCH", kinds.path("Db", "main"), {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})

    run = kinds.deploy(kinds.make("Db"), config_map(colour="blue"), timeout="20s").expect(0, "deployed")

    assert "Db/main" in str(run.step["earlier_faults"])


def test_a_ready_resource_whose_pods_crash_fails_with_their_log(kube):
    kinds = CustomKinds(kube)
    kinds.define("Db")
    running = kinds.start(kinds.make("Db"), blocked_for="20s")
    owner = {key: value for key, value in kinds.make("Db").items() if key in ("apiVersion", "kind")}
    owner |= {"name": "main", "uid": kinds.await_spec("Db")["metadata"]["uid"], "controller": True}
    child = deployment(1, CRASH)
    child["metadata"]["ownerReferences"] = [owner]
    kube.api("POST", kube.path("deployments"), child)
    kinds.report("Db", conditions=READY)

    run = running.finish().expect(1)

    assert "exited 3" in run.step["cause"] and CRASH_LOG in run.text
