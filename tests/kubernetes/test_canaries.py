"""The rules of canaries: stages, labels, a route's weights, and what waits for a person."""

import copy
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from deployer.checks import pod_patterns
from deployer.contracts.values import Instance, InstanceState
from deployer.errors import Refused
from deployer.kube.delivery.canary import copies, edits, holding, labels, merging, planning, weights
from deployer.kube.delivery.canary.stage import Stage
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects import references
from deployer.kube.objects.model import Ref, labels_of, pod_template
from deployer.kube.settings import Canary

WEB = Ref("", "Service", "shop", "web")


def item(kind, name="web", api="v1", **fields):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, "namespace": "shop"}, **fields}


def workload(replicas=4, image="web:1", kind="Deployment", name="web", **container):
    own = {"app": name, "tier": "front"}
    template = {"metadata": {"labels": own}, "spec": {"containers": [{"name": "main", "image": image, **container}]}}
    return item(
        kind, name, "apps/v1", spec={"replicas": replicas, "selector": {"matchLabels": own}, "template": template}
    )


def update(old, new):
    return Change(new, old, Action.UPDATE, new)


def upgrade(replicas=4, **keys):
    return update(workload(replicas, **keys), workload(replicas, "web:2", **keys))


def service(*ports):
    return item("Service", spec={"selector": {"app": "web"}, "ports": list(ports)})


def stages(changes, autoscaled=False, services=None, routes=(), granted=(), **settings):
    """Beside one Service, as it is and as it will be, with no budget or policy."""
    services = services or (service({"port": 80, "nodePort": 30080}),) * 2
    cluster = SimpleNamespace(apply=lambda *_, **__: None, find=lambda ref: None)
    around = SimpleNamespace(
        applier=SimpleNamespace(
            is_autoscaled=lambda ref: autoscaled, cluster=cluster, context=SimpleNamespace(allows=lambda guard: False)
        ),
        edits=SimpleNamespace(try_out=lambda *_: None),
        services=lambda namespace: [services],
        coming=lambda *_: [],
        new_services=lambda namespace: [],
        new_routes_to=lambda services: [],
        takes_requests=lambda new: labels_of(pod_template(new))["app"] == "web",
        autoscalers_by_pods=lambda ref: [ref._replace(kind="HorizontalPodAutoscaler")] if autoscaled else [],
        routes_to=lambda services: list(routes),
        may_refer=lambda route, to: route.namespace == to.namespace or to.name in granted,
    )
    return planning.stages(changes, Canary(**settings), around)


def test_steps_hold_back_all_that_the_stable_pods_feel():
    new = workload(5, "web:2", envFrom=[{"configMapRef": {"name": name}} for name in ("changed", "added")])
    changes = [
        update(workload(5), new),
        update(item("ConfigMap", "changed"), item("ConfigMap", "changed", data={"a": "1"})),
        Change(item("ConfigMap", "added"), None, Action.CREATE),
        update(item("Service"), item("Service")),
    ]
    found = stages(changes, steps=["1", "10%", "50%"])
    names = ["ConfigMap/added", "ConfigMap/changed-deployer-canary", "Deployment/web-deployer-canary"]
    assert sorted(map(str, found[0].objects)) == names
    assert [stage.deployments[0]["spec"]["replicas"] for stage in found] == [1, 3]
    assert {ref.name for ref in references.config_of(found[0].deployments[0])} == {"added", "changed-deployer-canary"}
    assert {ref.name for ref in references.config_of(new)} == {"added", "changed"}


def test_only_new_pods_of_a_running_workload_get_canaries():
    assert stages([update(workload(), workload(9)), Change(workload(name="new"), None, Action.CREATE)]) == []


@pytest.mark.parametrize(("replicas", "partitions"), [(1, []), (2, [1]), (4, [3, 2, 1])])
def test_a_stateful_set_keeps_its_lowest_ordinal(replicas, partitions):
    found = stages([upgrade(replicas, kind="StatefulSet")], steps=["1", "50%", "100%"])
    assert [partition for stage in found for partition in stage.plan.partitions.values()] == partitions
    for stage in found:
        again = Stage.from_bundle(stage.as_bundle())
        assert (again.plan, again.objects, list(again.templates)) == (stage.plan, {}, list(stage.templates))


