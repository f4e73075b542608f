"""Charts made from sample manifests, deployed by deployer or by hand."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from integration.kubernetes import samples
from integration.kubernetes.cluster import helm_bin
from testkit.harness import clean_environment
from testkit.waiting import eventually

HELM_3, HELM_4 = "3.19.0", "4.2.0"
NO_ROOM = {"requests": {"memory": "900Gi"}}


def using(*versions):
    return pytest.mark.parametrize("helm", versions, indirect=True)


def as_hook(manifest, events="pre-upgrade", policy=None, weight=0):
    marks = {"helm.sh/hook": events, "helm.sh/hook-weight": str(weight)}
    marks |= {"helm.sh/hook-delete-policy": policy} if policy else {}
    return {**manifest, "metadata": {**manifest["metadata"], "annotations": marks}}


def claim(name="data"):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Mi"}}}
    return samples.manifest("v1", "PersistentVolumeClaim", name, spec=spec)


class Releases:
    def __init__(self, kube, version):
        self.kube, self.project = kube, kube.project
        self.project.env["PATH"] = f"{helm_bin(version)}{os.pathsep}{self.project.env['PATH']}"
        self.shared = self.project.path.parent / "shared"  # with the pods of `recording` Jobs
        self.shared.mkdir()

    def recording(self, word, then="true", name=None, **keys):
        """A Job that writes a word into the diary. Its working directory is `shared`."""
        mounts = {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}], "workingDir": "/shared"}
        job = samples.job(f"echo {word} >>diary; {then}", name or word, **mounts, **keys)
        job["spec"]["template"]["spec"]["volumes"] = [{"name": "shared", "hostPath": {"path": str(self.shared)}}]
        return job

    def diary(self):
        file = self.shared / "diary"
        return file.read_text().split() if file.exists() else []

    def bound_claim(self):
        """A claim with a volume of its own, since the cluster has no provisioner."""
        made, name = claim(), self.kube.name
        spec = {"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/nonexistent"}}
        spec["claimRef"] = {"namespace": name, "name": made["metadata"]["name"]}
        self.kube.api("POST", "/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": spec})
        self.kube.delete_afterwards(f"/api/v1/persistentvolumes/{name}")
        return made

    def chart(self, *objects, version="1.0.0"):
        """Each object is a template: a manifest, whose strings may have `{{ }}` in them, or text."""
        shutil.rmtree(self.project.path / "chart", ignore_errors=True)
        self.project.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "shop", "version": version})
        for position, item in enumerate(objects):
            text = item if isinstance(item, str) else yaml.safe_dump(item, width=10_000)
            self.project.write(f"chart/templates/{position}.yaml", text)

    def plan(self, *objects, wait=None, step=None, **settings):
        if objects:
            self.chart(*objects)
        options = {"wait": {"stable_for": "0s", **(wait or {})}, **(step or {})}
        self.project.plan({"helm": {"chart": "chart", **settings}, **options})

    def deploy(self, *objects, args=(), **keys):
        self.plan(*objects, **keys)
        return self.project.run(*args)

    def run(self, *args, check=True, stdin=None):
        env = {**clean_environment(self.project.home), **self.project.env}
        argv = [*self.project.prefix, "helm", *map(str, args)]
        options = {"cwd": self.project.path, "env": env, "input": stdin, "timeout": 240}
        done = subprocess.run(argv, capture_output=True, text=True, **options)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout + done.stderr

    def by_hand(self, *objects, flags=(), check=True):
        self.chart(*objects)
        return self.run("upgrade", "--install", "shop", "chart", *flags, check=check)

    def statuses(self):
        """Of each revision, oldest first."""
        labels = [secret["metadata"].get("labels", {}) for secret in self.kube.list("secrets")]
        return [found["status"] for found in sorted(filter(_is_revision, labels), key=lambda f: int(f["version"]))]

    def history(self):
        """Each revision's number and status, as Helm tells them."""
        return [(row["revision"], row["status"]) for row in json.loads(self.run("history", "shop", "--output=json"))]

    def manifest(self, revision):
        return self.run("get", "manifest", "shop", f"--revision={revision}")

    def diff(self):
        """The diff's lines and findings, as one text."""
        step = self.project.deployer("diff", "plan.yaml").expect(0, "would-change").step
        return "\n".join([*step["diff"], *step["findings"]])

    def pod_ids(self, app="web"):
        return {pod["metadata"]["uid"] for pod in self.kube.pods(app)}

    def values(self):
        return json.loads(self.run("get", "values", "shop", "--output=json"))

    def await_serving(self, *tags, app="web"):
        eventually(lambda: self.kube.serving(app) == list(tags), 120)

    def kill(self, started):
        """As when the machine is gone for longer than its lock lasts."""
        started.process.kill()
        started.finish()
        for name in self.kube.names("leases"):
            self.kube.api("DELETE", self.kube.path("leases", name))
        self.project.new_machine()


def _is_revision(labels):
    return labels.get("owner") == "helm"
