"""The simulated director's other tasks. Each is a generator that takes one step a tick."""

import io
import random
import tarfile
import uuid

import yaml

from integration.bosh.deploying import has_fault, silent_agent, start_jobs, stop_jobs, tracked
from integration.bosh.model import DirectorError, Vm


def list_instances(task, deployment, only_vms):
    for instance in random.sample(deployment.instances, len(deployment.instances)):
        if instance.vm or not only_vms:
            task.write("result", instance.full_row())
    yield from ()


def act_alone(director, task, deployment, instance, action, options):
    if deployment.manifest is None:
        raise DirectorError(440001, "No successful BOSH deployment manifest available")
    if instance.errand:
        cause = f"Isolated {action} can not be run on instances of type errand. Try the bosh run-errand command."
        raise DirectorError(90000, cause)
    if instance.ignore:
        cause = f"You are trying to change the state of the ignored instance '{instance.name}'."
        raise DirectorError(190020, f"{cause}This operation is not allowed. You need to unignore it first.")
    tolerant = action == "recreate" and options.get("ignore_unresponsive_agent") == "true"
    if instance.vm and not instance.vm.responsive and not tolerant:
        raise silent_agent(instance)

    def step(name):
        with tracked(task, f"Updating instance {instance}", name):
            yield
            if director.faults.recreate_at == name:
                raise DirectorError(100, f"CPI error while {name.lower()}")
            if name == "Starting instance":
                instance.state, instance.update_completed = "started", False
                start_jobs(director, instance)
                instance.update_completed = True

    hard = action == "recreate" or options.get("hard") == "true"
    if action != "start" and instance.state != "detached":
        yield from step("Stopping instance")
        stop_jobs(instance)
        instance.state = "stopped"
        if hard:
            yield from step("Deleting VM")
            instance.vm, instance.state = None, "detached"
    if action != "stop":
        created = instance.vm is None
        if created:
            yield from step("Creating VM")
            instance.vm = Vm()
        if created or instance.vm.job_state != "running":  # a blank VM that was there already says `running`
            yield from step("Starting instance")
    return instance.name


def run_errand(director, task, deployment, name, chosen):
    groups = yaml.safe_load(deployment.manifest)["instance_groups"]
    hosts = {g["name"] for g in groups if g["name"] == name or name in [job["name"] for job in g["jobs"]]}
    if not hosts:
        raise DirectorError(70001, f"Errand '{name}' doesn't exist")
    if stopped := [i.name for i in deployment.instances if i.state == "stopped"]:
        raise DirectorError(100, f"Instance(s) '{stopped[0]}' is stopped, unable to run errand. Maybe start vm?")
    code = int(has_fault(director.faults.errand, {"releases": dict(deployment.releases)}))
    for instance in deployment.instances:
        names = (None, instance.id, str(instance.index))
        wanted = not chosen or any(c["group"] == instance.group and c.get("id") in names for c in chosen)
        if instance.group in hosts and wanted:
            with tracked(task, "Running errand", str(instance)):
                yield
            said = {"stdout": "3 examples, 1 failure\n" if code else "3 examples\n", "stderr": ""}
            task.write("result", {"instance": {"group": instance.group, "id": instance.id}, "exit_code": code, **said})
    return f"{1 - code} succeeded, {code} errored, 0 canceled"  # the task is done either way


def delete_deployment(director, task, deployment, force):
    if deployment.ignored:
        cause = f"You are trying to delete deployment '{deployment.name}', which contains ignored instance(s)."
        raise DirectorError(190021, f"{cause} Operation not allowed.")
    for instance in list(deployment.instances):
        with tracked(task, "Deleting instances", str(instance)):
            yield
            if instance.vm and not instance.vm.responsive and not force:
                raise silent_agent(instance)
            deployment.instances.remove(instance)
    director.deployments.pop(deployment.name, None)


