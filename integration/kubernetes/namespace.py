"""A test's own namespace, with kubectl and the API to arrange and inspect it."""

import json
import secrets
import subprocess

import urllib3

from integration.kubernetes import node
from testkit.harness import clean_environment
from testkit.waiting import eventually


class Namespace:
    def __init__(self, cluster, project):
        self.cluster, self.project = cluster, project
        self.name = f"t{secrets.token_hex(4)}"
        self.token = json.loads(cluster.kubeconfig.read_text())["users"][0]["user"]["token"]
        self._helpers = []
        self._doomed = [f"/api/v1/namespaces/{self.name}"]
        self._pool = urllib3.PoolManager(ca_certs=str(cluster.state / "pki/apiserver.crt"), timeout=60)
        self.kubeconfig = self.write_kubeconfig("admin", {"token": self.token})
        project.prefix = cluster.prefix
        project.env |= {**cluster.env, "KUBECONFIG": str(self.kubeconfig)}
        self._env = {**clean_environment(cluster.state), **project.env}
        self.api("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        eventually(lambda: self.get("serviceaccounts", "default"))

    def write_kubeconfig(self, name, user, server=None):
        """A kubeconfig for this namespace. `server` is the URL of a proxy."""
        config = node.kubeconfig(self.cluster.state, user, self.name)
        if server:
            config["clusters"][0]["cluster"] = {"server": server}
        file = self.project.path.parent / f"{name}.kubeconfig"
        file.write_text(json.dumps(config))
        return file

    def api(self, method, path, body=None):
        """One request as the admin; None for 404. PATCH is a merge patch."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        sent = None if body is None else json.dumps(body)
        answer = self.cluster.inside(lambda: self._pool.request(method, node.SERVER + path, sent, headers=headers))
        assert answer.status < 300 or answer.status == 404, answer.data
        return None if answer.status == 404 else answer.json()

    def watch(self, plural):
        """Each object as it is now, and again whenever it changes, for two minutes."""
        url = f"{node.SERVER}{self.path(plural)}?watch=1&resourceVersion=0&timeoutSeconds=120"
        options = {"headers": {"Authorization": f"Bearer {self.token}"}, "preload_content": False}
        with self.cluster.inside(lambda: self._pool.request("GET", url, **options)) as stream:
            yield from (json.loads(line)["object"] for line in stream)

    def path(self, plural, name=""):
        """`plural` is such as `pods` or `deployments`; outside the usual groups, `group/version/plural`."""
        group, _, plural = plural.rpartition("/")
        group = group or next((group for group, plurals in _GROUPS.items() if plural in plurals), None)
        return f"/{f'apis/{group}' if group else 'api/v1'}/namespaces/{self.name}/{plural}/{name}".rstrip("/")

    def get(self, plural, name):
        return self.api("GET", self.path(plural, name))

    def list(self, plural):
        """Without those that are being deleted."""
        return [o for o in self.api("GET", self.path(plural))["items"] if "deletionTimestamp" not in o["metadata"]]

    def names(self, plural):
        return sorted(item["metadata"]["name"] for item in self.list(plural))

    def pods(self, app="web"):
        return [pod for pod in self.list("pods") if pod["metadata"].get("labels", {}).get("app") == app]

    def serving(self, app="web"):
        """The image tag of each pod, with `?` after it unless the pod is ready."""

        def tag(pod):
            ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
            return pod["spec"]["containers"][0]["image"].rpartition(":")[2] + "?" * (not ready)

        return sorted(map(tag, self.pods(app)))

    def kubectl(self, *args, stdin=None):
        argv = [*self.cluster.prefix, "kubectl", *map(str, args)]
        done = subprocess.run(argv, input=stdin, env=self._env, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, *objects, flags=()):
        """By hand, with `kubectl apply`."""
        self.kubectl("apply", *flags, "-f", "-", stdin=json.dumps(as_list(objects)))

    def spawn(self, *argv, env=None, **streams):
        """A helper process on the cluster's network, which ends with the test."""
        command = [*self.cluster.prefix, *map(str, argv)]
        self._helpers.append(subprocess.Popen(command, env={**self._env, **(env or {})}, **streams))
        return self._helpers[-1]

    def delete_afterwards(self, path):
        """For what a test makes outside its namespace."""
        self._doomed.append(path)

    def deploy(self, *objects, args=(), step=None, **settings):
        """`deployer run` of a one-step plan for these objects."""
        self.plan(*objects, step=step, **settings)
        return self.project.run(*args)

    def plan(self, *objects, step=None, **settings):
        self.project.write("app.json", as_list(objects))
        kubernetes = {"manifests": ["app.json"], **settings}
        self.project.plan({"kubernetes": kubernetes, "wait": {"stable_for": "0s"}, **(step or {})})

    def close(self):
        for helper in self._helpers:
            helper.kill()
            helper.wait()
        for path in self._doomed:
            self.api("DELETE", path)


_GROUPS = {
    "apps/v1": ("deployments", "replicasets", "statefulsets", "daemonsets"),
    "batch/v1": ("jobs", "cronjobs"),
    "coordination.k8s.io/v1": ("leases",),
}


def as_list(objects):
    return {"apiVersion": "v1", "kind": "List", "items": list(objects)}
