"""The simulated director's deploy, which a converging change of state also runs."""

import itertools
import re
import time
from contextlib import contextmanager

import yaml

from integration.bosh.model import Deployment, DirectorError, Instance, Vm, version_order

_STOPPING = ("executing pre-stop", "executing drain", "stopping jobs", "executing post-stop")
_STARTING = ("installing packages", "configuring jobs", "executing pre-start", "starting jobs", "executing post-start")


def locked(director, task, name, work):
    """Run a job under the deployment's lock."""
    end = time.time() + director.lock_patience
    while (held := director.locks.get(name)) and held[1] > time.time():
        if time.time() > end:
            holder = director.tasks[held[0]].description if held[0] in director.tasks else ""
            message = f"Failed to acquire lock for lock:deployment:{name} uid: u{task.id}."
            raise DirectorError(100, f"{message} Locking task id is {held[0]}, description: '{holder}'")
        yield
    director.locks[name] = (task.id, time.time() + 240)
    try:
        return (yield from work)
    finally:
        director.locks.pop(name, None)


@contextmanager
def tracked(task, stage, name, tags=()):
    task.step(stage, name, "started", tags)
    try:
        yield
    except DirectorError as error:
        task.step(stage, name, "failed", tags, error=str(error))
        raise
    task.step(stage, name, "finished", tags)


def has_fault(faulty, spec):
    return any(f"{name}/{version}" in faulty for name, version in spec["releases"].items())


def start_jobs(director, instance):
    vm, spec = instance.vm, instance.spec
    state = "failing" if has_fault(director.faults.failing, spec) else "running"
    names = [job["name"] for job in spec["jobs"] if job["name"] not in director.jobs_without_processes]
    vm.spec, vm.processes, vm.started = spec, dict.fromkeys(names, state), time.time()
    vm.logs["bosh-dns/bosh_dns.stderr.log"] = "a lookup timed out\n"
    for name in names:
        vm.logs[f"{name}/{name}.stdout.log"] = "".join(f"request {number}\n" for number in range(5000))
        vm.logs[f"{name}/{name}.stderr.log"] = f"panic: {name} cannot bind its port\n" if state == "failing" else ""
    if vm.job_state != "running":
        failed = ", ".join(names)
        raise DirectorError(400007, f"'{instance}' is not running after update. Review logs for failed jobs: {failed}")


def stop_jobs(instance):
    if instance.vm:
        instance.vm.processes = dict.fromkeys(instance.vm.processes, "stopped")


def silent_agent(instance):
    whom = f"instance: '{instance.name}', agent-id: 'agent-{instance.vm.cid}'"
    return DirectorError(450002, f"{instance.name}: Timed out sending 'get_state' to {whom} after 45 seconds")


