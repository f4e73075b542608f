"""A namespace in which DeploymentConfigs work."""

import json
import re
import threading
from contextlib import suppress
from functools import partial

import pytest

from integration.kubernetes.relay import relay
from integration.openshift import definitions, updater
from integration.openshift.standin import CONFIGS, CONTROLLERS, Outdated, StandIn
from testkit.waiting import eventually


class OpenShift(StandIn):
    """Also the front that serves what a custom resource cannot: `instantiate`, and the deployer pod's log."""

    def __init__(self, kube):
        super().__init__(kube)
        self.meddle = lambda method, path: None  # a test's own say in the fate of a request

    def front(self, method, path):
        if fate := self.meddle(method, path):
            return fate
        if found := re.search(r"/deploymentconfigs/([^/]+)/instantiate$", path):
            return partial(self._instantiate, found[1])
        if found := re.search(r"/pods/([^/]+-deploy)/log", path):
            return partial(self._log, found[1])
        if method == "GET" and "/imagestreams" in path:  # OpenShift marks a changed tag as pending at once
            with suppress(Outdated):
                self.import_tags()
        return None

    def _instantiate(self, name, headers, body):
        asked = {"verb": "create", "group": "apps.openshift.io", "resource": "deploymentconfigs"}
        asked |= {"subresource": "instantiate", "namespace": self.kube.name}
        if not self.allows(headers["Authorization"], asked):
            return 403, b'{"message": "cannot create resource deploymentconfigs/instantiate"}'
        while True:
            with suppress(Outdated):
                status, answer = self.instantiate(name, json.loads(body))
                return status, json.dumps(answer).encode()

    def _log(self, name, headers, body):
        pod = self.kube.get("pods", name)
        return (200, updater.notes(pod).get(updater.LOG, "").encode()) if pod else (404, b'{"message": "not found"}')

    def config(self, name="web"):
        return self.kube.get(CONFIGS, name)

    def rollouts(self):
        """The phase of each controller."""
        return {updater.name(c): updater.notes(c)[updater.PHASE] for c in self.kube.list(CONTROLLERS)}

    def await_rollout(self, name, phase="Complete"):
        eventually(lambda: self.rollouts().get(name) == phase, 120, 0.3)


@pytest.fixture
def openshift(kube):
    definitions.install(kube)
    standin = OpenShift(kube)
    controller = threading.Thread(target=standin.serve, daemon=True)
    kube.cluster.inside(controller.start)
    with relay(kube, standin.front):
        yield standin
    assert controller.is_alive(), "the stand-in controller crashed"
    standin.stopped.set()
    controller.join()
