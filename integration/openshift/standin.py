"""OpenShift's controllers for one namespace. Each pass reads the state afresh, and makes at most a few writes."""

import copy
import json
import threading
from contextlib import suppress

import urllib3

from integration.kubernetes import node
from integration.openshift import updater
from integration.openshift.updater import CANCELLED, DESIRED, ENCODED, PHASE, REASON, VERSION, name, notes, size

CONFIGS = "apps.openshift.io/v1/deploymentconfigs"
STREAMS = "image.openshift.io/v1/imagestreams"
CONTROLLERS = "replicationcontrollers"
_OF_CONFIG = "openshift.io/deployment-config.name"
_CONDITIONS = {
    "Complete": ("True", "NewReplicationControllerAvailable", "successfully rolled out"),
    "Failed": ("False", "ProgressDeadlineExceeded", "has failed progressing"),
    "Running": ("True", "ReplicationControllerUpdated", "is progressing"),
}


class Outdated(Exception):
    """Something changed since this pass read it."""


def image_triggers(config):
    return [t["imageChangeParams"] for t in config["spec"]["triggers"] if t["type"] == "ImageChange"]


def containers(config):
    return config["spec"]["template"]["spec"]["containers"]


def images(config):
    return [container.get("image", "").strip() for container in containers(config)]


def latest_version(config):
    return config.get("status", {}).get("latestVersion", 0)


