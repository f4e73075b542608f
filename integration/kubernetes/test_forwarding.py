"""Checks that reach a pod by a port-forward. Only the pod can fail them, and only the pod can pass them."""

import random
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import pytest

from deployer.kube.client.api import Api
from deployer.kube.client.forwarding import forward
from deployer.kube.client.kubeconfig import Connection
from deployer.kube.objects.model import Ref
from integration.kubernetes import node
from integration.kubernetes.relay import relay
from integration.kubernetes.samples import SERVE, deployment
from testkit.waiting import eventually

HTTP = {"http": {"port": "http", "body": "ok", "retry_for": "0s"}}
ECHO = f"nc -ll -p 9090 -e cat & {SERVE}"
PRELUDE = """
import os, socket, sys, time
def connect():
    return socket.create_connection((os.environ["DEPLOYER_HOST"], int(os.environ["DEPLOYER_PORT"])), 5)
def echo():
    with connect() as client:
        client.sendall(b"!")
        assert client.recv(1) == b"!"
"""


def script(port, *lines):
    return {"command": {"port": port, "run": [sys.executable, "-c", "\n".join([PRELUDE, *lines])]}}


def spoiling_tunnels(fates):
    return lambda method, path: fates.pop(0) if "portforward" in path and fates else None


def answering(status):
    return lambda headers, body: (status, b"")


def forwarding_to_the_pod(kube, port):
    tls = ssl.create_default_context(cafile=kube.cluster.state / "pki/apiserver.crt")
    identity = SimpleNamespace(tls=tls, headers=[("Authorization", f"Bearer {kube.token}")])
    connection = Connection({"server": node.SERVER}, {}, kube.name)
    api = SimpleNamespace(credentials=SimpleNamespace(current=lambda: identity), connection=connection)
    api.open_socket = partial(Api.open_socket, api)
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
    fates = ["reset", "busy", answering(503), "cut", answering(401), answering(400)]
    with relay(kube, spoiling_tunnels(fates)):
        kube.deploy(deployment(), step={"checks": [HTTP]}).expect(0, "deployed")
    assert not fates


@pytest.mark.parametrize(("fate", "cause"), [("cut", "connection refused"), ("stalled", "neither accepts nor refuses")])
def test_a_tunnel_that_breaks_does_not_pass_a_closed_port(kube, fate, cause):
    fates = [fate]
    with relay(kube, spoiling_tunnels(fates)):
        run = kube.deploy(deployment(), step={"checks": [{"tcp": {"port": 9090, "retry_for": "0s"}}]})
    assert cause in run.expect(1, "failed").step["cause"] and not fates


def test_a_port_that_neither_accepts_nor_refuses_is_not_called_open(kube):
    kube.deploy(deployment(1, f"httpd -f -p 9090 & echo $! >/tmp/pid; {SERVE}")).expect(0)
    kube.kubectl("exec", kube.pods()[0]["metadata"]["name"], "--", "sh", "-c", "kill -STOP $(cat /tmp/pid)")
    forwarded = forwarding_to_the_pod(kube, 9090)

    def connect():
        with suppress(ConnectionError):
            with forwarded() as address:
                socket.create_connection(address).close()
            return True
        return False

    with ThreadPoolExecutor(16) as callers:  # more than the stopped server's backlog holds
        assert set(callers.map(kube.cluster.inside, [connect] * 16)) == {True, False}


def test_a_way_that_stays_shut_is_no_verdict(kube):
    kube.deploy(deployment(), step={"checks": [HTTP]}).expect(0, "deployed")
    with relay(kube, lambda method, path: answering(400) if "portforward" in path else None):
        run = kube.project.run()
    assert (run.step["reason"], kube.serving()) == ("unreachable", ["1"]) and "answered 400" in run.step["cause"]


def test_a_pod_that_ends_before_its_check_fails_it(kube):
    kube.deploy(deployment(1)).expect(0)
    ended = []

    def end_the_pod(method, path):
        if "portforward" in path and not ended:
            ended.append(name := path.split("/")[-2])
            kube.api("PATCH", kube.path("pods", name), {"spec": {"activeDeadlineSeconds": 1}})
            eventually(lambda: kube.get("pods", name)["status"]["phase"] == "Failed")
            return answering(500)  # as the kubelet does, once it has removed the pod's sandbox

    with relay(kube, end_the_pod):
        run = kube.deploy(deployment(2), step={"checks": [HTTP]}).expect(1, "rolled-back")
    assert "has ended: DeadlineExceeded" in run.step["cause"]


def test_a_tunnel_that_breaks_after_its_use_hides_no_failure(kube):
    check = script(9090, "echo()", "time.sleep(3)", "open('runs', 'a').write('x')", "time.sleep(2)", "sys.exit(1)")
    with relay(kube, lambda method, path: kube.project.path / "runs" if "portforward" in path else None):
        run = kube.deploy(deployment(1, ECHO), step={"checks": [check]}).expect(1, "failed")
    assert run.step["reason"] == "check-failed" and (kube.project.path / "runs").read_text() == "x"


def test_a_later_tunnel_that_is_slow_to_open_is_not_blamed_on_the_pod(kube):
    opened = []

    def hold_the_second(method, path):
        opened.extend([path] * ("portforward" in path))
        if "portforward" in path and len(opened) == 2:
            eventually(lambda: len(opened) > 2)

    with relay(kube, hold_the_second):
        kube.deploy(deployment(1, ECHO), step={"checks": [script(9090, "echo()", "echo()")]}).expect(0, "deployed")
    assert len(opened) > 3


def test_a_signal_during_a_check_is_no_verdict(kube):
    check = script(9090, "connect().recv(1)", "open('refused', 'w')", "time.sleep(60)")
    kube.plan(deployment(), step={"checks": [check]})
    running = kube.project.start("run", "plan.yaml")
    eventually((kube.project.path / "refused").exists)
    running.process.terminate()
    assert "failure" not in [event["event"] for event in running.finish().expect(143, "interrupted").events]


def test_a_tunnel_ends_some_time_after_its_client_has(kube):
    kube.deploy(deployment(1, ECHO)).expect(0)

    def call():
        with forwarding_to_the_pod(kube, 9090)() as address, socket.create_connection(address, 60) as client:
            client.sendall(b"hello")
            client.shutdown(socket.SHUT_WR)
            with client.makefile("rb") as answer:
                return answer.read()

    assert kube.cluster.inside(call) == b"hello"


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
    kube.deploy(deployment(1, ECHO)).expect(0)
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
