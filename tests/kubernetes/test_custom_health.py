"""The general reading of a custom resource's status, on made-up kinds."""

import random

import pytest

from deployer.kube.health.custom.definition import Column, Definition
from deployer.kube.health.custom.verdict import judge
from deployer.kube.health.pods import Facts
from deployer.kube.health.verdicts import Snapshot
from deployer.kube.objects.model import moment

EARLY, LATE = "2026-01-01T00:00:00Z", "2026-01-01T00:01:00Z"
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def resource(status, kind="Pond", spec=None, **metadata):
    metadata = {"name": "main", "generation": 2, "creationTimestamp": EARLY, **metadata}
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": metadata, "spec": spec or {}, "status": status}


def verdict(item, definition=None, pods=(), children=(), after=0):
    return judge(Snapshot(item, Facts(moment(LATE) + after), pods, children), definition or Definition())


def outcome(*args, **keys):
    found = verdict(*args, **keys)
    return "unproven" if found.unproven else found.state.value


def holds(kind, status="True", reason=None, **keys):
    return {"type": kind, "status": status, "reason": reason, **keys}


def conditions(*entries, **fields):
    return {"conditions": list(entries), **fields}


def defined(kind="Pond", status=OPEN, subresource=True, columns=()):
    version = {
        "name": "v1",
        "schema": {"openAPIV3Schema": {"properties": {"status": status} if status else {}}},
        "subresources": {"status": {}} if subresource else {},
        "additionalPrinterColumns": [{"name": name, "jsonPath": path} for name, path in columns],
    }
    return Definition.of({"spec": {"names": {"kind": kind}, "versions": [version]}}, "example.com/v1")


READY = holds("Ready")
STATUSES = {
    "healthy": [
        conditions(READY, observedGeneration="2"),
        conditions(READY, observedGeneration="7c9f5d"),
        conditions(holds("Ready", True, "NoErrors")),
        conditions(READY, holds("Degraded", "False"), holds("ReconcileError", "False"), holds("Paused", "False")),
        conditions(holds("Available"), holds("Progressing", reason="NewPumpAvailable")),
        conditions(READY, holds("BackupReady", "False", "NotConfigured"), holds("Active", "False", "NoTraffic")),
        conditions(READY, holds("FilterReady", "False", "Failed", severity="Info"), holds("Warning")),
        conditions(holds("Ready", observedGeneration=2), holds("Initialized", observedGeneration=1)),
        conditions(holds("Creating", lastTransitionTime=EARLY), holds("Ready", lastTransitionTime=LATE)),
        conditions(holds("Ready", "False", lastTransitionTime=EARLY), holds("Ready", lastTransitionTime=LATE)),
        conditions(holds("example.com/pump-ready"), holds("NoErrors"), holds("ErrorBudgetReady")),
        conditions(READY, lastError="timed out", failedAttempts=3, history=[{"phase": "Failed"}]),
        conditions(READY, upgradeAvailable=False, failureDomains={"a": {}}, error=""),
        {"conditions": {"Ready": {"status": "True"}}},
        {"phase": "Running"},
        {"state": "POND_ACTIVE"},
        {"phase": "Pond is in a healthy state"},
        {"health": "green", "desiredState": "Stopped"},
        {"ready": True},
        {"ready": "3/3"},
        {"readyNodes": 3, "nodes": 3},
        conditions(READY, holds("Skimming"), holds("Stocked", "False", "Pending")),
        conditions(READY, holds("ScaleDown"), holds("PumpUpdating", message="Successfully changed the pump")),
        conditions(holds("Initialized"), holds("CleaningFinished", "False", "Completed")),
        conditions(holds("Installed"), holds("UpgradeAvailable", "False"), holds("Frozen", "False", "NotFreezing")),
        conditions(holds("Ready", "Succeeded")),
        {"phase": "Ready", "error": {"code": 0, "text": ""}, "failedStep": "N/A", "unhealthyPumps": []},
        {"provisioned": True, "degraded": False},
        {"state": "noerror"},
    ],
    "progressing": [
        conditions(READY, observedGeneration=1),
        conditions(holds("Ready", observedGeneration=1)),
        conditions(holds("Stalled", observedGeneration=1)),
        conditions(holds("Ready", "False", "Filling")),
        conditions(holds("Ready", "Unknown")),
        conditions(holds("NotReady", reason="Creating")),
        conditions(READY, holds("Reconciling")),
        conditions(READY, holds("UpgradeInProgress")),
        conditions(holds("PumpReady"), holds("FilterReady", "False")),
        conditions(holds("Ready", "False"), holds("BackupsSuspended")),
        conditions(),
        {"phase": "Pending"},
        {"state": "NotReady"},
        {"phase": "Dredging", "backupStatus": "Disabled"},
        {"ready": False},
        {"readyReplicas": 0},
        conditions(holds("PumpsHealthy", "False", "Starting"), phase="Running"),
        {"state": "Completed", "pass": False},
        {"currentHealthy": 1, "expectedPumps": 3},
        {"desiredNumberScheduled": 2, "numberReady": 1},
        {"phase": "Running", "unavailableReplicas": 1},
        {"parents": [conditions(holds("Accepted", observedGeneration=1))]},
        {"ready": "1/3"},
        {"phase": "Running", "replicas": 3, "readyReplicas": 2},
        {"phase": "Running", "replicas": 3, "readyReplicas": 3, "updatedReplicas": 1},
        {"currentHealthy": 1, "desiredHealthy": 2},
        conditions(holds("Stocked", "False", "Pending")),
        conditions(holds("Skimming")),
        conditions(READY, holds("PumpNotReady")),
        {"phase": "Unprovisioned"},
        {"phase": "notready"},
        {"phase": "ScalingDown"},
        {"pumpProgress": "Updating"},
        {"provisioned": False},
        {"phase": "Running", "notReadyPumps": ["left"]},
    ],
    "blocked": [
        conditions(holds("Ready", "False", "AuthenticationFailed")),
        conditions(holds("Ready", "False", "Other", message="failed to reach the pump")),
        conditions(holds("Ready", "False", "SecretNotFound")),
        conditions(READY, holds("Synced", "False", "ReconcileError")),
        conditions(holds("Available"), holds("Degraded")),
        conditions(holds("Available"), holds("Progressing", "False", "DeadlineExceeded")),
        conditions(holds("InvalidSpec")),
        conditions(holds("Complete", reason="JobFailed")),
        conditions(holds("Ready", "False", "Failed", observedGeneration=2), observedGeneration=1),
        {"listeners": [conditions(holds("Accepted")), conditions(holds("ResolvedRefs", "False", "InvalidRef"))]},
        conditions(READY, pumps=[{"state": "RUNNING"}, {"state": "FAILED"}]),
        {"phase": "Failed"},
        {"state": "Warning"},
        {"containerState": {"waiting": {"reason": "ImagePullBackOff"}}},
        {"state": 2, "reason": "the pump was rejected"},
        {"compliant": "NonCompliant"},
        {"pondStatus": "CreateFailed"},
        {"health": {"status": "Degraded"}},
        {"phase": "Running", "health": "red"},
        {"phase": "Running", "failureMessage": "it leaks"},
        {"errors": ["it leaks"]},
        {"message": "error: it leaks"},
        {"message": "the pump doesn't exist"},
        conditions(holds("Stocked", "False", "FishNotFound")),
        conditions(READY, holds("Leak", severity="Critical")),
        conditions(holds("Ready", "False", "RequirementsNotMet")),
        {"phase": "Abnormal"},
        {"phase": "CREATEFAILED"},
        {"pumps": [{"condition": "Failed"}]},
        {"phase": "Running", "degraded": True},
        {"phase": "Ready", "error": {"code": 0, "text": "it leaks"}},
    ],
    "failed": [conditions(holds("Stalled"))],
    "unproven": [
        None,
        {},
        {"url": "http://pond"},
        {"phase": "Full"},
        {"conditions": "fine"},
        {"phase": "Paused"},
        conditions(holds("Suspended"), holds("Ready", "False")),
    ],
}