def test_an_autoscaler_loses_sight_of_canaries_that_their_service_keeps():
    (stage,) = stages([upgrade()], autoscaled=True)
    own = labels_of(pod_template(stage.deployments[0]))
    assert (own["app"], own["tier"]) == ("web", "front-deployer-canary")


def test_blue_green_starts_a_full_set_and_leaves_a_worker_waiting():
    (stage,) = stages([upgrade(), upgrade(name="worker")], traffic=["0%"])
    made, canaries = stage.objects.values()
    assert made["spec"] == {"selector": {"app": "web-deployer-canary"}, "ports": [{"port": 80, "targetPort": 80}]}
    assert (canaries["metadata"]["name"], canaries["spec"]["replicas"]) == ("web-deployer-canary", 4)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_share_with_no_route_is_refused(kind):
    with pytest.raises(Refused, match=r"canary\.traffic"):
        stages([upgrade(kind=kind)], traffic=["10%"])


@pytest.mark.parametrize(
    "keys", [{"traffic": ["10"]}, {"traffic": ["101%"]}, {"traffic": ["50%", "10%"]}, {"traffic": ["0%"], "steps": [1]}]
)
def test_a_slip_in_the_shares_is_an_error(keys):
    with pytest.raises(ValidationError):
        Canary.model_validate(keys)


def rule(**backends):
    return {"backendRefs": [{"name": name, "port": 80, "weight": weight} for name, weight in backends.items()]}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"web": 1}, [90, 10]),
        ({"web": 50, "other": 50}, [90, 100, 10]),
        ({"web": 1, "off": 0}, [90, 0, 10]),
        ({"web": 0, "other": 7}, [0, 7]),
        ({"web": 999_999, "other": 1_000_000}, [900_000, 1_000_000, 100_000]),
    ],
)
def test_a_split_keeps_the_other_backends_shares_and_is_undone(before, after):
    made = weights.split([rule(**before)], "shop", [WEB], 10)
    assert [backend["weight"] for backend in made[0]["backendRefs"]] == after
    assert weights.joined(made, [rule(**before)], "shop", [WEB], 10) == [rule(**before)]


def test_a_route_that_was_edited_meanwhile_keeps_the_edit():
    (made,) = weights.split([rule(web=1)], "shop", [WEB], 10)
    edited = [rule(api=1), {**made, "timeouts": {"request": "5s"}}]
    assert weights.joined(edited, [rule(web=1)], "shop", [WEB], 10) == [
        rule(api=1),
        {**rule(web=100), "timeouts": {"request": "5s"}},
    ]


def route(namespace="shop", port=80):
    parent, backend = {"name": "public"}, {"name": "web", "namespace": "shop", "port": port}
    return {
        "apiVersion": "gateway.networking.k8s.io/v1",
        "kind": "HTTPRoute",
        "metadata": {"name": "web", "namespace": namespace},
        "spec": {"parentRefs": [parent], "rules": [{"backendRefs": [backend]}]},
        "status": {"parents": [{"parentRef": parent, "conditions": [{"type": "Accepted", "status": "True"}]}]},
    }


def test_a_route_of_another_namespace_counts_only_if_it_may_send_to_the_service():
    def weighted(*granted):
        (stage,) = stages([upgrade()], routes=[route(), route("edge")], granted=granted, traffic=["10%"])
        return [Ref.parse(id).namespace for id in stage.plan.routes]

    assert weighted() == ["shop"]
    assert weighted("web", "web-deployer-canary") == ["shop", "edge"]
    with pytest.raises(Refused, match="ReferenceGrant"):
        weighted("web")


HTTP, METRICS = {"name": "http", "port": 80, "targetPort": 8080}, {"name": "metrics", "port": 90, "targetPort": 9090}


