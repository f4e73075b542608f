"""The rules by which a change is proven, fails, or is left unproven, as data."""

import json

import pytest

from deployer.contracts.values import Instance, InstanceState, State
from deployer.kube.health import baseline, requirements, routes, scaling, services
from deployer.kube.health.connections import read_reply
from deployer.kube.health.services import Answer, Port, PortState
from deployer.kube.health.verdicts import Verdict, combine, excused
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects.model import Ref

OPEN, CLOSED, PARTLY = PortState.OPEN, PortState.CLOSED, PortState.PARTLY
NO_PODS, UNKNOWN, LOOPBACK = PortState.NO_PODS, PortState.UNKNOWN, PortState.LOOPBACK


def item(kind, spec=None, name="web", api="v1", metadata=None, **fields):
    metadata = {"name": name, "namespace": "shop", **(metadata or {})}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec or {}, **fields}


def deployment(pod=None, name="web", metadata=None, replicas=1, **container):
    spec = {"containers": [{"name": "main", **container}], **(pod or {})}
    return item("Deployment", {"replicas": replicas, "template": {"spec": spec}}, name, "apps/v1", metadata)


@pytest.mark.parametrize(
    ("before", "now", "beside_an_open_port", "outcome"),
    [
        (("8080", OPEN), OPEN, False, "proven"),
        (("8080", OPEN), CLOSED, True, "fails"),
        (("8080", LOOPBACK), CLOSED, True, "fails"),
        (("8080", OPEN), PARTLY, True, "fails"),
        (("8080", OPEN), NO_PODS, False, "fails"),
        (("8080", OPEN), UNKNOWN, False, "unproven"),
        (("8080", OPEN), LOOPBACK, False, "unproven"),
        (("8080", PARTLY), PARTLY, False, "unproven"),
        (("8080", PARTLY), CLOSED, True, "fails"),
        (("8080", CLOSED), CLOSED, False, "proven"),  # an old fault, which is named elsewhere
        (("8079", CLOSED), CLOSED, True, "fails"),
        (("8080", NO_PODS), CLOSED, False, "fails"),
        (None, CLOSED, False, "fails"),
        (None, CLOSED, True, "unproven"),
        (None, NO_PODS, False, "unproven"),
    ],
)
def test_a_port_is_judged_against_its_past(before, now, beside_an_open_port, outcome):
    answers = {Port(80, "TCP", "8080"): Answer(now)}
    if beside_an_open_port:
        answers[Port(90, "TCP", "9090")] = Answer(OPEN)
    failing, unproven = services.judge(item("Service"), answers, {"80": before} if before else {}, strict=True)
    assert ("fails" if failing else "unproven" if unproven else "proven") == outcome


def test_a_rollback_fails_only_on_a_port_that_worked():
    answers = {Port(80, "TCP", "8080"): Answer(CLOSED), Port(90, "TCP", "9090"): Answer(CLOSED)}
    before = {"80": ("8079", CLOSED), "90": ("9090", OPEN)}
    assert [port.number for port in services.judge(item("Service"), answers, before, strict=False)[0]] == [90]


@pytest.mark.parametrize(
    ("probe", "shows"),
    [
        ({"readinessProbe": {"httpGet": {"port": "http"}}}, True),
        ({"readinessProbe": {"tcpSocket": {"port": 8080}}}, True),
        ({"readinessProbe": {"grpc": {"port": 8081}}}, False),
        ({"readinessProbe": {"httpGet": {"port": 8080, "host": "127.0.0.1"}}}, False),
        ({"readinessProbe": {"exec": {"command": ["true"]}}}, False),
        ({"livenessProbe": {"tcpSocket": {"port": 8080}}}, False),
    ],
)
def test_only_a_readiness_probe_at_the_pods_address_stands_for_a_connection(probe, shows):
    pod = item("Pod", {"containers": [{"ports": [{"name": "http", "containerPort": 8080}], **probe}]})
    assert services.is_probed(pod, 8080) is shows