@pytest.mark.parametrize(("wanted", "status"), [(key, s) for key, some in STATUSES.items() for s in some], ids=str)
def test_a_status(wanted, status):
    assert outcome(resource(status)) == wanted


def test_a_failure_comes_with_its_message():
    assert verdict(resource({"phase": "Failed", "message": "it leaks"})).summary == "phase is Failed: it leaks"


@pytest.mark.parametrize(("kind", "wanted"), [("PondBackup", "progressing"), ("ScheduledBackup", "healthy")])
def test_running_is_not_the_goal_of_what_runs_to_completion(kind, wanted):
    assert outcome(resource({"phase": "Running"}, kind)) == wanted
    assert outcome(resource(conditions(holds("Created"), holds("Running")), kind)) == wanted


def test_the_count_in_the_spec_is_waited_for():
    assert outcome(resource(conditions(READY, readyReplicas=2), spec={"replicas": 3})) == "progressing"
    counted = defined(status={"properties": {"readyReplicas": {}}})
    assert outcome(resource({"url": "x"}, spec={"replicas": 3}), counted) == "progressing"


@pytest.mark.parametrize(
    "keys", [{"spec": {"suspend": True}}, {"spec": {"replicas": 0}}, {"annotations": {"example.com/paused": "true"}}]
)
def test_a_requested_pause_is_not_waited_out(keys):
    assert outcome(resource(conditions(READY, observedGeneration=1), **keys)) == "unproven"


def test_a_paused_state_in_the_spec_counts_when_the_status_agrees():
    spec = {"pump": {"state": "suspended"}}
    assert outcome(resource({"motorStatus": "Missing", "pump": {"state": "Suspended"}}, spec=spec)) == "unproven"
    assert outcome(resource({"motorStatus": "Missing"}, spec=spec)) == "blocked"