def upload(director, task, kind, body):
    with tracked(task, f"Downloading remote {kind}", f"Downloading remote {kind}"):
        yield
        if body["location"] not in director.downloads:
            raise DirectorError(100, f"No {kind} found at '{body['location']}'.")
        sha1, content = director.downloads[body["location"]]
        if body.get("sha1", sha1) != sha1:
            raise DirectorError(30015, f"Expected stream to have digest '{body['sha1']}' but was '{sha1}'")
    compiled = kind == "release" and len(content) == 3
    getattr(director, "add_compiled_release" if compiled else f"add_{kind}")(*content)


def upload_file(director, task, kind, body):
    with tracked(task, f"Extracting {kind}", f"Extracting {kind}"):
        yield
        try:
            with tarfile.open(fileobj=io.BytesIO(body)) as tar:
                (member,) = [member for member in tar if member.name.removeprefix("./") == f"{kind}.MF"]
                about = yaml.safe_load(tar.extractfile(member))
        except (tarfile.TarError, EOFError, ValueError):
            raise DirectorError(30001, f"Extracting {kind} archive failed. Check task debug log for details.") from None
    if kind == "stemcell":
        director.add_stemcell(about["operating_system"], about["version"])
    else:
        director.add_release(about["name"], about["version"])
        director.fingerprints[about["name"], about["version"]] = about["packages"][0]["fingerprint"]


def fetch_logs(director, task, instance):
    with tracked(task, f"Fetching logs for {instance}", "Finding and packing log files"):
        yield
        if not instance.vm.responsive:
            raise silent_agent(instance)
    blob = str(uuid.uuid4())
    director.blobs[blob] = tarball(instance.vm.logs)
    return blob


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def delete_release(director, name, version):
    yield
    versions = director.releases.get(name)
    if not versions:
        raise DirectorError(30005, f"Release '{name}' doesn't exist")
    if version not in (None, *versions):
        raise DirectorError(30006, f"Release version '{name}/{version}' doesn't exist")
    doomed = [version] if version else versions
    if users := ", ".join(user for each in doomed for user in director.users("release", (name, each))):
        code, what = (30008, f"ReleaseVersion '{name}/{version}'") if version else (30007, f"Release '{name}'")
        raise DirectorError(code, f"{what} is still in use by: {users}")
    director.releases[name] = [each for each in versions if each not in doomed]


def delete_stemcell(director, name, version):
    yield
    if not (found := [s for s in director.stemcells if (s[0], s[2]) == (name, version)]):
        raise DirectorError(50003, f"Stemcell '{name}/{version}' doesn't exist")
    if users := director.users("stemcell", (name, version)):
        raise DirectorError(50004, f"Stemcell '{name}/{version}' is still in use by: {', '.join(users)}")
    director.stemcells.remove(found[0])


def clean_up(director, remove_all):
    """Director-wide, and blind to whoever has just uploaded something."""
    yield
    configs = [yaml.safe_load(config["content"]) for config in director.find_configs("runtime")]
    addons = {(r["name"], str(r["version"])) for config in configs for r in config.get("releases", ())}
    kept = None if remove_all else -2
    for name, versions in director.releases.items():
        unused = [v for v in versions if not director.users("release", (name, v)) and (name, v) not in addons]
        director.releases[name] = [version for version in versions if version not in unused[:kept]]
    for name in {stemcell[0] for stemcell in director.stemcells}:
        unused = [s for s in director.stemcells if s[0] == name and not director.users("stemcell", (name, s[2]))]
        director.stemcells = [stemcell for stemcell in director.stemcells if stemcell not in unused[:kept]]


def scan_and_fix(director, task, deployment):
    """The resurrector."""
    with tracked(task, f"Scanning {len(deployment.instances)} VMs", "Checking VM states"):
        yield
    for instance in deployment.instances:
        lost = instance.vm is None or not instance.vm.responsive
        if lost and instance.state == "started" and not instance.ignore and not instance.errand:
            with tracked(task, "Applying problem resolutions", str(instance)):
                instance.vm = Vm()
                yield
                start_jobs(director, instance)
