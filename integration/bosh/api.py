"""The simulated director's routes."""

import difflib
import json
import re
import time
from dataclasses import dataclass

import yaml

from integration.bosh import jobs
from integration.bosh.deploying import Deploy, locked
from integration.bosh.model import DirectorError
from integration.simulation.serving import Routes

YAML, JSON = "text/yaml", "application/json"
route = Routes()  # a handler returns a task to redirect to, JSON, or (status, body[, headers])


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    def __str__(self):
        return f"{self.method} {self.path}"

    @property
    def json(self):
        return json.loads(self.body)


def not_found(request):
    return 404, f"Endpoint '{request.path}' not found.\n"


def _under_lock(director, request, description, name, job):
    context_id = request.headers.get("X-Bosh-Context-Id", "")
    if len(context_id) > 64:
        raise DirectorError(70010, "X-Bosh-Context-Id cannot be more than 64 characters in length")
    return director.enqueue(description, lambda task: locked(director, task, name, job(task)), name, context_id)


def _manifest(request):
    manifest = yaml.safe_load(request.body)
    if not isinstance(manifest, dict):
        raise DirectorError(440001, "Manifest should be a hash" if manifest else "Manifest should not be empty")
    if "name" not in manifest:
        raise DirectorError(40001, "Deployment manifest must have a 'name' key")
    return manifest


def _instance(director, name, group, key):
    if not re.fullmatch(r"\d+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", key):
        raise DirectorError(70002, f"Invalid instance index or id '{key}'")
    try:
        return director.deployment(name)[f"{group}/{key}"]
    except StopIteration:
        raise DirectorError(70001, f"'{name}/{group}/{key}' doesn't exist", 404) from None


def _task(director, number):
    if int(number) not in director.tasks:
        raise DirectorError(10000, f"Task {number} not found", 404)
    return director.tasks[int(number)]


@route("GET", "/tasks")
def tasks(director, request):
    query = request.query
    rows = [
        t.row(director.longest_silence) for t in director.tasks.values() if query.get("verbose") == "2" or not t.hidden
    ]
    rows = [
        row for row in rows[::-1] if all(query.get(key) in (None, row[key]) for key in ("deployment", "context_id"))
    ]
    rows = [row for row in rows if row["state"] in query.get("state", row["state"]).split(",")]
    return rows[: int(query.get("limit", len(rows)))]


@route("GET", r"/tasks/(\d+)")
def task(director, request, number):
    return _task(director, number).row(director.longest_silence)


@route("GET", r"/tasks/(\d+)/output")
def output(director, request, number):
    data = _task(director, number).output.get(request.query.get("type", "debug"), b"")
    wanted = re.fullmatch(r"bytes=(\d+)-", request.headers.get("Range", ""))
    if not data or not wanted:
        return 200 if data else 204, data
    if (start := int(wanted[1])) >= len(data):
        return 416, "Byte range unsatisfiable\n"
    return 206, data[start:], {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}


@route("DELETE", r"/task/(\d+)")
def cancel(director, request, number):
    found = _task(director, number)
    if found.state not in ("queued", "processing"):
        return 400, f"Cannot cancel task {number}: invalid state ({found.state})"
    found.state = "cancelling"
    return 204, ""


@route("GET", "/locks")
def locks(director, request):
    return [
        {"type": "deployment", "resource": [name], "timeout": f"{expiry:.6f}", "task_id": str(number)}
        for name, (number, expiry) in director.locks.items()
    ]


@route("GET", "/deployments")
def deployments(director, request):
    return [
        {
            "name": found.name,
            "releases": [{"name": name, "version": version} for name, version in sorted(found.releases)],
            "stemcells": [{"name": name, "version": version} for name, version in sorted(found.stemcells)],
            "teams": [],
            "locked": director.locks.get(found.name, (0, 0))[1] > time.time(),
        }
        for found in director.deployments.values()
    ]