class Deploy:
    """`change` is (group, instance, state) for a converging change of state, where None means all."""

    def __init__(self, director, task, text, options, configs, change=None):
        self.director, self.task, self.text, self.options = director, task, text, options
        self.configs, self.change = configs, change
        self.manifest = director.process(yaml.safe_load(text))
        self.groups = {group["name"]: group for group in self.manifest.get("instance_groups") or []}

    def flag(self, name):
        return self.options.get(name) == "true"

    def run(self):
        name = self.manifest["name"]
        self.deployment = deployment = self.director.deployments.setdefault(name, Deployment(name))
        with tracked(self.task, "Preparing deployment", "Preparing deployment"):
            yield
            self.bind()
            self.check_ignored()
        if deployment.ignored:
            self.task.event(type="warning", message="You have ignored instances. They will not be changed.")
        with tracked(self.task, "Preparing deployment", "Rendering templates"):
            if not self.director.config_server and (found := re.search(r"\(\(([-/.\w]+)\)\)", self.text)):
                cause = "from config server: Director is not configured with a config server"
                raise DirectorError(540009, f"Failed to fetch variable '{found[1]}' {cause}")
        if self.flag("dry_run"):
            return f"/deployments/{name}"
        with tracked(self.task, "Preparing package compilation", "Finding packages to compile"):
            yield
        yield from self.resize()
        updated = []
        for group in self.groups.values():
            updated += yield from self.update_group(group)
        deployment.manifest, deployment.processed, deployment.configs = self.text, self.manifest, self.configs
        yield
        if updated:
            self.post_deploy()
        deployment.releases, deployment.stemcells = set(self.releases.items()), set(self.stemcells.values())
        for instance in updated:
            if instance.releases and has_fault(self.director.faults.dying, instance.spec):
                instance.crash()
        return f"/deployments/{name}"

    def bind(self):
        self.releases, self.stemcells = {}, {}
        for entry in self.manifest.get("releases") or []:
            name, version = entry["name"], str(entry["version"])
            if not (versions := self.director.releases.get(name)):
                raise DirectorError(30005, f"Release '{name}' doesn't exist")
            if version not in versions:
                raise DirectorError(30006, f"Release version '{name}/{version}' doesn't exist")
            self.releases[name] = version
        for entry in self.manifest.get("stemcells") or []:
            called, version = entry.get("os") or entry["name"], str(entry["version"])
            found = [(s[0], s[2]) for s in self.director.stemcells if called in s[:2] and version in (s[2], "latest")]
            if not found:
                raise DirectorError(50003, f"Stemcell version '{version}' for OS '{called}' doesn't exist")
            self.stemcells[entry["alias"]] = max(found, key=lambda stemcell: version_order(stemcell[1]))
        for name, version in self.releases.items():
            needed = {f"{entry['os']}/{entry['version']}" for entry in self.manifest.get("stemcells") or []}
            if lacking := needed - self.director.compiled.get((name, version), needed):
                cause = (
                    f"It references packages without source code and are not compiled against stemcell '{min(lacking)}'"
                )
                raise DirectorError(60001, f"Can't use release '{name}/{version}'. {cause}")
        self.deployment.releases |= set(self.releases.items())
        self.deployment.stemcells |= set(self.stemcells.values())

    def check_ignored(self):
        for instance in self.deployment.instances:
            group = self.groups.get(instance.group)
            if not instance.ignore:
                if instance.vm and not instance.vm.responsive and not self.flag("fix"):
                    raise silent_agent(instance)
            elif self.change and self.change[1] is instance:
                cause = f"You are trying to change the state of the ignored instance '{instance.name}'."
                raise DirectorError(140021, f"{cause} This operation is not allowed. You need to unignore it first.")
            elif group is None:
                cause = f"You are trying to delete instance group '{instance.group}', which contains ignored"
                raise DirectorError(190021, f"{cause} instance(s). Operation not allowed.")
            elif sum(i.ignore for i in self.members(instance.group)) > group["instances"]:
                raise DirectorError(
                    190020, f"Instance Group '{group['name']}': Deleting ignored instances is not allowed."
                )
            elif instance.az not in group.get("azs", [None]) or (
                instance.spec and instance.spec["networks"] != group.get("networks")
            ):
                raise DirectorError(190020, f"In instance group '{group['name']}', an ignored instance would move.")

    def members(self, group):
        return [instance for instance in self.deployment.instances if instance.group == group]

    def resize(self):
        instances = self.deployment.instances
        for name in dict.fromkeys([*self.groups, *(instance.group for instance in instances)]):
            group = self.groups.get(name, {"instances": 0})
            for instance in sorted(self.members(name), key=lambda i: not i.ignore)[group["instances"] :]:
                with tracked(self.task, "Deleting unneeded instances", str(instance), [name]):
                    instances.remove(instance)
            free = (n for n in itertools.count() if n not in {i.index for i in self.members(name)})
            while len(self.members(name)) < group["instances"]:
                index, zones = next(free), group.get("azs", [None])
                instances.append(Instance(name, index, group.get("lifecycle") == "errand", zones[index % len(zones)]))
        for instance in instances:
            if not (instance.vm or instance.errand or instance.ignore or self.desired(instance) == "detached"):
                with tracked(self.task, "Creating missing vms", str(instance)):
                    instance.vm, instance.update_completed = Vm(), False
                yield

    def action(self, instance):
        group, only, state = self.change or (None, None, None)
        return state if group in (None, instance.group) and only in (None, instance) else None

    def desired(self, instance):
        group, action = self.groups[instance.group], self.action(instance)
        if action:
            return "started" if action in ("recreate", "restart") else action
        return group.get("instance_states", {}).get(instance.index) or group.get("state") or instance.state

    def spec(self, group):
        jobs = group.get("jobs") or []
        return {
            "jobs": jobs,
            "releases": {job["release"]: self.releases[job["release"]] for job in jobs},
            "stemcell": self.stemcells.get(group.get("stemcell")),
            "networks": group.get("networks"),
            "settings": [group.get(key) for key in ("properties", "env", "vm_type")],
            "configs": self.configs,
        }

    def has_changes(self, instance, spec):
        unwell = self.desired(instance) == "started" and instance.vm.job_state != "running"
        asked = self.flag("recreate") or self.action(instance) in ("recreate", "restart")
        moved = self.desired(instance) != instance.state
        return asked or moved or unwell or instance.spec != spec or not instance.update_completed

    def update_group(self, group):
        spec = self.spec(group)
        members = [i for i in self.members(group["name"]) if not i.ignore and not i.errand]
        tags = self.manifest.get("tags")
        changed = [i for i in members if self.has_changes(i, spec) or i.tags != tags]
        changed.sort(key=lambda i: (i.az or "", i.index))
        share = str(self.options.get("canaries") or (self.manifest.get("update") or {}).get("canaries", 1))
        canaries = max(1, len(members) * int(share[:-1]) // 100) if share.endswith("%") else int(share)
        for position, instance in enumerate(changed):
            name = str(instance) + " (canary)" * (position < canaries)
            with tracked(self.task, "Updating instance", name, [instance.group]):
                instance.tags = tags  # new tags alone take none of the steps
                for status in self.update(instance, spec) if self.has_changes(instance, spec) else ():
                    self.task.step("Updating instance", name, "in_progress", [instance.group], status=status)
                    yield
        return changed

    def update(self, instance, spec):
        before, desired = instance.state, self.desired(instance)
        instance.update_completed = False
        if before == "started" and instance.vm and instance.vm.responsive:
            undrained = {"*", instance.group} & set(self.options.get("skip_drain", "").split(","))
            yield from ("skipped pre-stop & drain", *_STOPPING[2:]) if undrained else _STOPPING
            stop_jobs(instance)
        instance.state = desired
        if desired == "started":
            new_stemcell = instance.vm.spec and instance.vm.spec["stemcell"] != spec["stemcell"]
            if (
                self.flag("recreate")
                or self.action(instance) == "recreate"
                or new_stemcell
                or not instance.vm.responsive
            ):
                instance.vm = Vm()
            instance.spec = spec
            yield from _STARTING
            start_jobs(self.director, instance)
        elif desired == "detached" and before != "detached":
            instance.vm = None
        instance.update_completed = True

    def post_deploy(self):
        running = [i for i in self.deployment.instances if i.releases and i.state == "started" and not i.ignore]
        failed = [i for i in running if has_fault(self.director.faults.post_deploy, i.spec)]
        self.deployment.post_deploys.append(not failed)
        if failed:
            job = failed[0].spec["jobs"][0]["name"]
            for instance in failed:
                instance.vm.logs[f"{job}/post-deploy.stderr.log"] = "the cluster has no quorum\n"
            raise DirectorError(
                450001, f"Action Failed get_task: 1 of 1 post-deploy scripts failed. Failed Jobs: {job}."
            )
