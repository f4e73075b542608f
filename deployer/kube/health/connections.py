"""Trying whether a pod accepts a connection on a port, at the address to which a Service would send it."""

import re
import socket
from contextlib import suppress
from functools import partial

from deployer.errors import Refused, Transient
from deployer.kube.client.api import ApiError
from deployer.kube.client.cluster import PODS, Cluster, Resource
from deployer.kube.health.services import Answer, PortState, is_probed
from deployer.kube.objects.model import Object, Ref, dig, labels_of, name_of

_POLICIES = Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
_PATH = "deployer-port-check"  # no application has it, so the request starts no work
_SECONDS = 3.0
_UNUSED_PORT = 1
_NO_RIGHT = "no right to connect to pods (it needs `get` on pods/proxy)"
# How the API server reports that it could not get an HTTP answer from the pod.
_RELAY_ERROR = re.compile(r"error trying to reach service: (.*)")
_NOT_HTTP = re.compile(r"malformed HTTP|EOF|connection reset|broken pipe|server closed|connection broken")


class Connector:
    def __init__(self, cluster: Cluster, *, direct: bool) -> None:
        self._cluster = cluster
        self._direct = direct

    def connect(self, pod: Object, number: int) -> Answer:
        """For a ready pod. A port-forward comes last: it goes to 127.0.0.1, where a Service does not."""
        if is_probed(pod, number):
            return Answer(PortState.OPEN)
        answer = (self._direct and _directly(pod, number)) or self._through_api_server(pod, number)
        if answer.state is PortState.OPEN:
            return answer
        loopback = self._accepts_on_loopback(pod, number)
        refusal = f"pod {name_of(pod)} refuses connections on port {number}"
        if answer.state is PortState.CLOSED and loopback:
            if policy := self._policy_for(pod):  # some networks reject what a policy forbids
                return Answer(PortState.UNKNOWN, f"{refusal}, except on 127.0.0.1; NetworkPolicy/{policy} may be why")
            return Answer(PortState.CLOSED, f"{refusal}: it listens only on 127.0.0.1", pod)
        if answer.state is PortState.CLOSED or loopback is False:
            return Answer(PortState.CLOSED, refusal, pod)
        if loopback:
            return Answer(PortState.LOOPBACK, f"it is open on 127.0.0.1, but as for the pod's address: {answer.detail}")
        return answer

    def _through_api_server(self, pod: Object, number: int) -> Answer:
        if answer := self._relay(pod, number):
            return answer
        # The pod may be waiting for its own protocol, or a firewall may be in the way. Only a pod that can be
        # reached refuses a port that it does not use.
        control = self._relay(pod, _UNUSED_PORT)
        if control and control.state is PortState.CLOSED:
            return self._relay(pod, number) or Answer(PortState.OPEN)
        return Answer(PortState.UNKNOWN, f"the API server cannot reach pod {name_of(pod)}")

    def _relay(self, pod: Object, number: int) -> Answer | None:
        """None for silence, and for an error page that may be the pod's or that of something on the way."""
        path = f"{PODS.path(Ref.of(pod).namespace, name_of(pod))}:{number}/proxy/{_PATH}"
        reply = self._cluster.context.retry.read(partial(self._cluster.api.relay, path, _SECONDS))
        return read_reply(*reply) if reply else None

    def _accepts_on_loopback(self, pod: Object, number: int) -> bool | None:
        from deployer.kube.client.forwarding import forward  # slow to import

        try:
            with forward(self._cluster.api, Ref.of(pod), number):
                pass
        except ConnectionError as error:
            return False if "refused" in str(error) else None
        except (Refused, Transient):
            return None
        return True

    def _policy_for(self, pod: Object) -> str | None:
        with suppress(ApiError):
            for policy in self._cluster.items(_POLICIES, Ref.of(pod).namespace):
                wanted = dig(policy, "spec", "podSelector", "matchLabels", default={})
                if "Ingress" in policy["spec"]["policyTypes"] and wanted.items() <= labels_of(pod).items():
                    return name_of(policy)
        return None


def read_reply(status: int, body: str) -> Answer | None:
    """What the API server's answer to a relayed request says about the port."""
    if status >= 500 and (error := _RELAY_ERROR.search(body)):
        if "connection refused" in error[1]:
            return Answer(PortState.CLOSED)
        if _NOT_HTTP.search(error[1]) and "dial" not in error[1]:
            return Answer(PortState.OPEN)
        return Answer(PortState.UNKNOWN, "the API server cannot reach the pod: " + error[1].partition('","')[0])
    if status == 403 and "pods/proxy" in body:
        return Answer(PortState.UNKNOWN, _NO_RIGHT)
    from_an_api_server = '"Status"' in body and '"Failure"' in body
    if status in (401, 403, 429) or status >= 500 or from_an_api_server:
        return None
    return Answer(PortState.OPEN)


def _directly(pod: Object, number: int) -> Answer | None:
    try:
        socket.create_connection((pod["status"]["podIP"], number), _SECONDS).close()
    except ConnectionRefusedError:
        return Answer(PortState.CLOSED)
    except OSError:  # a network policy may let others in
        return None
    return Answer(PortState.OPEN)