@pytest.mark.parametrize(
    ("coming", "routed", "targets"),
    [
        ([HTTP], 80, {80: 8080}),
        ([HTTP], 90, {80: 8080, 90: 9090}),
        ([{"name": "http", "port": 3000}, METRICS], 80, {80: 3000, 90: 9090}),
        ([HTTP, {"name": "stats", "port": 91}], 80, {80: 8080, 90: 9090}),
    ],
)
def test_a_services_copy_follows_ports_that_are_dropped_or_renumbered(coming, routed, targets):
    services = service(HTTP, METRICS), service(*coming)
    (stage,) = stages([upgrade()], services=services, routes=[route(port=routed)], traffic=["10%"])
    made = stage.objects[WEB._replace(name="web-deployer-canary")]
    assert {port["port"]: port["targetPort"] for port in made["spec"]["ports"]} == targets


def test_canaries_read_the_original_of_config_that_only_gets_a_label():
    written = item("Secret", "filled")
    written["metadata"]["labels"] = {"helm.sh/chart": "web-2"}
    filled = {"data": {"token": "YQ=="}}  # by a controller
    relabelled = Change(written, item("Secret", "filled", **filled), Action.UPDATE, written | filled)
    (stage,) = stages([upgrade(envFrom=[{"secretRef": {"name": "filled"}}]), relabelled])
    assert list(map(str, stage.objects)) == ["Deployment/web-deployer-canary"]
    assert [ref.name for ref in references.config_of(stage.deployments[0])] == ["filled"]


@pytest.mark.parametrize(
    ("strategy", "read_only", "named", "tried"),
    [
        ("Recreate", False, None, False),
        ("Recreate", False, ["web"], True),
        ("Recreate", True, None, True),
        ("RollingUpdate", False, None, True),
    ],
)
def test_no_canary_writes_to_the_volume_of_a_deployment_that_runs_alone(strategy, read_only, named, tried):
    change, claim = upgrade(1), {"claimName": "data", "readOnly": read_only}
    for state in (change.live, change.manifest):
        state["spec"]["strategy"] = {"type": strategy}
        pod_template(state)["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": claim}]
    assert bool(stages([change], deployments=named)) is tried


class OneObject:
    """A cluster that holds it, and takes patches of its top-level keys."""

    def __init__(self, live):
        self.live, memo = live, {}
        journal = SimpleNamespace(memo=memo, attempt="1", remember=memo.__setitem__)
        self.context = SimpleNamespace(journal=journal, retry=SimpleNamespace(write=lambda attempt: attempt()))
        self.api, self.path_of = self, str
        live["metadata"]["resourceVersion"] = "1"

    def find(self, ref):
        return copy.deepcopy(self.live)

    def call(self, method, path, steps, query, headers):
        self.live |= {step["path"][1:]: step["value"] for step in steps if step["path"].count("/") == 1}


@pytest.mark.parametrize(("by_hand", "left"), [("web:2", "web:1"), ("web:hotfix", "web:hotfix")])
def test_a_restart_by_hand_does_not_keep_a_rejected_template_in_a_stateful_set(by_hand, left):
    cluster = OneObject(workload(kind="StatefulSet"))
    ref, editor = Ref.of(cluster.live), edits.Edits(cluster)
    editor.make(ref, lambda live: {edits.TEMPLATE: pod_template(workload(image="web:2"))})
    template = pod_template(cluster.live)
    template["metadata"]["annotations"] = {"kubectl.kubernetes.io/restartedAt": "2026-01-01T00:00:00Z"}
    template["spec"]["containers"][0]["image"] = by_hand
    editor.undo(ref)
    assert pod_template(cluster.live)["spec"]["containers"][0]["image"] == left


def test_a_selector_that_was_merged_into_loses_the_label_that_only_canaries_have():
    cluster = OneObject(service())
    editor = edits.Edits(cluster)
    editor.make(WEB, lambda live: {edits.SELECTOR: copies.bridge(WEB)})
    cluster.live["spec"]["selector"] |= {"app": "shop"}
    editor.undo(WEB)
    assert cluster.live["spec"]["selector"] == {"app": "shop"}


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


