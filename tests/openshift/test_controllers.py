"""The pure rules of rolling a ReplicationController."""

import itertools
from dataclasses import replace

import pytest

from deployer.kube.kinds.controllers import related, template_hash
from deployer.kube.kinds.controllers.roll_steps import Counts, Old, Step, next_move
from deployer.kube.objects.ownership import Owner
from deployer.kube.settings import Rolling

US = Owner("shop", "web", "shop")
HASH = "0123456789abcdef" * 2


def template(labels=None, **container):
    main = {"name": "main", "image": "web:1", **container}
    return {"metadata": {"labels": labels or {"app": "web"}}, "spec": {"containers": [main]}}


def controller(name, size=2, labels=None, owner=None, notes=None, ready=None, **metadata):
    metadata = {"name": name, "uid": f"uid-{name}", "creationTimestamp": name, "annotations": notes or {}, **metadata}
    spec = {"replicas": size, "template": template(labels)}
    item = {"apiVersion": "v1", "kind": "ReplicationController", "metadata": metadata, "spec": spec}
    item["status"] = {"readyReplicas": size if ready is None else ready}
    return owner.mark(item) if owner else item


def update_of(source, desired=3):
    return {related.SOURCE: f"{source}:uid-{source}", related.DESIRED: str(desired)}


def after(move, now):
    if move.step is Step.RESIZE:
        kept = min(now.stale.count, move.size)
        return replace(now, size=move.size, stale=Old("web", kept, min(kept, now.stale.ready)))
    if move.step is Step.TRIM:
        return replace(now, size=move.size, stale=Old("web", 0, 0))
    fewer = {old: Old(old.name, move.size, min(old.ready, move.size)) for old in (now.stale, *now.earlier)}
    if move.step is Step.DELETE:
        return replace(now, stale=fewer[now.stale])
    return replace(now, earlier=[fewer[old] if old.name == move.name else old for old in now.earlier])


@pytest.mark.parametrize(("surge", "unavailable"), [(1, 0), (0, 1), (2, 1)])
def test_every_roll_ends_within_its_bounds_and_bad_pods_stop_it(surge, unavailable):
    pace = Rolling(max_surge=surge, max_unavailable=unavailable)
    for wanted, stale, other, good in itertools.product(range(5), range(5), range(4), (True, False)):
        now = Counts(wanted, stale, 0, Old("web", stale, stale), [Old("other", other, other)])
        for _ in range(40):
            move = next_move(now, pace)
            if move is None and good:
                assert now.available < now.size - now.stale.count, now
                now = replace(now, available=now.available + 1)
            elif move is None or move.step is Step.FINISH:
                break
            else:
                now = after(move, now)
            assert now.available + now.stale.ready + now.earlier[0].ready >= min(stale + other, wanted - unavailable)
            assert now.size + now.earlier[0].count <= max(stale + other, wanted + surge)
        assert move.step is Step.FINISH if good else move is None or move.step is Step.FINISH


@pytest.mark.parametrize(
    ("now", "backwards", "expected"),
    [
        (Counts(3, 0, 0, Old("web", 0, 0), [Old("b", 2, 1), Old("a", 2, 2)]), False, (Step.SHRINK, "b", False)),
        (Counts(3, 1, 0, Old("web", 0, 0), [Old("a", 3, 0)]), False, None),  # they may all come back
        (Counts(3, 1, 1, Old("web", 0, 0), [Old("a", 3, 0)]), False, (Step.SHRINK, "a", False)),
        (Counts(3, 1, 0, Old("web", 0, 0), [Old("a", 3, 0)]), True, (Step.SHRINK, "a", False)),
        (Counts(3, 4, 3, Old("web", 1, 1)), False, (Step.TRIM, "web", True)),
    ],
)
def test_old_pods_that_are_not_ready(now, backwards, expected):
    move = next_move(now, Rolling(), backwards)
    assert (move and (move.step, move.name, move.stops_serving)) == expected


WEB, WORKER = {"app": "web", "team": "a"}, {"app": "worker", "team": "a"}
BY_APP = {"replaces": {"app": "web"}}


