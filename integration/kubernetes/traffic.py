"""Steady requests that count answers by version, and an app that loses none of them when it stops.

kube.deploy(app(1), service(), gateway.route())
with gateway.traffic() as traffic:  # or service_traffic(kube)
    kube.deploy(app(2), service(), gateway.route())
assert not traffic.lost and set(traffic.versions) == {"1", "2"}
"""

import threading
import time
from collections import Counter
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple

from integration.kubernetes.samples import deployment
from testkit.waiting import eventually

DRAIN_SECONDS = 5  # for a busy kube-proxy or gateway to hear that a pod is leaving


def serve(version):
    """A script that answers with its version. After SIGTERM it serves on, until routers have dropped the pod."""
    stop = f"trap 'sleep {DRAIN_SECONDS}; exit 0' TERM"
    return f"echo {version} >/tmp/index.html; {stop}; httpd -f -p 8080 -h /tmp & wait"


def app(version=1, **keys):
    """A Deployment of it. Takes the keys of `samples.deployment`."""
    pod = {"terminationGracePeriodSeconds": DRAIN_SECONDS + 10, **keys.pop("pod", {})}
    return deployment(keys.pop("tag", version), serve(version), pod=pod, **keys)


class Answer(NamedTuple):
    time: float  # when the request was sent, by `time.time()`
    version: str | None  # None: it was lost
    trouble: str = ""


class Traffic:
    """Within `with`, sends one request after another, each on a new connection and never twice.

    Entering waits for a first good answer, which is not counted, so that a route has time to start working.
    """

    def __init__(self, kube, address, path="/", host=None, pause=0.02):
        self.answers = []
        self._cluster, self._address, self._path, self._pause = kube.cluster, address, path, pause
        self._headers = {"Host": host} if host else {}
        self._stopped = threading.Event()
        self._sender = threading.Thread(target=self._cluster.inside, args=(self._send_steadily,), daemon=True)

    def __enter__(self):
        eventually(lambda: self.ask().version)
        self._sender.start()
        return self

    def __exit__(self, *error):
        was_sending = self._sender.is_alive()
        self._stopped.set()
        self._sender.join()
        assert was_sending, "the requests stopped early"

    @property
    def versions(self):
        return Counter(answer.version for answer in self.answers[:] if answer.version)

    @property
    def lost(self):
        return [answer for answer in self.answers[:] if not answer.version]

    def sample(self, count=100):
        """The versions of the next `count` answers, with the lost ones under None."""
        start = len(self.answers) + 1  # one may be on its way already
        eventually(lambda: len(self.answers) >= start + count, 240)
        return Counter(answer.version for answer in self.answers[start : start + count])

    def ask(self):
        """One request, which is not counted."""
        return self._cluster.inside(self._send)

    def _send_steadily(self):
        while not self._stopped.wait(self._pause):
            self.answers.append(self._send())

    def _send(self):
        sent, connection = time.time(), HTTPConnection(*self._address, timeout=10)
        try:
            connection.request("GET", self._path, headers=self._headers)
            response = connection.getresponse()
            body = response.read().decode(errors="replace").strip()
        except (OSError, HTTPException) as error:
            return Answer(sent, None, repr(error))
        finally:
            connection.close()
        good = response.status == 200 and body
        return Answer(sent, body) if good else Answer(sent, None, f"{response.status} {body[:100]}")


def service_traffic(kube, name="web", path="/", **options):
    """To the Service's cluster IP and first port."""
    spec = kube.get("services", name)["spec"]
    return Traffic(kube, (spec["clusterIP"], spec["ports"][0]["port"]), path, **options)
