"""What OpenShift's deployer pod does, one move at a time, from the state of the cluster.

The pod itself is never scheduled: its status is written here, and its log is kept in an annotation.
"""

import json
import math
import time

PHASE = "openshift.io/deployment.phase"
CANCELLED = "openshift.io/deployment.cancelled"
REASON = "openshift.io/deployment.status-reason"
ENCODED = "openshift.io/encoded-deployment-config"
VERSION = "openshift.io/deployment-config.latest-version"
DESIRED = "kubectl.kubernetes.io/desired-replicas"
HELPER = "openshift.io/deployer-pod-for.name"
LOG = "standin/log"


def notes(item):
    return item["metadata"].get("annotations", {})


def name(item):
    return item["metadata"]["name"]


def size(item):
    return item["spec"]["replicas"] if item else 0


def owned_by(owner, api_version, kind):
    return [{"apiVersion": api_version, "kind": kind, "name": name(owner), "uid": owner["metadata"]["uid"]}]


def bounds(params, old, desired, legacy):
    """The fewest pods to keep available, and the most to run."""
    surge, unavailable = params.get("maxSurge"), params.get("maxUnavailable")
    if surge is None:
        surge = 0 if unavailable else "25%"
    if unavailable is None:
        unavailable = 0 if params.get("maxSurge") else "25%"
    surge = math.ceil(desired * int(surge[:-1]) / 100) if isinstance(surge, str) else surge
    unavailable = desired * int(unavailable[:-1]) // 100 if isinstance(unavailable, str) else unavailable
    return max(0, desired - (unavailable or int(surge == 0))), (old if legacy else desired) + surge


def rolled(old, new, available, desired, keep, most):
    """The sizes after one move, which is up if it can be."""
    grown = desired if old == 0 else min(desired, max(new, most - old))
    return (old, grown) if grown != new else (min(old, max(0, keep - available)), new)


