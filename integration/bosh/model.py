"""The state of a simulated director. Every answer is derived from it."""

import copy
import itertools
import json
import time
import uuid
from dataclasses import dataclass, field

UNFINISHED = ("queued", "processing", "cancelling")
_numbers = itertools.count(1)


class DirectorError(Exception):
    def __init__(self, code, message, status=400):
        super().__init__(message)
        self.code, self.status = code, status


@dataclass
class Vm:
    cid: str = field(default_factory=lambda: f"vm-{next(_numbers)}")
    created: float = field(default_factory=time.time)
    responsive: bool = True
    spec: dict | None = None  # what is installed; None on a blank VM
    processes: dict = field(default_factory=dict)  # name to state
    started: float = field(default_factory=time.time)
    logs: dict = field(default_factory=dict)  # below /var/vcap/sys/log: path to text

    @property
    def job_state(self):
        if not self.responsive:
            return "unresponsive agent"
        states = set(self.processes.values())
        return next((state for state in ("failing", "starting", "stopped", "unknown") if state in states), "running")


@dataclass
class Instance:
    group: str
    index: int
    errand: bool = False
    az: str | None = None
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    state: str = "started"  # desired
    vm: Vm | None = None
    spec: dict | None = None  # what the director has recorded for it
    tags: dict | None = None
    ignore: bool = False
    update_completed: bool = True

    @property
    def name(self):
        return f"{self.group}/{self.id}"

    def __str__(self):
        return f"{self.name} ({self.index})"

    @property
    def releases(self):
        """The release versions on its VM."""
        return self.vm.spec["releases"] if self.vm and self.vm.spec else None

    def crash(self):
        self.vm.processes = dict.fromkeys(self.vm.processes, "failing")

    def stop_and_lose_vm(self):
        """The next deploy gives it a blank VM, and updates it in 00:00:00."""
        self.state, self.vm = "stopped", None

    def short_row(self):
        vm = self.vm
        return {
            "agent_id": vm and f"agent-{vm.cid}",
            "cid": vm and vm.cid,
            "job": self.group,
            "index": self.index,
            "id": self.id,
            "az": self.az,
            "ips": ["127.0.0.1"] if vm else [],
            "vm_created_at": vm and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(vm.created)),
        }

    def full_row(self):
        vm, short = self.vm, self.short_row()
        processes = vm.processes if vm and vm.responsive else {}
        return {
            **{key: short[key] for key in ("agent_id", "index", "id", "az", "ips", "vm_created_at")},
            "job_name": self.group,
            "bootstrap": self.index == 0,
            "state": self.state,
            "job_state": vm and vm.job_state,
            "processes": [
                {"name": name, "state": state, "uptime": {"secs": int(time.time() - vm.started)}, "mem": {}, "cpu": {}}
                for name, state in processes.items()
            ],
            "ignore": self.ignore,
            "vm_cid": short["cid"],
            "active": vm and True,
            "disk_cids": [],
            "vitals": None,
        }


@dataclass
class Deployment:
    name: str
    manifest: str | None = None  # the text that was sent
    processed: dict | None = None  # with exact versions, and the variables outside of properties filled
    instances: list = field(default_factory=list)
    releases: set = field(default_factory=set)  # (name, version)
    stemcells: set = field(default_factory=set)
    configs: dict = field(default_factory=dict)  # the IDs that the last successful deploy used
    post_deploys: list = field(default_factory=list)  # whether each run of the scripts passed

    def __getitem__(self, name):
        """The instance `group/index` or `group/id`."""
        group, key = name.split("/")
        return next(i for i in self.instances if i.group == group and key in (i.id, str(i.index)))

    @property
    def ignored(self):
        return {f"{i.group}/{i.index}" for i in self.instances if i.ignore}

    @property
    def vms(self):
        return {f"{i.group}/{i.index}": i.vm.cid for i in self.instances if i.vm}

    def runs(self, release):
        """The versions of a release on the VMs that are up."""
        return {i.releases.get(release) for i in self.instances if i.releases and i.vm.job_state == "running"}


@dataclass
class Task:
    id: int
    description: str
    deployment: str | None
    context_id: str
    hidden: bool  # from the default listing
    state: str = "queued"
    started_at: int | None = None
    timestamp: int | None = None
    heartbeat: float = field(default_factory=time.time)
    result: str = ""
    output: dict = field(default_factory=lambda: {"event": b"", "result": b""})
    work: object = None  # a generator, until the worker has ended
    last_step: str = ""

    def write(self, kind, value):
        self.output[kind] += json.dumps(value, ensure_ascii=False).encode() + b"\n"

    def event(self, **fields):
        self.write("event", {"time": int(time.time()), **fields})

    def step(self, stage, task, state, tags=(), **data):
        progress = 100 if state in ("finished", "failed") else 0
        fields = {"stage": stage, "tags": list(tags), "total": None, "task": task, "index": 1, "state": state}
        self.event(**fields, progress=progress, **({"data": data} if data else {}))
        self.last_step = f"{stage}: {task}: {data.get('status', state)}"

    def row(self, silence):
        if self.state in ("processing", "cancelling") and time.time() - self.heartbeat > silence:
            self.state = "timeout"
        shown = ("id", "state", "description", "timestamp", "started_at", "deployment", "context_id")
        return {**{key: getattr(self, key) for key in shown}, "result": self.result[:128] or None, "user": "admin"}