@pytest.mark.parametrize(
    ("was", "made", "now", "left"),
    [
        ({"image": "1"}, {"image": "2"}, {"image": "2", "tty": True}, {"image": "1", "tty": True}),
        ({"image": "1"}, {"image": "2", "tty": True}, {"image": "fix", "tty": True}, {"image": "fix"}),
        ({}, {"env": env(a="2")}, {"env": env(a="2", b="x")}, {"env": env(b="x")}),
        (
            {"env": env(a="1", b="1")},
            {"env": env(b="2")},
            {"env": env(b="2", c="x")},
            {"env": env(a="1", b="1", c="x")},
        ),
        ({"args": ["old"]}, {"args": ["new"]}, {"args": ["new", "-v"]}, {"args": ["old"]}),
        ({"args": ["a"], "x": 1}, {"args": ["a"], "x": 2}, {"args": ["b"], "x": 2}, {"args": ["b"], "x": 1}),
        ([{"verbs": 1}], [{"verbs": 1}, {"verbs": 2}], [{"verbs": n} for n in (1, 2, 3)], [{"verbs": 1}, {"verbs": 3}]),
    ],
)
def test_an_edit_by_hand_stays_and_the_canaries_changes_go(was, made, now, left):
    assert merging.reverted(was, made, now) == left


def test_a_services_copy_is_spoken_to_alike_and_claims_nothing():
    original = service({"port": 80, "appProtocol": "kubernetes.io/h2c"})
    original["spec"] |= {"type": "LoadBalancer", "loadBalancerIP": "192.0.2.1", "sessionAffinity": "ClientIP"}
    kept = {"projectcontour.io/upstream-protocol.h2": "80", "prometheus.io/scrape": "true"}
    claims = ("external-dns.alpha.kubernetes.io/hostname", "metallb.io/loadBalancerIPs", "tailscale.com/expose")
    original["metadata"]["annotations"] = kept | dict.fromkeys(claims, "x")
    (stage,) = stages([upgrade()], services=(original, original), traffic=["0%"])
    made = stage.objects[WEB._replace(name="web-deployer-canary")]
    assert (made["metadata"]["annotations"], set(made["spec"])) == (kept, {"selector", "ports", "sessionAffinity"})
    assert made["spec"]["ports"][0]["appProtocol"] == "kubernetes.io/h2c"


def test_canaries_keep_what_network_policies_give_the_stable_pods():
    web, db, canary = ({"matchLabels": {"app": name}} for name in ("web", "db", "web-deployer-canary"))
    own = item("NetworkPolicy", spec={"podSelector": web, "policyTypes": ["Ingress"]})
    theirs = item("NetworkPolicy", "db", spec={"podSelector": db, "ingress": [{"from": [{"podSelector": web}]}]})
    pods = [{"app": "web", "tier": "front"}]
    assert labels.choose(pods, [{"matchLabels": pods[0]}], (), [own]) == {("tier", "front")}
    made = [found["spec"] for policy in (own, theirs) for found in labels.policy_copies(policy, pods, {("app", "web")})]
    assert made == [
        {"podSelector": canary, "policyTypes": ["Ingress"]},
        {"podSelector": db, "ingress": [{"from": [{"podSelector": canary}]}]},
    ]


def database(size):
    return item("Database", api="example.com/v1", spec={"size": size})


@pytest.mark.parametrize(
    ("change", "held"),
    [
        (upgrade(kind="DaemonSet"), True),
        (update(workload(4), workload(2)), True),
        (update(item("ConfigMap", data={"a": "1"}), item("ConfigMap", data={"a": "2"})), True),
        (update(database(1), database(2)), True),
        (update(database(1), database(1)), False),
        (update(workload(2), workload(4)), False),
        (upgrade(0), False),
        (Change(workload(), None, Action.CREATE), False),
    ],
)
def test_what_waits_for_a_person(change, held):
    assert holding.changes_running_pods([change], []) is held
    assert holding.changes_running_pods([change], [workload(name="dropped")])


def test_a_query_can_name_the_new_and_the_stable_pods():
    def pod(name, group="web", **keys):
        return Instance(name, f"pod {name}", InstanceState.HEALTHY, group, **keys)

    pods = [pod("a.1", canary=True), pod("b", current=False), pod("c", current=False), pod("d", "db", current=False)]
    filled = pod_patterns.filled(SimpleNamespace(instances=pods), query="$new_pods / $stable_pods")
    assert filled == {"query": "a[.]1 / b|c"}