class Updater:
    def __init__(self, api, controller, siblings, pods, legacy):
        self.api, self.new, self.legacy = api, controller, legacy
        self.config = json.loads(notes(controller)[ENCODED])["spec"]
        strategy = self.config["strategy"]
        self.params = strategy.get(f"{strategy['type'].lower()}Params", {})
        self.helpers = {name(p): p for p in pods if p["metadata"].get("labels", {}).get(HELPER) == name(controller)}
        self.pod = self.helpers.get(f"{name(controller)}-deploy")
        complete = [other for other in siblings if notes(other)[PHASE] == "Complete"]
        self.old = max(complete, key=lambda other: int(notes(other)[VERSION]), default=None)
        self.strays = [other for other in siblings if other not in (controller, self.old) and size(other)]
        self.desired = int(notes(controller)[DESIRED])
        self.available = controller["status"].get("availableReplicas", 0)

    def move(self):
        phase = notes(self.new)[PHASE]
        if notes(self.new).get(CANCELLED) == "true":
            for helper in self.helpers:
                self.api("DELETE", "pods", helper)
            self.annotate(self.new, {PHASE: "Failed"})
        elif phase == "New":
            self.start("deploy", {"containers": [{"name": "deployment", "image": "none"}], "schedulerName": "none"})
            self.annotate(self.new, {PHASE: "Pending"})
        elif self.pod is None:
            self.annotate(self.new, {PHASE: "Failed", REASON: "deployer pod no longer exists"})
        elif phase == "Pending":
            self.report("Running", {"running": {}})
            self.annotate(self.pod, {"standin/old": str(size(self.old))})
            self.annotate(self.new, {PHASE: "Running"})
        elif self.hook("pre") and self.strategy() and self.hook("post"):
            self.log("--> Success")
            self.report("Succeeded", {"terminated": {"exitCode": 0}})
            self.annotate(self.new, {PHASE: "Complete", DESIRED: None})

    def strategy(self):
        for stray in self.strays:
            self.scale(stray, 0)
        kind = self.config["strategy"]["type"]
        if kind == "Custom":  # as an image that does nothing, and exits 0
            return True
        return self.roll() if kind == "Rolling" and self.old else self.recreate()

    def roll(self):
        first = int(notes(self.pod)["standin/old"])
        keep, most = bounds(self.params, first, self.desired, self.legacy)
        self.log(
            f"--> Scaling up {name(self.new)} from 0 to {self.desired}, scaling down {name(self.old)} from {first} to 0"
            f" (keep {keep} pods available, don't exceed {most} pods)"
        )
        sizes = size(self.old), size(self.new)
        if sizes == (0, self.desired):
            return True
        old, new = rolled(*sizes, self.available, self.desired, keep, most)
        self.scale(self.old, old)
        self.scale(self.new, new)
        return (old, new) == sizes and self.bear("timed out waiting for any update progress to be made")

    def recreate(self):
        if self.old and (size(self.old) or self.old["status"]["replicas"]):
            return self.scale(self.old, 0)
        if self.old and not self.hook("mid"):
            return False
        proof = min(1, self.desired) if self.old else self.desired
        if self.available < proof:
            self.scale(self.new, max(proof, size(self.new)))
            return self.bear(f"update acceptor rejected {name(self.new)}: pods took too long to become available")
        self.scale(self.new, self.desired)
        return True

    def hook(self, when):
        if when not in self.params:
            return True
        hook, pod = self.params[when], self.helpers.get(f"{name(self.new)}-hook-{when}")
        if pod is None:
            self.log(f"--> {when}: Running hook pod ...")
            image = self.config["template"]["spec"]["containers"][0]["image"]
            container = {"name": "lifecycle", "image": image, "command": hook["execNewPod"]["command"]}
            policy = "OnFailure" if hook["failurePolicy"] == "Retry" else "Never"
            spec = {"containers": [container], "restartPolicy": policy, "terminationGracePeriodSeconds": 1}
            return self.start(f"hook-{when}", spec, {"openshift.io/deployer-pod.type": f"hook-{when}"})
        if pod["status"]["phase"] == "Failed" and hook["failurePolicy"] == "Abort":
            return self.fail(f"{when} hook failed: the {when} hook failed, aborting rollout of {name(self.new)}")
        return pod["status"]["phase"] in ("Succeeded", "Failed")

    def bear(self, complaint):
        if time.time() > float(notes(self.pod).get("standin/moved", "inf")) + self.params.get("timeoutSeconds", 600):
            self.fail(complaint)

    def fail(self, complaint):
        self.log(f"error: {complaint}")
        self.report("Failed", {"terminated": {"exitCode": 1, "reason": "Error"}})
        self.annotate(self.new, {PHASE: "Failed"})

    def start(self, suffix, spec, labels=None):
        owner = owned_by(self.new, "v1", "ReplicationController")
        labels = {HELPER: name(self.new), **(labels or {})}
        metadata = {"name": f"{name(self.new)}-{suffix}", "labels": labels, "ownerReferences": owner}
        if metadata["name"] not in self.helpers:
            self.api("POST", "pods", "", {"metadata": metadata, "spec": {"restartPolicy": "Never", **spec}})

    def report(self, phase, state):
        container = {"name": "deployment", "image": "none", "imageID": "", "ready": False, "restartCount": 0}
        status = {"phase": phase, "containerStatuses": [{**container, "state": state}]}
        self.api("PATCH", "pods", f"{name(self.pod)}/status", {"status": status})

    def scale(self, controller, count):
        if size(controller) != count:
            self.api("PATCH", "replicationcontrollers", name(controller), {"spec": {"replicas": count}})
            self.annotate(self.pod, {"standin/moved": str(time.time())})

    def log(self, line):
        if line not in (text := notes(self.pod).get(LOG, "")):
            self.pod = self.annotate(self.pod, {LOG: f"{text}{line}\n"})

    def annotate(self, item, changes):
        plural = "pods" if "containers" in item["spec"] else "replicationcontrollers"
        return self.api("PATCH", plural, name(item), {"metadata": {"annotations": changes}})