@route("POST", "/deployments", YAML)
def deploy(director, request):
    name, text, query = _manifest(request)["name"], request.body.decode(), request.query
    configs = json.loads(query["context"]) if "context" in query else director.config_ids()
    if not all(0 < number <= len(director.configs) for numbers in configs.values() for number in numbers):
        raise DirectorError(190025, "Context includes invalid config ID")
    description = "create deployment" + " (dry run)" * (query.get("dry_run") == "true")
    return _under_lock(director, request, description, name, lambda t: Deploy(director, t, text, query, configs).run())


@route("GET", "/deployments/{}")
def deployment(director, request, name):
    return {"manifest": director.deployment(name).manifest}


@route("DELETE", "/deployments/{}")
def delete_deployment(director, request, name):
    found, force = director.deployment(name), request.query.get("force") == "true"
    description = f"delete deployment {name}"
    return _under_lock(
        director, request, description, name, lambda t: jobs.delete_deployment(director, t, found, force)
    )


@route("POST", "/deployments/{}/diff", YAML)
def diff(director, request, name):
    if director.faults.diff_error:
        return {"diff": [], "error": "Unable to diff manifest: undefined method for nil"}
    found, configs = director.deployments.get(name), director.config_ids()
    before = {**found.processed, "configs": found.configs} if found and found.manifest else {}
    old, new = (
        list(_lines(before)),
        list(_lines({**director.process(_manifest(request), fill=False), "configs": configs})),
    )
    lines = []
    for kind, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        for side, mark in () if kind == "equal" else ((old[a:b], "removed"), (new[c:d], "added")):
            for path, value in side:
                hidden = request.query.get("redact") != "false" and {"properties", "bosh"} & set(path)
                lines.append([f"{'/'.join(path)}: {'<redacted>' if hidden else value}", mark])
    return {"context": configs, "diff": lines}


def _lines(node, path=()):
    if not isinstance(node, dict | list):
        yield path, repr(node)
        return
    for key, item in sorted(node.items()) if isinstance(node, dict) else enumerate(node):
        yield from _lines(item, (*path, str(key)))


@route("GET", "/deployments/{}/(instances|vms)")
def instances(director, request, name, kind):
    found = director.deployment(name)
    if request.query.get("format") == "full":
        return director.enqueue(
            "retrieve vm-stats", lambda t: jobs.list_instances(t, found, kind == "vms"), name, hidden=True
        )
    if kind == "vms":
        return [{**i.short_row(), "active": True} for i in found.instances if i.vm]
    return [{**i.short_row(), "expects_vm": not i.errand and i.state != "detached"} for i in found.instances]


@route("PUT", "/deployments/{}/instance_groups/{}/{}/ignore", JSON)
def ignore(director, request, name, group, key):
    _instance(director, name, group, key).ignore = request.json["ignore"]
    return 200, ""


@route("POST", "/deployments/{}/instance_groups/{}/{}/actions/(start|stop|restart|recreate)")
def act_alone(director, request, name, group, key, action):
    if not director.isolated_actions:
        return not_found(request)
    found, instance = director.deployment(name), _instance(director, name, group, key)
    return _under_lock(
        director,
        request,
        f"{action} instance",
        name,
        lambda task: jobs.act_alone(director, task, found, instance, action, request.query),
    )


@route("PUT", "/deployments/{}/jobs/{}(?:/{})?", YAML)
def converge(director, request, name, group, key):
    found = director.deployment(name)
    change = (None if group == "*" else group, key and _instance(director, name, group, key), request.query["state"])
    if not (request.body or found.manifest):
        raise DirectorError(440001, "No successful BOSH deployment manifest available")
    # Either way the text that gets stored is the director's own, in Ruby's style.
    content, configs = (_manifest(request), director.config_ids()) if request.body else (found.processed, found.configs)
    text = yaml.safe_dump(content, explicit_start=True)
    arguments = (text, request.query, configs, change)
    return _under_lock(director, request, "create deployment", name, lambda t: Deploy(director, t, *arguments).run())


@route("POST", "/deployments/{}/errands/{}/runs")
def run_errand(director, request, name, errand):
    found, chosen = director.deployment(name), request.json.get("instances")
    description = f"run errand {errand} from deployment {name}"
    return _under_lock(
        director, request, description, name, lambda t: jobs.run_errand(director, t, found, errand, chosen)
    )


