"""Checks that reach a pod by a port-forward. Only the pod can fail them, and only the pod can pass them."""

import random
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from deployer.targets.kubernetes.forwarding import forward
from deployer.targets.kubernetes.objects import Ref
from integration.kubernetes import node
from integration.kubernetes.relay import relay
from integration.kubernetes.samples import SERVE, deployment

HTTP = {"http": {"port": "http", "body": "ok", "retry_for": "0s"}}


def spoiling_tunnels(fates):
    return lambda method, path: fates.pop(0) if "portforward" in path and fates else None


def answering(status):
    return lambda headers, body: (status, b"")


def forwarding_to_the_pod(kube, port):
    tls = ssl.create_default_context(cafile=kube.cluster.state / "pki/apiserver.crt")
    identity = SimpleNamespace(tls=tls, headers=[("Authorization", f"Bearer {kube.token}")])
    connection = SimpleNamespace(server=node.SERVER, cluster={})
    api = SimpleNamespace(credentials=SimpleNamespace(current=lambda: identity), connection=connection, proxy=None)
    pod = Ref.of({**kube.pods()[0], "apiVersion": "v1", "kind": "Pod"})
    return lambda: forward(api, pod, port)


def test_a_closed_port_fails_its_check(kube):
    checks = [{"tcp": {"port": 8080}}, {"tcp": {"port": 9090, "retry_for": "5s"}}]
    run = kube.deploy(deployment(), step={"checks": checks}).expect(1, "failed")
    assert "port 9090" in run.step["cause"] and "connection refused" in run.step["cause"]


def test_a_pod_that_hangs_up_without_a_word_fails_its_check(kube):
    checks = [{"tcp": {"port": 9090}}, {"http": {"port": 9090, "retry_for": "0s"}}]
    run = kube.deploy(deployment(1, f"nc -ll -p 9090 -e true & {SERVE}"), step={"checks": checks}).expect(1, "failed")
    assert run.step["reason"] == "check-failed" and "`http / on port 9090`" in run.step["cause"]


def test_a_tunnel_that_breaks_does_not_fail_a_good_version(kube):
    fates = ["reset", "busy", answering(503), "cut", answering(401)]
    with relay(kube, spoiling_tunnels(fates)):
        kube.deploy(deployment(), step={"checks": [HTTP]}).expect(0, "deployed")
    assert not fates


def test_a_tunnel_that_breaks_does_not_pass_a_closed_port(kube):
    fates = ["cut"]
    with relay(kube, spoiling_tunnels(fates)):
        run = kube.deploy(deployment(), step={"checks": [{"tcp": {"port": 9090, "retry_for": "0s"}}]})
    assert "connection refused" in run.expect(1, "failed").step["cause"] and not fates


@pytest.mark.parametrize(("fate", "reason"), [("cut", "unreachable"), (answering(404), "check-failed")])
def test_a_way_that_stays_shut_is_told_from_a_pod_that_has_gone(kube, fate, reason):
    kube.deploy(deployment(), step={"checks": [HTTP]}).expect(0, "deployed")
    with relay(kube, lambda method, path: fate if "portforward" in path else None):
        run = kube.project.run()
    assert (run.step["reason"], kube.serving()) == (reason, ["1"])


def test_a_tunnel_that_closes_leaves_the_next_one_alone(kube):
    kube.deploy(deployment()).expect(0)
    forwarded = forwarding_to_the_pod(kube, 8080)

    def call():
        with forwarded() as address, socket.create_connection(address, 30) as client:
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return client.recv(12)  # the rest is still on its way when the tunnel closes

    with ThreadPoolExecutor(4) as callers:
        assert set(callers.map(kube.cluster.inside, [call] * 120)) == {b"HTTP/1.1 200"}


def test_much_data_passes_both_ways_at_once_on_each_connection(kube):
    kube.deploy(deployment(1, f"nc -ll -p 9090 -e cat & {SERVE}")).expect(0)
    sent = random.Random(1).randbytes(24 << 20)

    def echo(address):
        with ThreadPoolExecutor(1) as sender, socket.create_connection(address, 60) as client:
            sender.submit(client.sendall, sent)
            with client.makefile("rb") as answer:
                return answer.read(len(sent)) == sent

    def twice():
        with forwarding_to_the_pod(kube, 9090)() as address, ThreadPoolExecutor(2) as callers:
            return list(callers.map(echo, [address] * 2))

    assert kube.cluster.inside(twice) == [True, True]
