"""A Service that a run changes, or whose pods it changes, is shown to accept connections."""

import pytest

from integration.health.steps import everywhere, on_both_targets
from integration.kubernetes.samples import SERVE, deployment, manifest
from integration.rights.accounts import kubernetes_account, revoke

METRICS = "httpd -p 9090 -h /tmp"
SILENT = "(while true; do sleep 600 | nc -ll -p 9091 -e sleep 600; done &)"  # accepts, and never answers
BOTH = [{"name": "http", "containerPort": 8080}, {"name": "metrics", "containerPort": 9090}]


def service(name="web", app="web", ports=None, **spec):
    """`ports` maps each port to its target."""
    listed = [{"name": f"p{port}", "port": port, "targetPort": to} for port, to in (ports or {80: 8080}).items()]
    return manifest("v1", "Service", name, spec={"selector": app and {"app": app}, "ports": listed, **spec})


def target_ports(kube):
    return [port["targetPort"] for port in kube.get("services", "web")["spec"]["ports"]]


def unproven(run):
    assert run.step["verified"] is False
    return "\n".join(warning for warning in run.step["warnings"] if warning.startswith("not verified"))


@everywhere
def test_a_port_that_worked_must_still_work(step, kube):
    ports = service(ports={80: 8080, 90: "metrics"})
    first = step.deploy(deployment(1, f"{METRICS}; {SERVE}", ports=BOTH), ports).expect(0)
    assert first.step["verified"]

    moved = step.deploy(deployment(1, f"{METRICS}; {SERVE}", ports=BOTH), service(ports={80: 8081, 90: "metrics"}))
    assert "refuses connections on port 8081" in moved.expect(3, "refused").result["cause"]
    assert target_ports(kube) == [8080, "metrics"]

    hidden = step.deploy(deployment(2, f"httpd -p 127.0.0.1:9090 -h /tmp; {SERVE}", ports=BOTH), ports)
    assert hidden.expect(1, "rolled-back").step["reason"] == "dead-port"
    assert "listens only on 127.0.0.1" in hidden.step["cause"] and hidden.step["verified"]
    assert kube.serving() == ["1"]


@on_both_targets
def test_a_service_that_moves_to_a_dead_port_along_with_new_pods_is_put_back(step, kube):
    step.deploy(deployment(1), service()).expect(0)
    run = step.deploy(deployment(2), service(ports={80: 8081})).expect(1, "rolled-back")
    assert "Service/web" in run.step["cause"] and "8081" in run.step["cause"] and "nodes" not in run.step["cause"]
    assert (target_ports(kube), kube.serving()) == ([8080], ["1"])


@pytest.mark.parametrize(("target", "words"), [(8081, "refuses connections"), ("htp", "port named htp")])
def test_a_new_service_must_lead_somewhere(step, target, words):
    assert words in step.deploy(deployment(1), service(ports={80: target})).expect(1, "failed").step["cause"]


@everywhere
def test_what_cannot_be_tried_is_named_and_a_port_that_was_dead_fails_nothing(step):
    udp = service("dns")
    udp["spec"]["ports"][0]["protocol"] = "UDP"
    unprovable = [
        service(ports={80: 8080, 90: 9090}),
        service("metrics", ports={90: "metrics"}),
        service("peers", ports={7000: 7000}, clusterIP="None"),
        service("later", app="later"),
        service("manual", app=None),
        manifest("v1", "Service", "db", spec={"type": "ExternalName", "externalName": "db.example.com"}),
        udp,
    ]
    fine = [service("idle", app="idle"), deployment(name="idle", replicas=0), service("all", clusterIP="None")]

    said = unproven(step.deploy(deployment(1, ports=BOTH), *unprovable, *fine).expect(0, "deployed"))

    assert all(f"Service/{item['metadata']['name']} " in said for item in unprovable)
    assert "Service/idle" not in said and "Service/all" not in said and "port 80 of Service/web" not in said

    second = step.deploy(deployment(2, ports=BOTH), *unprovable[:-1], *fine).expect(0, "deployed")
    assert second.step["verified"]
    assert "Service/web accepted no connection on port 90 before this run" in second.step["earlier_faults"]


@pytest.mark.parametrize("reach", ["auto", "direct"])
def test_slow_silent_and_narrowly_bound_servers_pass(step, reach):
    script = f"sleep 4; {SILENT}; httpd -p $POD_IP:9090 -h /tmp; {SERVE}"
    address = [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]
    services = [service(name, ports={80: port}) for name, port in {"web": 8080, "own": 9090, "quiet": 9091}.items()]
    run = step.deploy(deployment(1, script, readinessProbe=None, env=address), *services, blocked_for=None, reach=reach)
    assert run.expect(0, "deployed").step["verified"]


def test_a_service_outside_the_step_counts_when_its_pods_change(step, kube):
    step.deploy(deployment(1, f"{METRICS}; {SERVE}")).expect(0)
    kube.apply(service("theirs", ports={90: 9090}), service("never-worked", ports={70: 7070}))
    run = step.deploy(deployment(2)).expect(1, "rolled-back")
    assert "Service/theirs" in run.step["cause"] and "never-worked" not in run.step["cause"]


def test_canaries_that_refuse_the_services_port_are_not_promoted(step, kube):
    step.deploy(deployment(1, f"{METRICS}; {SERVE}"), service(ports={90: 9090})).expect(0)
    before = kube.get("deployments", "web")["metadata"]["generation"]
    run = step.deploy(deployment(2), service(ports={90: 9090}), canary={"drain": "0s"}).expect(1, "rolled-back")
    assert "canary" in run.step["cause"] and kube.get("deployments", "web")["metadata"]["generation"] == before


def test_a_service_that_waits_for_a_promotion_is_tried_after_it(step, kube, project):
    step.deploy(deployment(1), service()).expect(0)
    step.deploy(deployment(2), service(ports={80: 8081}), canary={"drain": "0s"}, keys={"promote": "manual"})
    project.new_machine()
    assert project.deployer("promote", "plan.yaml").expect(1, "rolled-back").step["reason"] == "dead-port"
    assert (target_ports(kube), kube.serving()) == ([8080], ["1"])


def test_without_the_right_to_connect_it_says_so(step, kube, project):
    kubernetes_account(kube, "deploy")
    app = deployment(1, f"{METRICS}; {SERVE}")
    assert step.deploy(app, service(ports={90: 9090})).expect(0).step["verified"]

    revoke(kube, "pods/proxy")
    assert "pods/proxy" in unproven(step.deploy(app, service(ports={90: 9090, 91: 9090})).expect(0))
    step.deploy(app, service(ports={90: 9099})).expect(3)  # a port-forward still shows a closed port

    revoke(kube, "pods/portforward")
    assert "no right to connect" in unproven(step.deploy(app, service(ports={90: 9099})).expect(0))
