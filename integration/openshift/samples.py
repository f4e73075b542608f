"""Small DeploymentConfigs and ReplicationControllers, and how to watch and interrupt their rolls."""

import json
import re
import subprocess
import threading
from contextlib import contextmanager

from integration.kubernetes.node import IMAGE
from integration.kubernetes.samples import SERVE, manifest, template
from testkit.waiting import eventually

NEVER_READY = "echo waiting for the `echo data`base; exec sleep 600"


def config(tag=1, script=SERVE, replicas=1, spec=None, **container):
    own = {"replicas": replicas, "selector": {"app": "web"}, "template": template(tag, script, **container)}
    return manifest("apps.openshift.io/v1", "DeploymentConfig", "web", spec={**own, **(spec or {})})


def hook(script, policy="Abort"):
    return {"failurePolicy": policy, "execNewPod": {"containerName": "main", "command": ["sh", "-c", script]}}


def following(automatic=True, on_change=True):
    """The `spec` of a config whose image is that of the stream tag web:live."""
    source = {"kind": "ImageStreamTag", "name": "web:live"}
    params = {"automatic": automatic, "containerNames": ["main"], "from": source}
    return {"triggers": [{"type": "ImageChange", "imageChangeParams": params}] + [{"type": "ConfigChange"}] * on_change}


def stream(tag):
    tags = [{"name": "live", "from": {"kind": "DockerImage", "name": f"{IMAGE}:{tag}"}}]
    return manifest("image.openshift.io/v1", "ImageStream", "web", spec={"tags": tags})


def controller(tag=1, script=SERVE, replicas=2, name="web", version=None, **container):
    """With a `version`, its selector has that too, as `kubectl rolling-update -f` demands."""
    pod = template(tag, script, **container)
    pod["metadata"]["labels"] |= {"version": version} if version else {}
    spec = {"replicas": replicas, "selector": pod["metadata"]["labels"], "template": pod}
    return manifest("v1", "ReplicationController", name, spec=spec)


def sizes(kube):
    return {item["metadata"]["name"]: item["spec"]["replicas"] for item in kube.list("replicationcontrollers")}


def await_serving(kube, *tags):
    eventually(lambda: kube.serving() == sorted(tags), 120, 0.3)


@contextmanager
def counting(kube):
    """Gives a list that fills with (ready pods, all pods), at every change of a pod that the server announces."""
    first = kube.api("GET", kube.path("pods") + "?labelSelector=app=web")
    known, counts = {pod["metadata"]["name"]: pod for pod in first["items"]}, []
    query = f"?labelSelector=app=web&watch=1&resourceVersion={first['metadata']['resourceVersion']}"
    watch = kube.spawn("kubectl", "get", "--raw", kube.path("pods") + query, stdout=subprocess.PIPE)

    def count():
        for event in map(json.loads, watch.stdout):
            known[event["object"]["metadata"]["name"]] = event["object"]
            staying = [pod for pod in known.values() if "deletionTimestamp" not in pod["metadata"]]
            conditions = [c for pod in staying for c in pod["status"].get("conditions", [])]
            counts.append((sum((c["type"], c["status"]) == ("Ready", "True") for c in conditions), len(staying)))

    reader = threading.Thread(target=count, daemon=True)
    reader.start()
    yield counts
    watch.terminate()
    reader.join()


class Killer:
    """A relay's `meddle` that kills each run just after its first write that no run has been killed at yet."""

    def __init__(self, project):
        self.project, self.kills, self._armed, self._seen = project, 0, False, []

    def __call__(self, method, path):
        path, _, query = path.partition("?")
        if not self._armed or method == "GET" or "dryRun" in query or re.search("/(secrets|leases)", path):
            return None
        self._writes.append(write := (method, path))
        if self._writes.count(write) <= self._seen.count(write):
            return None
        self._seen.append(write)
        self.project.started[-1].process.kill()
        return None

    def finish(self, *args):
        """Runs the command again and again, until one gets to its end."""
        self._seen = []
        while True:
            self._writes, self._armed = [], True
            run = self.project.deployer(*args)
            self._armed = False
            if run.code != -9:
                return run
            self.kills += 1
