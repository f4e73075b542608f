"""What follows from Helm's stored revisions."""

import pytest

from deployer.errors import Refused
from deployer.kube.objects.model import Ref
from deployer.targets.helm import baselines
from deployer.targets.helm.corrections import standing_for
from deployer.targets.helm.parts import Part
from deployer.targets.helm.revisions import STAND_IN, Revision, decode, encode, in_place, with_id

FIRST, EARLIER, NOW, LATER = (f"2024-05-0{day}T10:00:00.123456789Z" for day in "1234")


def hook(events="pre-upgrade", phase="", started=LATER, **fields):
    last_run = {"started_at": started if phase else "", "phase": phase}
    return {"name": "m", "kind": "Job", "path": "m.yaml", "events": events.split(), "last_run": last_run, **fields}


def revision(number=1, status="deployed", hooks=(), labels=None, description="", **fields):
    info = {"first_deployed": FIRST, "last_deployed": NOW, "status": status, "description": description}
    payload = {"version": number, "info": info, "manifest": f"# {number}", "hooks": list(hooks), **fields}
    secret = {"metadata": {"labels": {"version": str(number), "status": status, **(labels or {})}}}
    return Revision(secret, lambda: payload)


@pytest.mark.parametrize(
    ("newest", "live"),
    [
        (revision(2), 2),
        (revision(2, "failed"), 2),
        (revision(2, "failed", [hook(phase="Failed")]), 1),
        (revision(2, "failed", [hook(phase="Unknown")]), 1),
        (revision(2, "failed", [hook(phase="Succeeded"), hook("post-upgrade", "Failed")]), 2),
        (revision(2, "failed", [hook("pre-upgrade post-upgrade", "Failed")]), 2),
        (revision(2, "failed", [hook(phase="Running")]), 2),  # it may have ended, and Helm gone on
        (revision(2, "failed", [hook()]), 2),  # --no-hooks
        (revision(2, "failed", [hook("pre-rollback", "Failed")], description="Rollback to 1"), 1),
        (revision(2, "failed", [hook("pre-rollback", "Failed", EARLIER)], description="Rollback to 1"), 2),
        (revision(2, "pending-upgrade", [hook(phase="Running")]), 2),
        (revision(2, labels={STAND_IN: "2"}), 1),
        (revision(3, labels={STAND_IN: "2"}), 3),
        (revision(2, "uninstalled"), None),
    ],
)
def test_the_revision_that_is_in_place(newest, live):
    found = in_place([revision(1), newest])
    assert (found and found.number) == live


def test_a_rollback_has_the_id_of_what_it_restores():
    old, copy = revision(1, "superseded", config={"a": 1}), revision(3, manifest="# 1", config={"a": 1})
    without_jobs = revision(4, manifest=standing_for(old.id, "# less"))
    assert old.id == copy.id == without_jobs.id != revision(1, config={"a": 2}).id
    assert with_id([old, copy], old.version()) is old
    assert with_id([revision(2), copy, without_jobs], old.version()) is without_jobs
    assert with_id([revision(2)], old.version()) is None


def test_hooks_run_by_weight_and_name_and_keep_their_keys_when_renamed():
    def made(suffix):
        return revision(hooks=[hook(name=f"z{suffix}", weight=-1), hook(name=f"b{suffix}"), hook(name=f"a{suffix}")])

    one, other = (made(suffix).hooks_for("pre-upgrade") for suffix in "12")
    assert list(map(str, one)) == ["Job/z1", "Job/a1", "Job/b1"]
    assert [found.key for found in one] == [found.key for found in other] and len({found.key for found in one}) == 3


@pytest.mark.parametrize("data", [{}, {"release": "bm90IGl0"}, {"release": encode({"a": 1})[:40]}])
def test_a_damaged_revision_is_named(data):
    assert decode({"data": {"release": encode({"a": 1})}}) == {"a": 1}
    with pytest.raises(Refused, match="the Secret broken"):
        decode({"metadata": {"name": "broken"}, "data": data})


def config_map(**data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": data}


@pytest.mark.parametrize(
    ("failed", "live", "applied_last"),
    [
        ({"a": "2", "new": "x"}, {"a": "2", "new": "x"}, "failed"),
        ({"a": "2", "new": "x"}, {"a": "1", "old": "x"}, "deployed"),
        ({"a": "1"}, {"a": "1", "old": "x"}, "deployed"),
        ({"a": "1", "old": "x", "new": "x"}, {"a": "1", "old": "x", "new": "x"}, "failed"),
    ],
)
def test_the_baseline_has_the_manifest_that_reached_the_cluster(failed, live, applied_last):
    ref = Ref.of(config_map())
    layers = [{ref: Part(config_map(a="1", old="x"), "deployed")}, {ref: Part(config_map(**failed), "failed")}]
    assert baselines.present(layers, {ref: config_map(**live)})[ref].text == applied_last