@dataclass
class Faults:
    """What goes wrong. Instances are made sick directly: see `Instance` and `Vm`."""

    failing: set = field(default_factory=set)  # "release/version": its jobs do not start
    dying: set = field(default_factory=set)  # they start, and fail once the task is done
    post_deploy: set = field(default_factory=set)  # its post-deploy script fails
    errand: set = field(default_factory=set)  # its errand exits 1
    recreate_at: str | None = None  # the step at which a non-converging recreate fails, such as "Creating VM"
    diff_error: bool = False
    rival_config: str | None = None  # content that slips in between the next write's comparison and its insert
    lose_answers: list = field(default_factory=list)  # "METHOD /path" prefixes; each takes effect, unanswered, once
    late_cancel: bool = False  # a cancelled task runs to its end
    pause_at: str | None = None  # a task goes no further while its last step contains this
    dead_workers: bool = False  # a paused task has no heartbeat either


@dataclass
class Director:
    deployments: dict = field(default_factory=dict)
    releases: dict = field(default_factory=dict)  # name to versions
    stemcells: list = field(default_factory=list)  # (name, os, version)
    downloads: dict = field(default_factory=dict)  # URL to (sha1, the arguments of add_release or add_stemcell)
    compiled: dict = field(default_factory=dict)  # (name, version) of a release with no source, to its stemcells
    fingerprints: dict = field(default_factory=dict)  # (name, version) to its package's
    links: dict = field(default_factory=dict)  # a job's name to the `consumes` and `provides` of its spec
    blobs: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)  # the config server's
    configs: list = field(default_factory=list)
    tasks: dict = field(default_factory=dict)
    locks: dict = field(default_factory=dict)  # deployment to (task ID, expiry)
    faults: Faults = field(default_factory=Faults)
    jobs_without_processes: set = field(default_factory=set)
    config_server: bool = False
    isolated_actions: bool = True  # False: older than 270.4
    resurrection: bool = True
    workers: int = 3
    lock_patience: float = 0.5  # ten seconds on a real director
    longest_silence: float = 180.0

    def add_release(self, name, *versions):
        merged = {*self.releases.get(name, ()), *map(str, versions)}
        self.releases[name] = sorted(merged, key=version_order)

    def add_compiled_release(self, name, version, stemcell):
        self.add_release(name, version)
        self.compiled.setdefault((name, version), set()).add(stemcell)

    def process(self, manifest, fill=True):
        """A manifest as the director plans with it. For a diff it fills no variable."""
        manifest = self._filled(manifest) if fill else copy.deepcopy(manifest)
        for entry in manifest.get("releases") or []:
            latest = entry["version"] == "latest" and self.releases.get(entry["name"])
            entry["version"] = latest[-1] if latest else str(entry["version"])
        for entry in manifest.get("stemcells") or []:
            called, version = entry.get("name") or entry["os"], str(entry["version"])
            if found := [s for s in self.stemcells if called in s[:2] and version in (s[2], "latest")]:
                _, entry["os"], entry["version"] = max(found, key=lambda stemcell: version_order(stemcell[2]))
        return manifest

    def _filled(self, node):
        if isinstance(node, dict):
            return {key: item if key in ("properties", "env") else self._filled(item) for key, item in node.items()}
        if isinstance(node, list):
            return [self._filled(item) for item in node]
        return self.variables.get(node[2:-2], node) if str(node).startswith("((") else node

    def add_stemcell(self, os, version):
        if (stemcell := (f"bosh-warden-{os}", os, version)) not in self.stemcells:
            self.stemcells.append(stemcell)

    def deployment(self, name):
        if name not in self.deployments:
            raise DirectorError(70000, f"Deployment '{name}' doesn't exist", 404)
        return self.deployments[name]

    def add_config(self, kind, name, content):
        row = {"id": str(len(self.configs) + 1), "type": kind, "name": name, "content": content, "deleted": False}
        self.configs.append(row)
        return row

    def find_configs(self, kind=None, name=None, latest=True):
        """Newest first."""
        rows = [c for c in self.configs if not c["deleted"] and kind in (None, c["type"]) and name in (None, c["name"])]
        return (list({(c["type"], c["name"]): c for c in rows}.values()) if latest else rows)[::-1]

    def config_ids(self):
        return {f"{kind}_config_ids": [int(c["id"]) for c in self.find_configs(kind)] for kind in ("cloud", "runtime")}

    def users(self, kind, key):
        return [d.name for d in self.deployments.values() if key in getattr(d, f"{kind}s")]

    def enqueue(self, description, job, deployment=None, context_id="", hidden=False):
        task = Task(len(self.tasks) + 1, description, deployment, context_id, hidden)
        task.work = job(task)
        self.tasks[task.id] = task
        return task

    @property
    def busy(self):
        return [task for task in self.tasks.values() if task.work]

    def tick(self):
        """Each task that has a worker takes one step."""
        for task in self.busy[: self.workers]:
            paused = self.faults.pause_at and self.faults.pause_at in task.last_step
            if not (paused and self.faults.dead_workers):
                task.heartbeat = time.time()
            if not paused or (task.state == "cancelling" and not self.faults.late_cancel):
                self._advance(task)

    def _advance(self, task):
        if task.state == "queued":
            task.state, task.started_at = "processing", int(time.time())
            return
        try:
            if task.state in ("cancelling", "timeout") and not self.faults.late_cancel:
                task.work.throw(DirectorError(10001, f"Task {task.id} cancelled"))
            next(task.work)
            return
        except StopIteration as end:
            task.state, task.result = "done", end.value or ""
        except DirectorError as error:
            task.event(error={"code": error.code, "message": str(error)})
            task.state, task.result = "cancelled" if error.code == 10001 else "error", str(error)
        task.work, task.timestamp = None, int(time.time())


def version_order(version):
    return [int(part) for part in version.replace("+dev", "").split(".")]