def written(spec, status):
    return [{"time": spec, "fieldsV1": {"f:spec": {}}}, {"time": status, "fieldsV1": {"f:status": {}}}]


def test_a_status_from_before_the_change_proves_nothing_and_fails_nothing_soon():
    before, after = written(LATE, EARLY), written(EARLY, LATE)
    assert outcome(resource(conditions(READY), managedFields=before)) == "unproven"
    assert outcome(resource(conditions(READY), managedFields=after)) == "healthy"
    assert outcome(resource(conditions(READY, observedGeneration=2), managedFields=before)) == "healthy"
    assert outcome(resource(conditions(holds("Stalled")), managedFields=before)) == "blocked"
    assert verdict(resource({"phase": "Failed"}, managedFields=before)).blocked_for == 120
    assert verdict(resource({"phase": "Failed"}, managedFields=after)).blocked_for is None


def test_an_error_gets_longer_while_the_controller_is_at_work():
    status = conditions(holds("Ready", "False", "Creating"), holds("Synced", "False", "ReconcileError"))
    assert verdict(resource(status)).blocked_for == 120


READY_COLUMN = [("Ready", '.status.conditions[?(@.type=="Filled")].status')]


@pytest.mark.parametrize(
    ("definition", "wanted"),
    [
        (defined(), "blocked"),
        (defined(subresource=False, status={"properties": {"phase": {}}}), "blocked"),
        (defined("PondPolicy", columns=READY_COLUMN), "blocked"),
        (defined(subresource=False), "unproven"),
        (defined(status={"type": "object"}), "unproven"),
        (defined(status=None), "unproven"),
        (defined(status={"properties": {"lastUsed": {}}}), "unproven"),
        *((defined(kind), "unproven") for kind in ("PondMonitor", "PondPolicy", "PondRoute", "PondClass")),
    ],
)
def test_whether_a_missing_status_is_a_fault(definition, wanted):
    assert outcome(resource(None), definition) == wanted
    assert outcome(resource(None), definition, after=86400) == "unproven"


def test_a_default_status_is_no_controllers():
    default = conditions(holds("Accepted", "Unknown"))
    assert verdict(resource(default), defined(status={**OPEN, "default": default})).reason == "no-status"


@pytest.mark.parametrize(
    ("columns", "status", "wanted"),
    [
        (READY_COLUMN, conditions(holds("Filled")), "healthy"),
        (READY_COLUMN, conditions(holds("Filled", "False")), "progressing"),
        (READY_COLUMN, conditions(holds("Initialized")), "progressing"),
        ([("Health", ".status.water.clarity")], {"water": {"clarity": "Bad"}}, "blocked"),
        ([("Colour", ".status.water.colour")], {"phase": "Ready", "water": {"colour": "red"}}, "healthy"),
    ],
)
def test_printed_columns(columns, status, wanted):
    assert outcome(resource(status), defined(columns=columns)) == wanted


@pytest.mark.parametrize("path", [".a[-1:].b", ".a[1].b", ".a[?(@.k == 'x')].b", ".a[*].b", r".c\.d"])
def test_paths_of_columns(path):
    assert Column("Ready", path).value({"a": [{}, {"k": "x", "b": 7}], "c.d": 7}) == 7


def pod(ready=True, made=LATE, **container):
    status = conditions(holds("Ready", str(ready)), phase="Running", containerStatuses=[{"name": "main", **container}])
    spec = {"containers": [{"name": "main"}]}
    return {"metadata": {"name": "pump", "creationTimestamp": made}, "spec": spec, "status": status}


def test_owned_pods_are_believed_before_the_status():
    stale = resource(conditions(READY), managedFields=written(LATE, EARLY))
    assert outcome(stale, pods=[pod()]) == "healthy"
    assert outcome(stale, pods=[pod(made=EARLY)]) == "unproven"
    assert outcome(stale, pods=[pod(False)]) == "progressing"
    assert outcome(stale, pods=[pod(False, state={"waiting": {"reason": "InvalidImageName"}})]) == "blocked"
    assert "exited 3" in verdict(stale, pods=[pod(False, state={"terminated": {"exitCode": 3}})]).summary
    rolling = {**resource({"observedGeneration": 1}, "StatefulSet"), "apiVersion": "apps/v1"}
    assert outcome(stale, pods=[pod()], children=[rolling]) == "progressing"


def test_a_status_of_any_shape_gets_a_verdict():
    choose = random.Random(1).choice
    keys = ["conditions", "type", "status", "reason", "phase", "ready", "replicas", "error", "observedGeneration", "_"]

    def anything(depth):
        if depth == 0:
            return choose([None, True, 0, 2, 1.5, "", "Ready", "True", "False", "1/2", "²"])
        return choose([anything(0), [anything(depth - 1)], {choose(keys): anything(depth - 1) for _ in range(4)}])

    seen = {outcome(resource(anything(3), spec=anything(1)), defined(columns=READY_COLUMN)) for _ in range(1500)}
    assert {"blocked", "progressing", "healthy"} <= seen