@pytest.mark.parametrize(
    ("present", "options", "expected"),
    [
        ([controller("old")], {}, []),
        ([controller("old"), controller("worker", labels=WORKER)], BY_APP, ["old"]),
        ([controller("old", labels=WEB)], {**BY_APP, "backwards": True}, []),
        ([controller("old", ownerReferences=[{"controller": True}])], BY_APP, []),
        ([controller("old", owner=Owner("shop", "other-step", "shop"))], BY_APP, []),
        ([controller("old", 0, notes={"deployer/prune": "keep"})], BY_APP, []),
        ([controller("old", labels=WEB, owner=US), controller("worker", labels=WORKER, owner=US)], {}, ["old"]),
        ([controller("web"), controller("worker", labels=WORKER, owner=US)], {}, []),
        ([controller("web"), controller("next", owner=US, notes={related.FULL_SIZE: "2"})], {}, ["next"]),
        ([controller("worker-1", labels=WORKER, owner=US)], {"siblings": [controller("worker-2", labels=WORKER)]}, []),
        ([controller("web"), controller("next", notes=update_of("web"))], {}, ["next"]),
        ([controller("old"), controller("web", notes=update_of("old"))], {}, ["old"]),
        ([controller("z"), controller("a", labels={"x": "y"}, notes=update_of("z"))], BY_APP, ["a", "z"]),
        ([controller("web"), controller("next", notes=update_of("web-api"))], {}, []),
        ([controller("web"), controller("next", notes={related.SOURCE: "web:an-earlier-uid"})], {}, []),
        ([controller(f"web-{HASH}", labels={"deployment": HASH})], {}, [f"web-{HASH}"]),
        ([controller(f"web-api-{HASH}", labels={"deployment": HASH})], {}, []),
    ],
)
def test_predecessors(present, options, expected):
    manifest = controller("web", labels=WEB)
    siblings, replaces = [manifest, *options.get("siblings", [])], options.get("replaces")
    found = related.predecessors(manifest, siblings, present, US, replaces, options.get("backwards", False))
    assert [item["metadata"]["name"] for item in found] == expected


@pytest.mark.parametrize(
    ("old", "new", "restored"),
    [((2, 2), (2, 2), "old"), ((2, 0), (2, 0), "old"), ((2, 0), (2, 2), "new"), ((0, 0), (3, 0), "new")],
)
def test_one_half_of_an_unfinished_update_is_the_way_back_at_its_full_size(old, new, restored):
    source = controller("old", old[0], ready=old[1], notes={related.ORIGINAL: "3"})
    both = [source, controller("new", new[0], ready=new[1], notes=update_of("old"))]
    (kept,) = [item for item in both if not related.is_abandoned(item, both)]
    assert (kept["metadata"]["name"], related.full_size(kept, both)) == (restored, 3)


@pytest.mark.parametrize(
    ("given", "live", "earlier", "expected"),
    [
        (0, controller("web", 5), [], 0),
        (None, None, [], 1),
        (None, controller("web", 0), [], 0),
        (None, None, [controller("old", 4)], 4),
        (None, controller("web", 5, notes={related.FULL_SIZE: "4"}), [], 4),
        (None, controller("web", 2, notes={related.ORIGINAL: "9"}), [], 2),
    ],
)
def test_the_count_carries_over(given, live, earlier, expected):
    assert related.wanted_size(given, live, earlier) == expected


def test_the_selector_holds_old_and_new_pods_while_they_roll():
    new = controller("web", labels={"app": "web", "version": "2"})
    old = controller("web", labels={"app": "web", "version": "1"})
    assert related.holding_selector(new, old, []) == {"app": "web"}
    assert related.holding_selector(new, None, []) == {"app": "web", "version": "2"}
    assert related.holding_selector(new, controller("web", labels={"name": "web"}), []) == {}


@pytest.mark.parametrize(
    ("pod", "current"),
    [
        (template(), True),
        (template({"app": "web", "injected": "yes"}, volumeMounts=[{"name": "kube-api-access-x"}]), True),
        (template(image="web:0"), False),
        (template(env=[{"name": "DROPPED"}]), False),
        (template({"app": "other"}), False),
        ({**template(), "spec": {"containers": [*template()["spec"]["containers"], {"name": "sidecar"}]}}, True),
        ({**template(), "spec": {"containers": [{"name": "renamed", "image": "web:1"}]}}, False),
    ],
)
def test_a_pod_made_by_hand_is_compared_with_the_template(pod, current):
    assert template_hash.is_current(pod, controller("web")) is current


def test_a_stamp_counts_until_someone_edits_the_template():
    live, stamp = controller("web"), template_hash.fingerprint(template())
    live["spec"]["template"] = template_hash.stamped(template(), stamp)
    assert template_hash.is_current(template_hash.stamped(template(image="mirror/web:1"), stamp), live)
    assert not template_hash.is_current(template(), live)

    live["spec"]["template"] = edited = template_hash.stamped(template(image="web:2"), stamp)
    assert (
        template_hash.origin(edited, live)
        != stamp
        == template_hash.origin(template_hash.stamped(template(), stamp), live)
    )
