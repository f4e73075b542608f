"""A Deployment on a real cluster. What is pruned is the ConfigMap that each version has to itself."""

import json
from contextlib import contextmanager

from integration.kubernetes import node, samples
from integration.kubernetes.namespace import Namespace, as_list
from integration.platforms.base import SECRET_VALUE, Platform, Release
from testkit.waiting import eventually

_SERVE = "echo ok >/tmp/index.html; httpd -f -p 8080 -h /tmp & trap exit TERM; wait"
_CRASH = "echo cannot reach the `echo data`base $PASSWORD >&2; exit 3"


class Kubernetes(Platform):
    has_canaries = has_jobs = fences_nodes = True
    address = node.SERVER

    def __init__(self, project, fixture):
        super().__init__(project, fixture)
        self.kube = Namespace(fixture("kube_cluster"), project)
        self.cleanup.callback(self.kube.close)

    def step(self, release):
        self.project.write("app.json.j2", json.dumps(as_list(self.objects(release)), indent=1))
        canary = {"canary": {"steps": [1], "drain": "0s"}} if release.manual else {}
        return {"kubernetes": {"manifests": ["app.json.j2"], **canary}}

    def wait(self, release):
        return {"restarts": 0}

    def migration(self, release):
        self.project.write("migrate.json", self.migration_job(release))
        return {"kubernetes": {"manifests": ["migrate.json"]}}

    def migration_job(self, release):
        log = {"name": "log", "hostPath": {"path": str(self.migration_log), "type": "File"}}
        job = samples.job(f"echo {release.version} >> /log", volumeMounts=[{"name": "log", "mountPath": "/log"}])
        job["spec"]["template"]["spec"]["volumes"] = [log]
        return job

    def objects(self, release):
        settings = f"settings-{release.version}"
        sources = [*samples.env_from(settings), *[{"secretRef": {"name": "password"}}] * release.secret]
        script = _CRASH if release.broken else _SERVE
        web = samples.deployment(1, script, release.instances, envFrom=sources, pod=_drawn_to(self.kube.name))
        web["spec"]["template"]["metadata"]["labels"]["version"] = f"v{release.version}"
        secret = samples.manifest("v1", "Secret", "password", stringData={"PASSWORD": SECRET_VALUE})
        return [samples.config_map(settings, VERSION=str(release.version)), *[secret] * release.secret, web]

    def deploy_by_hand(self, version):
        self.kube.apply(*self.objects(Release(version)))
        self.kube.kubectl("rollout", "status", "deployment/web")
        self.await_serving(version)

    def sicken(self):
        self.kube.kubectl("exec", self.kube.pods()[0]["metadata"]["name"], "--", "rm", "/tmp/index.html")
        eventually(lambda: not all(healthy for _, healthy in self.instances()))

    @contextmanager
    def sick_node(self, version):
        """A node with no kubelet, whose taint keeps other tests' pods off it."""
        kube, name = self.kube, self.kube.name
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        spec, room = {"taints": [{"key": name, "effect": "NoSchedule"}]}, {"pods": "9", "cpu": "99", "memory": "99Gi"}

        def stuck():
            return [pod["metadata"]["name"] for pod in kube.pods() if pod["spec"].get("nodeName") == name]

        kube.api("POST", "/api/v1/nodes", {"metadata": metadata, "spec": spec, "status": {"allocatable": room}})
        try:
            kube.api("DELETE", kube.path("pods", kube.pods()[0]["metadata"]["name"]))
            eventually(stuck)
            yield lambda first: ["--allow", "cordon", *(f"--instance={pod}" for pod in stuck())]
        finally:
            kube.api("DELETE", f"/api/v1/nodes/{name}")

    def instances(self):
        settings = self.kube.names("configmaps")

        def look(pod):
            version = int(pod["metadata"]["labels"]["version"][1:])
            ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
            return version, ready and f"settings-{version}" in settings  # or it could not start again

        return sorted(map(look, self.kube.pods()))

    def rollouts(self):
        web = self.kube.get("deployments", "web")
        return int(web["metadata"].get("annotations", {}).get("deployment.kubernetes.io/revision", 0)) if web else 0

    def locks(self):
        return [f"lease {name}" for name in self.kube.names("leases")]

    def flags(self):
        """Other tests share the real node, so only one that is named after this namespace is ever cordoned."""
        own = self.kube.api("GET", f"/api/v1/nodes/{self.kube.name}")
        return ["cordon"] * bool(own and own["spec"].get("unschedulable"))

    def canaries(self):
        kinds = ("deployments", "configmaps", "secrets")
        return [f"{kind}/{name}" for kind in kinds for name in self.kube.names(kind) if "canary" in name]

    def stored(self):
        names = (name.removeprefix("settings-") for name in self.kube.names("configmaps"))
        return {int(name) for name in names if name.isdigit()}

    def connect_to(self, url, ca_file):
        config = json.loads(self.kube.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": url, "certificate-authority": str(ca_file)}
        file = self.kube.kubeconfig.with_name("proxied.kubeconfig")
        file.write_text(json.dumps(config))
        self.project.env["KUBECONFIG"] = str(file)

    def is_write(self, method, path):
        return method != "GET" and "dryRun=" not in path and "accessreviews" not in path

    def on_its_network(self, call):
        return self.kube.cluster.inside(call)


def _drawn_to(node_name):
    """The keys of a pod that goes to this node if it exists, and that no kubelet has to see off."""
    there = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node_name]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": there}] * 2}
    tolerated = (node_name, "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    return {
        "tolerations": [{"key": key, "operator": "Exists"} for key in tolerated],
        "affinity": {"nodeAffinity": preferred},
        "terminationGracePeriodSeconds": 0,
    }