def failure(message):
    return json.dumps({"kind": "Status", "status": "Failure", "message": message}, separators=(",", ":"))


def relay_error(words):
    return failure(f"error trying to reach service: {words}")


@pytest.mark.parametrize(
    ("status", "body", "state"),
    [
        (200, "ok", OPEN),
        (404, "no such page", OPEN),
        (503, relay_error("dial tcp 10.0.0.5:80: connect: connection refused"), CLOSED),
        (503, relay_error("dial tcp 10.0.0.5:80: connect: no route to host"), UNKNOWN),
        (503, relay_error('net/http: HTTP/1.x transport connection broken: malformed HTTP response "-ERR"'), OPEN),
        (503, relay_error("EOF"), OPEN),
        (503, relay_error("proxy error from 127.0.0.1:6443 while dialing 10.0.0.5:80, code 502: EOF"), UNKNOWN),
        (403, failure('pods "web:80" is forbidden: cannot get resource "pods/proxy"'), UNKNOWN),
        (404, failure('pods "web" not found'), None),
        (401, "log in first", None),
        (502, "Bad Gateway", None),
    ],
)
def test_a_relayed_request_says_whether_the_port_is_open(status, body, state):
    answer = read_reply(status, body)
    assert (answer and answer.state) == state


def route(*backends, kind="HTTPRoute", parents=(), **rule):
    spec = {"parentRefs": [{"name": "edge"}], "rules": [{"backendRefs": list(backends), **rule}]}
    return item(kind, spec, api=f"{routes.GATEWAY_API}/v1", metadata={"generation": 2}, status={"parents": [*parents]})


def test_a_routes_backends_are_the_services_that_get_requests():
    mirror = {"requestMirror": {"backendRef": {"name": "copy", "port": 80}}}
    named = [
        {"name": "far", "namespace": "other", "port": 81},
        {"name": "off", "port": 80, "weight": 0},
        {"name": "bucket", "group": "example.com", "kind": "Bucket"},
    ]
    found = routes.backends(route(*named, kind="GRPCRoute", filters=[mirror]))
    assert [(b.service.namespace, b.service.name, b.port) for b in found] == [
        ("other", "far", 81),
        ("shop", "copy", 80),
    ]


@pytest.mark.parametrize(
    ("port", "spec", "broken"),
    [
        ({"name": "http"}, {"ports": [{"name": "http", "port": 80}]}, False),
        ({"number": 8080}, {"ports": [{"port": 80, "targetPort": 8080}]}, True),
        ({"number": 443}, {"type": "ExternalName"}, False),
        ({"name": "use-annotation"}, {}, False),
    ],
)
def test_an_ingress_names_a_port_of_the_service(port, spec, broken):
    ingress = item(
        "Ingress", {"defaultBackend": {"service": {"name": "web", "port": port}}}, api="networking.k8s.io/v1"
    )
    problems = [routes.missing(Ref.of(ingress), b, item("Service", spec)) for b in routes.backends(ingress)]
    assert any(problems) is broken


@pytest.mark.parametrize(
    ("gateway", "status", "generation", "accepted", "objects"),
    [
        ("edge", "True", 2, True, False),
        ("edge", "True", 1, False, False),
        ("edge", "False", 2, False, True),
        ("edge", "False", 1, False, False),
        ("former", "False", 2, False, False),
    ],
)
def test_only_a_present_parents_word_on_this_generation_counts(gateway, status, generation, accepted, objects):
    said = {"type": "Accepted", "status": status, "observedGeneration": generation}
    found = route(parents=[{"parentRef": {"name": gateway, "namespace": "shop"}, "conditions": [said]}])
    assert (routes.is_accepted(found), bool(routes.objection(found, "Accepted"))) == (accepted, objects)


