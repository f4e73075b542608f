"""The same Deployment as a Helm release. The migration is a hook, and what is pruned is the release's revisions."""

import base64
import gzip
import json
import os
import shutil
import subprocess

from integration.kubernetes.cluster import helm_bin
from integration.platforms.base import SECRET_VALUE, Release
from integration.platforms.kubernetes import Kubernetes

VERSION = "4.2.0"


class Helm(Kubernetes):
    fences_nodes = False

    def __init__(self, project, fixture):
        super().__init__(project, fixture)
        project.env["PATH"] = f"{helm_bin(VERSION)}{os.pathsep}{project.env['PATH']}"

    def step(self, release):
        shutil.rmtree(self.project.path / "chart", ignore_errors=True)
        self.project.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "app", "version": f"{release.version}.0.0"})
        hook = self.migration_job(release)
        hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-install,pre-upgrade"}
        for item in [*self.objects(release), *[hook] * release.migration]:
            text = json.dumps(item, indent=1).replace(SECRET_VALUE, "{{ .Values.password }}")
            self.project.write(f"chart/templates/{item['kind'].lower()}.yaml", text)
        canary = {"canary": {"steps": [1], "drain": "0s"}} if release.manual else {}
        return {"helm": {"chart": "chart", "values": {"password": SECRET_VALUE} if release.secret else {}, **canary}}

    def migration(self, release):
        return None

    def deploy_by_hand(self, version):
        self.step(Release(version))
        env = {**self.project.env, "HOME": str(self.project.home), "KUBECONFIG": str(self.kube.kubeconfig)}
        argv = [*self.project.prefix, "helm", "upgrade", "--install", "shop", "chart"]
        subprocess.run(argv, cwd=self.project.path, env=env, stdout=subprocess.DEVNULL, check=True)
        self.await_serving(version)

    def litter(self):
        """Helm refuses to go on from a pending revision, and has one deployed at a time."""
        statuses = [secret["metadata"]["labels"]["status"] for secret in self._revisions()]
        odd = statuses.count("deployed") > 1 or any(status.startswith("pending") for status in statuses)
        return [*super().litter(), *[f"revisions that are {statuses}"] * odd]

    def stored(self):
        packed = (base64.b64decode(base64.b64decode(secret["data"]["release"])) for secret in self._revisions())
        charts = (json.loads(gzip.decompress(data))["chart"] for data in packed)
        return {int(chart["metadata"]["version"].partition(".")[0]) for chart in charts}

    def _revisions(self):
        return [secret for secret in self.kube.list("secrets") if secret["type"] == "helm.sh/release.v1"]