class StandIn:
    def __init__(self, kube):
        self.kube = kube
        self.legacy = False  # the arithmetic of OpenShift 3.1
        self.stopped = threading.Event()
        self._pool = urllib3.PoolManager(ca_certs=str(kube.cluster.state / "pki/apiserver.crt"), timeout=60, maxsize=8)

    def api(self, method, plural, item="", body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.kube.token}", "Content-Type": kind}
        headers["User-Agent"] = "openshift-controller-manager"
        url = node.SERVER + self.kube.path(plural, item)
        answer = self._pool.request(method, url, body and json.dumps(body), headers=headers)
        if answer.status in (404, 409):
            raise Outdated
        assert answer.status < 300, answer.data
        return answer.json()

    def allows(self, authorization, request):
        url = f"{node.SERVER}/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        review = {"spec": {"resourceAttributes": request}}
        answer = self._pool.request("POST", url, json=review, headers={"Authorization": authorization})
        return answer.json()["status"]["allowed"]

    def items(self, plural):
        return [item for item in self.api("GET", plural)["items"] if "deletionTimestamp" not in item["metadata"]]

    def serve(self):
        while not self.stopped.wait(0.2):
            with suppress(Outdated):
                for config in self.items(CONFIGS):
                    if not self.follow_images(config):
                        self.reconcile(config)

    def import_tags(self):
        for stream in self.items(STREAMS):
            known = {tag["tag"]: tag for tag in stream.get("status", {}).get("tags", [])}
            for tag in stream.get("spec", {}).get("tags", []):
                known[tag["name"]] = self.tag(tag["name"], tag["from"]["name"])
            self.update(STREAMS, stream, "status", {"tags": list(known.values())})

    @staticmethod
    def tag(tag, image):
        return {"tag": tag, "items": [{"dockerImageReference": image, "image": f"sha256:{image[-1]}"}]}

    def update(self, plural, item, section, changes):
        if not changes.items() <= item.get(section, {}).items():
            body = {"metadata": {"resourceVersion": item["metadata"]["resourceVersion"]}, section: changes}
            return self.api("PATCH", plural, name(item) + "/status" * (section == "status"), body)

    def follow_images(self, config, manual_too=False):
        """Returns the config if it rewrote an image, which it does whether or not the tag has moved."""
        changed = copy.deepcopy(config)
        followed = [t for t in image_triggers(changed) if manual_too or t.get("automatic")]
        if not followed or config["spec"].get("paused"):
            return None
        self.import_tags()
        tags = {
            f"{name(stream)}:{tag['tag']}": tag["items"][0]["dockerImageReference"]
            for stream in self.items(STREAMS)
            for tag in stream.get("status", {}).get("tags", [])
        }
        for trigger in followed:
            image = tags.get(trigger["from"]["name"]) or trigger.get("lastTriggeredImage")
            if image and (trigger.get("automatic") or image != trigger.get("lastTriggeredImage")):
                trigger["lastTriggeredImage"] = image
                for container in containers(changed):
                    container |= {"image": image} if container["name"] in trigger["containerNames"] else {}
        return self.update(CONFIGS, config, "spec", changed["spec"])

    def instantiate(self, config_name, request):
        """The status and the body of the answer."""
        config = self.api("GET", CONFIGS, config_name)
        if config["spec"].get("paused"):
            return 422, {"message": f'deployment config "{config_name}" is paused'}
        if request["latest"]:
            config = self.follow_images(config, manual_too=True) or config
        if not all(trigger.get("lastTriggeredImage") for trigger in image_triggers(config)):
            return 400, {"message": f'cannot trigger a deployment for "{config_name}": it contains unresolved images'}
        return 201, self.begin_version(config, "manual change")

    def begin_version(self, config, cause):
        status = {"latestVersion": latest_version(config) + 1, "details": {"message": cause}}
        return self.update(CONFIGS, config, "status", status)

    def reconcile(self, config):
        spec, uid = config["spec"], config["metadata"]["uid"]
        own = [c for c in self.items(CONTROLLERS) if c["metadata"].get("ownerReferences", [{}])[0].get("uid") == uid]
        latest = next((c for c in own if int(notes(c)[VERSION]) == latest_version(config)), None)
        running = [c for c in own if notes(c)[PHASE] not in ("Complete", "Failed")]
        for controller in running:
            updater.Updater(self.api, controller, own, self.items("pods"), self.legacy).move()
        status = {"observedGeneration": config["metadata"]["generation"]}
        if spec.get("paused") or not all(images(config)):
            pass
        elif cause := self.cause_for_rollout(config, latest):
            return self.begin_version(config, cause)
        elif latest is None and latest_version(config):
            for controller in running:
                cancel = {CANCELLED: "true", REASON: "newer deployment was found running"}
                self.api("PATCH", CONTROLLERS, name(controller), {"metadata": {"annotations": cancel}})
            return running or self.api("POST", CONTROLLERS, "", self.controller_for(config))
        elif running:
            status = {}
        else:
            self.keep_the_active_one(config, own)
        if latest and (said := _CONDITIONS.get(notes(latest)[PHASE])):
            message = f'replication controller "{name(latest)}" {said[2]}'
            status["conditions"] = [{"type": "Progressing", "status": said[0], "reason": said[1], "message": message}]
        return self.update(CONFIGS, config, "status", status)

    def cause_for_rollout(self, config, latest):
        triggers, kinds = image_triggers(config), {trigger["type"] for trigger in config["spec"]["triggers"]}
        if not latest_version(config):
            return kinds and all(trigger.get("lastTriggeredImage") for trigger in triggers) and "config change"
        before = json.loads(notes(latest)[ENCODED]) if latest else config
        if triggers and images(before) != images(config):
            return "image change"
        return "ConfigChange" in kinds and before["spec"]["template"] != config["spec"]["template"] and "config change"

    def keep_the_active_one(self, config, own):
        complete = [controller for controller in own if notes(controller)[PHASE] == "Complete"]
        active = max(complete, key=lambda controller: int(notes(controller)[VERSION]), default=None)
        for controller in own:
            count = size(config) if controller is active and not config["spec"].get("test") else 0
            self.update(CONTROLLERS, controller, "spec", {"replicas": count})

    def controller_for(self, config):
        spec, own_name = config["spec"], f"{name(config)}-{latest_version(config)}"
        template, marks = copy.deepcopy(spec["template"]), {"deploymentconfig": name(config), "deployment": own_name}
        selector = {**spec.get("selector", template["metadata"]["labels"]), **marks}
        template["metadata"]["labels"] |= marks
        annotations = {
            PHASE: "New",
            VERSION: str(latest_version(config)),
            _OF_CONFIG: name(config),
            REASON: config["status"]["details"]["message"],
            DESIRED: str(size(config)),
            ENCODED: json.dumps({**config, "metadata": {"name": name(config)}}),
        }
        (owner,) = updater.owned_by(config, "apps.openshift.io/v1", "DeploymentConfig")
        metadata = {
            "name": own_name,
            "labels": {**config["metadata"].get("labels", {}), _OF_CONFIG: name(config)},
            "annotations": annotations,
            "ownerReferences": [{**owner, "controller": True, "blockOwnerDeletion": True}],
        }
        warm_up = spec.get("minReadySeconds", 0)
        own = {"replicas": 0, "selector": selector, "template": template, "minReadySeconds": warm_up}
        return {"metadata": metadata, "spec": own}