@route("GET", "/releases")
def releases(director, request):
    return [
        {
            "name": name,
            "release_versions": [
                {"version": v, "currently_deployed": bool(director.users("release", (name, v)))} for v in versions
            ],
        }
        for name, versions in director.releases.items()
        if versions
    ]


@route("GET", "/releases/{}")
def release(director, request, name):
    key = (name, request.query["version"])
    if key[1] not in director.releases.get(name, ()):
        raise DirectorError(30006, f"Release version '{name}/{key[1]}' doesn't exist", 404)
    package = {
        "name": name,
        "blobstore_id": None if key in director.compiled else f"blob-{name}",
        "fingerprint": director.fingerprints.get(key, "0" * 40),
        "compiled_packages": [{"stemcell": stemcell} for stemcell in sorted(director.compiled.get(key, ()))],
    }
    specs = [{"name": job, "consumes": None, "provides": None, **links} for job, links in director.links.items()]
    return {"jobs": specs, "packages": [package]}


@route("GET", "/deployments/{}/jobs/{}/{}/logs")
def logs(director, request, name, group, key):
    instance = _instance(director, name, group, key)
    if not instance.vm:
        return 500, f"No appropriate instance with a VM was found in deployment '{name}'"
    return director.enqueue("fetch logs", lambda task: jobs.fetch_logs(director, task, instance), name, hidden=True)


@route("GET", "/resources/{}")
def resource(director, request, blob):
    return 200, director.blobs[blob], {"Content-Type": "application/x-gzip"}


@route("GET", "/stemcells")
def stemcells(director, request):
    return [
        {
            "name": name,
            "operating_system": os,
            "version": version,
            "deployments": [{"name": user} for user in director.users("stemcell", (name, version))],
        }
        for name, os, version in director.stemcells
    ]


@route("POST", "/(release|stemcell)s", JSON)
def upload(director, request, kind):
    return director.enqueue(f"create {kind}", lambda task: jobs.upload(director, task, kind, request.json))


@route("POST", "/(release|stemcell)s", "application/x-compressed")
def upload_file(director, request, kind):
    return director.enqueue(f"create {kind}", lambda task: jobs.upload_file(director, task, kind, request.body))


@route("DELETE", "/releases/{}")
def delete_release(director, request, name):
    version = request.query.get("version")
    return director.enqueue(f"delete release: {name}", lambda task: jobs.delete_release(director, name, version))


@route("DELETE", "/stemcells/{}/{}")
def delete_stemcell(director, request, name, version):
    description = f"delete stemcell: {name}/{version}"
    return director.enqueue(description, lambda task: jobs.delete_stemcell(director, name, version))


@route("POST", "/cleanup", JSON)
def clean_up(director, request):
    remove_all = request.json["config"].get("remove_all")
    return director.enqueue("clean up", lambda task: jobs.clean_up(director, remove_all), hidden=True)


@route("GET", "/configs")
def configs(director, request):
    query = request.query
    found = director.find_configs(query.get("type"), query.get("name"), query.get("latest") == "true")
    return found[: int(query.get("limit", len(found)))]


@route("POST", "/configs", JSON)
def write_config(director, request):
    body = request.json
    if not isinstance(yaml.load(body["content"], yaml.CSafeLoader), dict):
        raise DirectorError(440010, "YAML hash expected")
    latest = next(iter(director.find_configs(body["type"], body["name"])), {"id": "0", "content": None})
    if str(body.get("expected_latest_id", latest["id"])) != latest["id"]:
        return 412, json.dumps({"latest_id": latest["id"], "description": "Latest Id does not match"})
    if rival := director.faults.rival_config:
        director.add_config(body["type"], body["name"], rival)
        director.faults.rival_config = None
    if latest["content"] != body["content"]:
        latest = director.add_config(body["type"], body["name"], body["content"])
    return 201, json.dumps(latest)


@route("DELETE", r"/configs(?:/(\d+))?")
def delete_config(director, request, number):
    key = (None, None) if number else (request.query["type"], request.query["name"])
    found = [config for config in director.find_configs(*key, latest=False) if number in (None, config["id"])]
    for config in found:
        config["deleted"] = True
    return 204 if found else 404, ""
