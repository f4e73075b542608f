"""The calls to the director that concern one deployment."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

from deployer.contracts.context import Context
from deployer.errors import Refused
from deployer.targets.bosh import artifacts, cli_yaml
from deployer.targets.bosh.artifacts import Artifact, Requirement
from deployer.targets.bosh.credentials import to_mask
from deployer.targets.bosh.director import JSON, TARBALL, YAML, Director, Rejected, decoded, route
from deployer.targets.bosh.director_lock import DirectorLock
from deployer.targets.bosh.health import InstanceRow
from deployer.targets.bosh.history import History
from deployer.targets.bosh.manifest import Manifest
from deployer.targets.bosh.task import Task
from deployer.targets.bosh.task_runner import TaskRunner, require_done
from deployer.targets.bosh.tasks import OURS, Tasks

_NO_SUCH_DEPLOYMENT = 70000
_LOGS_PATIENCE = 45.0  # a rollback may be waiting
_CHUNK = 1 << 16


def new_label(prefix: str = OURS) -> str:
    return prefix + secrets.token_hex(8)


class Deployment:
    def __init__(self, director: Director, context: Context, name: str) -> None:
        self.name = name
        self.tasks = Tasks(director, context)
        self.lock = DirectorLock(director, self.tasks, context, name)
        self.runner = TaskRunner(director, self.tasks, self.lock, context)
        self._director = director
        self._context = context
        self._path = route("deployments", name)
        self._parsed: dict[str, Manifest] = {}
        self._releases: dict[tuple[str, str], dict[str, Any]] = {}

    def exists(self) -> bool:
        return self._own("") is not None

    def manifest(self) -> Manifest | None:
        """That of the last deploy which updated every instance."""
        text = (self._own("") or {}).get("manifest")
        if not text:
            return None
        if text not in self._parsed:
            self._parsed[text] = Manifest(cli_yaml.read_stored(text), rewritten=text.startswith("---\n"))
            for secret in to_mask(self._parsed[text].content):
                self._context.hide(secret)
        stored = self._parsed[text]
        is_latest = any(requirement.is_latest for requirement in artifacts.requirements(stored))
        return artifacts.pinned(stored, self.uploaded() if is_latest else (), deployed=True)

    def rows(self) -> list[InstanceRow]:
        short = self._own("/instances")
        if not short:
            return []
        expects_vm = {row["id"]: row.get("expects_vm", True) for row in short}
        full = self.tasks.results(self.tasks.query("list the instances", f"{self._path}/instances", format="full"))
        rows = [InstanceRow.of(row, expects_vm.get(row["id"], True)) for row in full]
        return sorted(rows, key=lambda row: (row.group, row.index or 0))

    def history(self) -> History:
        return History(self.tasks.find(deployment=self.name), self.tasks.read)

    def uploaded(self) -> list[Artifact]:
        return artifacts.list_uploaded(self._get("/releases"), self._get("/stemcells"), self._get("/deployments"))

    def release(self, name: str, version: str) -> dict[str, Any]:
        """The jobs and packages of an uploaded release."""
        if (name, version) not in self._releases:
            self._releases[name, version] = self._get(route("releases", name), version=version)
        return self._releases[name, version]

    def download_logs(self, instance: str, into: IO[bytes], most_bytes: int) -> None:
        """The start of a tarball of the job logs of one `group/id`."""
        path = self._path + route("jobs", *instance.split("/", 1), "logs")
        task = self.tasks.query("fetch the logs", path, _LOGS_PATIENCE, type="job", filters="**/*.log")
        with self._director.call("GET", route("resources", task.result), stream=True) as response:
            into.writelines(islice(response.iter_content(_CHUNK), most_bytes // _CHUNK))

    def runtime_releases(self) -> list[dict[str, Any]]:
        configs = self._get("/configs", type="runtime", latest="true")
        return [entry for c in configs for entry in Manifest(cli_yaml.read_stored(c["content"])).entries("releases")]

    def diff(self, manifest: Manifest) -> dict[str, Any]:
        request: dict[str, Any] = {"params": {"redact": "true"}, "data": manifest.text.encode()}
        read = self._context.retry.read
        return dict(read(lambda: decoded(self._director.call("POST", f"{self._path}/diff", YAML, **request))))

    def upload(self, requirement: Requirement, file: Path | None) -> None:
        """Send the file, or with none have the director fetch the entry's URL."""
        self._context.say(f"uploading the {requirement.label}")
        sha1 = requirement.entry.get("sha1")
        body = {"location": requirement.url} | ({"sha1": str(sha1)} if sha1 else {})
        request: dict[str, Any] = {"headers": TARBALL, "file": file} if file else {"json": body}
        task = self.runner.change_artifact(("create", requirement.kind), "POST", f"/{requirement.kind}s", **request)
        self._releases.clear()
        if task.state != "done":
            raise Refused("upload-failed", f"could not upload the {requirement.label}: {task.ending}")

    def delete_artifact(self, key: str) -> None:
        kind, _, named = key.partition(" ")
        name, _, version = named.rpartition("/")
        if not name or not version:  # without a version the director deletes them all
            raise Refused("damaged-record", f"`{key}` does not name one version")
        path = route("releases", name) if kind == "release" else route("stemcells", name, version)
        params = {"version": version} if kind == "release" else {}
        task = self.runner.change_artifact(("delete", kind), "DELETE", path, params=params)
        if any(item.id == key for item in self.uploaded()):
            raise Refused("not-deleted", f"the director still has the {key}: {task.ending}")

    def deploy(self, manifest: Manifest, label: str, params: Mapping[str, str], first: Callable[[], None]) -> Task:
        return self.runner.change(
            label, "POST", "/deployments", YAML, first, params=params, data=manifest.text.encode()
        )

    def act_on_instance(self, instance: str, action: str, label: str, **params: str) -> Task:
        """On one `group/id`, from its own spec, as `--no-converge` does."""
        path = self._path + route("instance_groups", *instance.split("/", 1), "actions", action)
        return self.runner.change(label, "POST", path, JSON, params=params)

    def converge(self, instance: str, state: str, label: str, **params: str) -> Task:
        """A whole deploy of the stored manifest, which also sets the state of `group/id` or `*`."""
        path = self._path + route("jobs", *instance.split("/", 1))
        return self.runner.change(label, "PUT", path, YAML, params={"state": state, **params})

    def stop_all(self, manifest: Manifest, label: str) -> Task:
        """A deploy of this manifest with every instance stopped. It needs no earlier one to have succeeded."""
        request: dict[str, Any] = {"params": {"state": "stopped"}, "data": manifest.text.encode()}
        return self.runner.change(label, "PUT", self._path + route("jobs", "*"), YAML, **request)

    def set_ignored(self, instance: str, ignored: bool) -> None:
        path = self._path + route("instance_groups", *instance.split("/", 1), "ignore")
        try:
            self._context.retry.write(lambda: self._director.call("PUT", path, json={"ignore": ignored}))
        except Rejected as error:
            if error.status != 404 or error.code is None:  # a coded 404: the instance has gone
                raise

    def run_errand(self, name: str, keep_alive: bool, instances: Sequence[str]) -> list[dict[str, Any]]:
        chosen = [dict(zip(("group", "id"), instance.split("/", 1), strict=False)) for instance in instances]
        body = {"keep-alive": keep_alive, "when-changed": False, "instances": chosen}
        task = self.runner.change(new_label(), "POST", self._path + route("errands", name, "runs"), JSON, json=body)
        return self.tasks.results(require_done(task, "errand-failed"))

    def delete(self, force: bool) -> Task:
        return self.runner.change(new_label(), "DELETE", self._path, {}, params={"force": "true"} if force else {})

    def _get(self, path: str, **params: Any) -> Any:
        return self._context.retry.read(lambda: self._director.get(path, **params))

    def _own(self, path: str) -> Any:
        """None only when the director itself says that there is no such deployment."""
        try:
            return self._get(self._path + path)
        except Rejected as error:
            if error.code == _NO_SUCH_DEPLOYMENT:
                return None
            raise
