"""The calls to the director that concern one deployment."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from deployer.contracts.context import Context
from deployer.errors import Refused
from deployer.targets.bosh import artifacts, cli_yaml
from deployer.targets.bosh.artifacts import Artifact, Requirement
from deployer.targets.bosh.credentials import to_mask
from deployer.targets.bosh.director import JSON, YAML, Director, Rejected, decoded, route
from deployer.targets.bosh.events import Task
from deployer.targets.bosh.health import InstanceRow
from deployer.targets.bosh.history import History
from deployer.targets.bosh.manifest import Manifest
from deployer.targets.bosh.tasks import OURS, Tasks, require_done

_NO_SUCH_DEPLOYMENT = 70000


def new_label(prefix: str = OURS) -> str:
    return prefix + secrets.token_hex(8)


class Deployment:
    def __init__(self, director: Director, context: Context, name: str) -> None:
        self.name = name
        self.tasks = Tasks(director, context, name)
        self._director = director
        self._context = context
        self._path = route("deployments", name)
        self._parsed: dict[str, Manifest] = {}
        self._texts: dict[str, str] = {}

    def exists(self) -> bool:
        return self._own("") is not None

    def manifest(self) -> Manifest | None:
        """That of the last deploy which updated every instance."""
        text = (self._own("") or {}).get("manifest")
        if not text:
            return None
        if text not in self._parsed:
            self._parsed[text] = Manifest(cli_yaml.read_stored(text))
            for secret in to_mask(self._parsed[text].content):
                self._context.hide(secret)
        stored = self._parsed[text]
        is_latest = any(requirement.is_latest for requirement in artifacts.requirements(stored))
        exact = artifacts.pinned(stored, self.uploaded() if is_latest else (), deployed=True)
        self._texts = {exact.id: text}
        return exact

    def rows(self) -> list[InstanceRow]:
        short = self._own("/instances")
        if not short:
            return []
        expects_vm = {row["id"]: row.get("expects_vm", True) for row in short}
        full = self.tasks.listing(f"{self._path}/instances")
        rows = [InstanceRow.of(row, expects_vm.get(row["id"], True)) for row in full]
        return sorted(rows, key=lambda row: (row.group, row.index or 0))

    def history(self) -> History:
        return History(self.tasks.find(deployment=self.name), self.tasks.read)

    def uploaded(self) -> list[Artifact]:
        return artifacts.list_uploaded(self._get("/releases"), self._get("/stemcells"), self._get("/deployments"))

    def runtime_releases(self) -> list[dict[str, Any]]:
        configs = self._get("/configs", type="runtime", latest="true")
        return [entry for c in configs for entry in Manifest(cli_yaml.read_stored(c["content"])).entries("releases")]

    def diff(self, manifest: Manifest) -> dict[str, Any]:
        # The stored text may spell the same versions otherwise, as `latest` or as numbers.
        text = self._texts.get(manifest.id) or manifest.text
        request: dict[str, Any] = {"params": {"redact": "true"}, "data": text.encode()}
        read = self._context.retry.read
        return dict(read(lambda: decoded(self._director.call("POST", f"{self._path}/diff", YAML, **request))))

    def upload(self, requirement: Requirement) -> None:
        self._context.say(f"uploading the {requirement.label}")
        body = {"location": requirement.url} | (
            {"sha1": str(requirement.entry["sha1"])} if requirement.entry.get("sha1") else {}
        )
        task = self.tasks.change_artifact((requirement.kind,), "POST", f"/{requirement.kind}s", json=body)
        if task.state != "done":
            raise Refused("upload-failed", f"could not upload the {requirement.label}: {task.ending}")

    def delete_artifact(self, key: str) -> None:
        kind, _, named = key.partition(" ")
        name, _, version = named.rpartition("/")
        if not name or not version:  # without a version the director deletes them all
            raise Refused("damaged-record", f"`{key}` does not name one version")
        path = route("releases", name) if kind == "release" else route("stemcells", name, version)
        params = {"version": version} if kind == "release" else {}
        task = self.tasks.change_artifact(("delete", kind), "DELETE", path, params=params)
        if any(item.id == key for item in self.uploaded()):
            raise Refused("not-deleted", f"the director still has the {key}: {task.ending}")

    def deploy(self, manifest: Manifest, label: str, params: Mapping[str, str], first: Callable[[], None]) -> Task:
        return self.tasks.change(label, "POST", "/deployments", YAML, first, params=params, data=manifest.text.encode())

    def act_on_instance(self, instance: str, action: str, label: str, **params: str) -> Task:
        """On one `group/id`, from its own spec, as `--no-converge` does."""
        path = self._path + route("instance_groups", *instance.split("/", 1), "actions", action)
        return self.tasks.change(label, "POST", path, JSON, params=params)

    def converge(self, instance: str, state: str, label: str, **params: str) -> Task:
        """A whole deploy of the stored manifest, which also sets the state of `group/id` or `*`."""
        path = self._path + route("jobs", *instance.split("/", 1))
        return self.tasks.change(label, "PUT", path, YAML, params={"state": state, **params})

    def stop_all(self, manifest: Manifest, label: str) -> Task:
        """A deploy of this manifest with every instance stopped. It needs no earlier one to have succeeded."""
        request: dict[str, Any] = {"params": {"state": "stopped"}, "data": manifest.text.encode()}
        return self.tasks.change(label, "PUT", self._path + route("jobs", "*"), YAML, **request)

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
        task = self.tasks.change(new_label(), "POST", self._path + route("errands", name, "runs"), JSON, json=body)
        return self.tasks.results(require_done(task, "errand-failed"))

    def delete(self, force: bool) -> Task:
        return self.tasks.change(new_label(), "DELETE", self._path, {}, params={"force": "true"} if force else {})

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
