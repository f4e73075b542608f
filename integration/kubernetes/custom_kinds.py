"""Custom kinds of a test's own, whose operator the test plays, and a way to deploy them on either target."""

import time

import pytest

from integration.helm.releases import HELM_3, HELM_4, Releases
from integration.kubernetes.samples import manifest
from testkit.waiting import eventually

_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
on_every_target = pytest.mark.parametrize("target", ["manifests", HELM_3, HELM_4])


class CustomKinds:
    def __init__(self, kube, target="manifests"):
        self.kube = kube
        self.group = f"{kube.name}.example.com"
        self._deployer = kube if target == "manifests" else Releases(kube, target)

    def definition(self, kind, status=True, columns=()):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {"name": "v1", "served": True, "storage": True, "schema": schema}
        version["additionalPrinterColumns"] = [{"name": n, "type": "string", "jsonPath": path} for n, path in columns]
        if status:
            version["subresources"] = {"status": {}}
        names = {"kind": kind, "plural": f"{kind.lower()}s"}
        spec = {"group": self.group, "scope": "Namespaced", "names": names, "versions": [version]}
        name = f"{names['plural']}.{self.group}"
        self.kube.delete_afterwards(f"{_DEFINITIONS}/{name}")
        return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)

    def define(self, kind, **keys):
        self.kube.api("POST", _DEFINITIONS, self.definition(kind, **keys))
        eventually(lambda: f"'{kind}'" in str(self.kube.api("GET", f"/apis/{self.group}/v1")))

    def make(self, kind, name="main", **spec):
        return manifest(f"{self.group}/v1", kind, name, spec=spec)

    def path(self, kind, name=""):
        return self.kube.path(f"{self.group}/v1/{kind.lower()}s", name)

    def get(self, kind, name="main"):
        return self.kube.api("GET", self.path(kind, name))

    def create(self, item):
        """As someone else."""
        return self.kube.api("POST", self.path(item["kind"]), item)

    def await_spec(self, kind, name="main", **spec):
        return eventually(lambda: (found := self.get(kind, name)) and found["spec"] == spec and found)

    def report(self, kind, name="main", **status):
        self.kube.api("PATCH", f"{self.path(kind, name)}/status", {"status": status})

    def await_next_second(self):
        """The server notes the time of a write in whole seconds."""
        time.sleep(1)

    def plan(self, *objects, keep=0, **wait):
        """By default no earlier release is kept, so that whatever is dropped may be pruned at once."""
        self._deployer.plan(*objects, step={"prune": {"keep": keep}, "wait": {"stable_for": "0s", **wait}})

    def start(self, *objects, args=(), **wait):
        self.plan(*objects, **wait)
        return self.kube.project.start("run", "plan.yaml", *args)

    def deploy(self, *objects, **keys):
        return self.start(*objects, **keys).finish()