def test_a_pod_needs_only_what_it_cannot_start_without():
    volumes = [
        {"name": "tls", "secret": {"secretName": "tls", "items": [{"key": "tls.crt", "path": "crt"}]}},
        {"name": "extra", "secret": {"secretName": "extra", "optional": True}},
        {"name": "all", "projected": {"sources": [{"configMap": {"name": "site"}}]}},
        {"name": "unused", "configMap": {"name": "unused"}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
    ]
    workload = deployment(
        {"volumes": volumes, "imagePullSecrets": [{"name": "pull"}], "priorityClassName": "high"},
        volumeMounts=[{"name": name} for name in ("tls", "extra", "all", "data")],
        envFrom=[{"secretRef": {"name": "maybe", "optional": True}}],
    )
    assert {str(needed.ref): needed.keys for needed in requirements.of(workload)} == {
        "Secret/tls": ("tls.crt",),
        "ConfigMap/site": (),
        "PersistentVolumeClaim/data": (),
        "PriorityClass/high": (),
    }


def test_a_run_changes_what_gets_new_content_and_affects_what_names_that():
    def update(live, result):
        return Change(result, live, Action.UPDATE, result)

    reader = deployment(name="reader", envFrom=[{"configMapRef": {"name": "settings"}}])
    database = item("Db", {"configMapRef": {"name": "settings"}}, "orders", "example.com/v1")
    marks = {"labels": {"helm.sh/chart": "shop-2"}, "annotations": {"deployer/applied": "1", "meta.helm.sh/x": "y"}}
    changes = [
        update(*(item("ConfigMap", name="settings", data={"mode": mode}) for mode in "ab")),
        update(deployment(name="relabelled"), deployment(name="relabelled", metadata=marks)),
        update(item("Service"), item("Service", metadata={"annotations": {"internal": "true"}})),
        Change(reader, reader, Action.NONE),
        Change(database, database, Action.NONE),
    ]
    changed = baseline.changed_by(changes)
    assert {ref.name for ref in changed} == {"settings", "web"}
    assert {ref.name for ref in baseline.affected_by(changed, changes) - changed} == {"reader", "orders"}


def test_an_excused_workload_keeps_only_its_good_pods():
    good = Instance("a", "pod a", InstanceState.HEALTHY, crashes=1, healthy_for=5)
    looping = Instance("b", "pod b", InstanceState.HEALTHY, crashes=7, healthy_for=1, detail="exited 3")
    verdict = excused(Verdict(State.HEALTHY, "2 of 2 pods are ready", instances=[good, looping]))
    assert [(i.id, i.crashes) for i in verdict.instances] == [("a", 0)]
    seen = combine([(Ref.of(deployment()), verdict)], 1)
    assert seen.old_faults == ["Deployment/web was unhealthy before this run: pod b keeps crashing: exited 3"]


@pytest.mark.parametrize(("wanted", "live", "lost"), [(2, 0, True), (None, 0, True), (0, 0, False), (2, 1, False)])
def test_a_workload_has_lost_its_replicas_unless_its_manifest_wants_none(wanted, live, lost):
    assert scaling.has_lost_its_replicas(deployment(replicas=wanted), deployment(replicas=live)) is lost


@pytest.mark.parametrize(("least", "owners", "may"), [(1, [], False), (0, [], True), (1, [{"controller": True}], True)])
def test_only_some_autoscalers_go_down_to_zero(least, owners, may):
    spec = {"minReplicas": least, "scaleTargetRef": {"kind": "Deployment", "name": "web"}}
    autoscaler = item("HorizontalPodAutoscaler", spec, metadata={"ownerReferences": owners})
    assert scaling.scales_to_zero([autoscaler], Ref.of(deployment())) is may


@pytest.mark.parametrize("reason", ["image", "config", "quota", "volume", "probe", "no-room"])
def test_only_a_pod_that_cannot_be_scheduled_is_told_of_more_nodes(reason):
    advice = combine([(Ref.of(deployment()), Verdict(State.BLOCKED, "stuck", reason))], 1).advice
    assert advice and ("nodes" in advice) is (reason == "no-room")
