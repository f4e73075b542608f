"""One deployment on one manager: reads that are retried, and writes that take effect once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from deployer.caching import cached_property
from deployer.contracts.context import Context
from deployer.errors import Transient
from deployer.targets.cloudify.client import SLOW, ApiError, Client, Json, path
from deployer.targets.cloudify.model import CREATE, DELETE, UPDATES, Deployment, Execution, NodeInstance, release_of
from deployer.targets.cloudify.sensitive import secrets_in

_CONSISTENT_READ_ATTEMPTS = 3
_FIRST_WITH_ORDERED_EVENTS = (5, 0, 5)
# From 6.4 an update otherwise checks every instance, and reinstalls those that have drifted or fail a check.
_ONLY_WHAT_CHANGED = {"skip_drift_check": True, "skip_heal": True}
_REFUSED_AT_START = ("existing installations depend on it", "Workflow not available")


class Manager:
    def __init__(self, client: Client, deployment: str, context: Context) -> None:
        self.client = client
        self.name = deployment
        self._context = context
        self._route = path("deployments", deployment)
        self._update_ids: dict[str, str] = {}

    @cached_property
    def release(self) -> tuple[int, ...]:
        return release_of(str(self._context.retry.read(lambda: self.client.call("GET", "version")).get("version")))

    def find(self, route: str) -> Json | None:
        return self._context.retry.read(lambda: self.client.find(route))

    def items(self, route: str, params: Json) -> list[Json]:
        found: list[Json] = []
        # A retry goes on from the page that failed.
        self._context.retry.read(lambda: found.extend(self.client.pages(route, params, len(found))))
        return found

    def events(self, execution_id: str, offset: int) -> Iterator[Json]:
        """One attempt, oldest first."""
        order = {} if self.release >= _FIRST_WITH_ORDERED_EVENTS else {"_sort": "timestamp"}
        return self.client.pages("events", {"execution_id": execution_id, **order}, offset)

    def look(self) -> Deployment | None:
        """The instances are read between two reads of the executions, so that a verdict never mixes two moments."""
        executions = self.executions()
        for _ in range(_CONSISTENT_READ_ATTEMPTS):
            if not (stored := self.find(self._route) or {}):
                return None
            instances = self._instances(with_types=any(e.parameters.get("type_names") for e in executions))
            if any(execution.active for execution in executions):
                break
            before, executions = executions, self.executions()
            if before == executions:
                break
        inputs = stored.get("inputs") or {}
        for values in (inputs, *(instance.properties for instance in instances)):
            for secret in secrets_in(values):
                self._context.hide(secret)
        workflows = workflows_in(stored.get("workflows"))
        return Deployment(self.name, stored["blueprint_id"], inputs, workflows, instances, executions)

    def executions(self) -> list[Execution]:
        query = {"deployment_id": self.name, "_include_system_workflows": "true", "_sort": "created_at"}
        found = map(_execution, (item for item in self._of_deployment("executions", query) if _is_real(item)))
        return list({execution.id: execution for execution in found}.values())

    def update_state(self, execution: Execution) -> str | None:
        """The manager's own verdict on the update that an execution carried out."""
        update = self._update_ids.get(execution.id) or execution.parameters.get("update_id")
        found = self.find(path("deployment-updates", str(update))) if update else None
        return found.get("state") if found else None

    def users_of(self, blueprint: str) -> list[str]:
        return [item["id"] for item in self.items("deployments", {"blueprint_id": blueprint, "_sort": "id"})]

    def upload(self, blueprint: str, main_file: str, archive: bytes) -> None:
        route = path("blueprints", blueprint)
        params = {"application_file_name": main_file, "visibility": "tenant", "async_upload": "true"}

        def landed() -> Json | None:
            found = self.client.find(route)
            return found if found and not upload_failed(found) else None

        self._context.retry.write(lambda: self.client.call("PUT", route, params, data=archive, timeout=SLOW), landed)

    def download(self, blueprint: str) -> bytes:
        return self._context.retry.read(lambda: self.client.download(path("blueprints", blueprint, "archive")))

    def create(self, blueprint: str, inputs: Mapping[str, Any]) -> str:
        body = {"blueprint_id": blueprint, "inputs": inputs}

        def send() -> None:
            self.client.call("PUT", self._route, {"async_create": "true"}, json=body, timeout=SLOW)

        return self._begin([CREATE], send)

    def execute(self, workflow: str, parameters: Json, *, force: bool = False) -> str:
        body = {"deployment_id": self.name, "workflow_id": workflow, "parameters": parameters, "force": force}
        return self._begin([workflow], lambda: str(self.client.call("POST", "executions", json=body)["id"]))

    def update(self, blueprint: str, inputs: Mapping[str, Any], *, records_only: bool) -> str:
        """`records_only` changes what the manager stores of the nodes, and runs no operation on those that stay."""
        verbs = ("POST", "PUT") if self.release >= (7, 0) else ("PUT", "POST")
        route = path("deployment-updates", self.name, "update", "initiate")
        body = {"blueprint_id": blueprint, "inputs": inputs, **_ONLY_WHAT_CHANGED}
        # From 6.4 `update` operations run despite `skip_reinstall`, unless a reinstall is forced in their place.
        body |= {"skip_reinstall": records_only, "force_reinstall": records_only}
        # A failed update can stay on the books as active. Neither of these passes one that really runs.
        past_stale = {"force" if self.release < (5, 1) else "reevaluate_active_statuses": True}

        def initiate(json: Json) -> Json:
            try:
                return self.client.call(verbs[0], route, json=json, timeout=SLOW)
            except ApiError as error:
                if error.status != 405:  # a community build's number only hints at its release
                    raise
                return self.client.call(verbs[1], route, json=json, timeout=SLOW)

        def send() -> str | None:
            try:
                update = initiate(body)
            except ApiError as error:
                if "updates still active" not in error.cause:
                    raise
                update = initiate({**body, **past_stale})
            if execution := update.get("execution_id"):
                self._update_ids[execution] = update["id"]
            return execution

        return self._begin(UPDATES, send)

    def cancel(self, execution: Execution, action: str) -> None:
        route = path("executions", execution.id)

        def landed() -> Json | None:
            found = self.client.find(route) or {}
            return found if found.get("status") != execution.status else None

        self._context.retry.write(lambda: self.client.call("POST", route, json={"action": action}), landed)

    def mark_deleted(self, instance: NodeInstance) -> None:
        """Raises a conflict if the instance has changed since it was read."""
        route, body = path("node-instances", instance.id), {"version": instance.version, "state": "deleted"}

        def landed() -> Json | None:
            found = self.client.find(route)
            return found if found and found["state"] == "deleted" else None

        self._context.retry.write(lambda: self.client.call("PATCH", route, json=body), landed)

    def delete_deployment(self, *, override: bool) -> None:
        # Each era of managers knows one of these, and ignores the other.
        params = {"force": "true", "ignore_live_nodes": "true"} if override else None
        known = {execution.id for execution in self.executions()}

        def landed() -> Json | None:
            return {} if self._new([DELETE], known) or self.client.find(self._route) is None else None

        self._context.retry.write(lambda: self.client.call("DELETE", self._route, params), landed)

    def delete(self, route: str) -> None:
        """For a blueprint or a secret, which go at once."""
        try:
            self._context.retry.write(
                lambda: self.client.call("DELETE", route), lambda: None if self.client.find(route) else {}
            )
        except ApiError as error:
            if error.code != "not_found_error":
                raise

    def put_secret(self, route: str, value: str) -> None:
        def send() -> Json:
            found = self.client.find(route)
            if found and found.get("value") == value:
                return found
            return self.client.call("PATCH" if found else "PUT", route, json={"value": value})

        self._context.retry.write(send)

    def _begin(self, workflows: Sequence[str], send: Callable[[], str | None]) -> str:
        """Make a call that starts an execution. None has an idempotency key, so a lost answer is looked up."""
        known = {execution.id for execution in self.executions()}

        def appeared() -> str:
            if found := self._new(workflows, known):
                return found
            raise Transient(f"the manager shows no {workflows[0]} execution for {self.name}")

        started = self._context.retry.write(send, lambda: self._new(workflows, known))
        self.client.watching = True
        return started or self._context.retry.read(appeared)

    def _new(self, workflows: Sequence[str], known: set[str]) -> str | None:
        return next((e.id for e in self.executions() if e.workflow in workflows and e.id not in known), None)

    def _instances(self, with_types: bool) -> list[NodeInstance]:
        query = {"deployment_id": self.name, "_sort": "id", "_include": "id,type_hierarchy"}
        types = {n["id"]: n["type_hierarchy"] for n in self._of_deployment("nodes", query)} if with_types else {}
        items = self._of_deployment("node-instances", {"deployment_id": self.name, "_sort": "id"})
        return list({item["id"]: _instance(item, types.get(item["node_id"], ())) for item in items}.values())

    def _of_deployment(self, route: str, query: Json) -> list[Json]:
        try:
            return self.items(route, query)
        except ApiError as error:
            if error.code != "not_found_error":  # some lists look the deployment up first
                raise
            return []


def upload_failed(blueprint: Json) -> bool:
    return str(blueprint.get("state")).startswith(("failed", "invalid"))


def _is_real(item: Json) -> bool:
    """Dry runs, previews and the records of refused requests have changed nothing."""
    refused = item["status"] == "failed" and any(text in str(item.get("error")) for text in _REFUSED_AT_START)
    dry_run = item.get("is_dry_run") or (item.get("parameters") or {}).get("preview")
    return _execution(item).active or not (refused or dry_run)


def workflows_in(listed: Any) -> dict[str, list[str]]:
    """Each workflow's parameters, from a list of workflows or of their names, or from a mapping."""
    if not isinstance(listed, dict):
        listed = {w["name"] if isinstance(w, dict) else w: w for w in listed or ()}
    return {name: list(w.get("parameters") or ()) if isinstance(w, dict) else [] for name, w in listed.items()}


def _instance(item: Json, types: Sequence[str]) -> NodeInstance:
    within = (r.get("target_id") for r in item.get("relationships") or () if "contained_in" in str(r.get("type")))
    place = item.get("host_id"), next(within, None)
    return NodeInstance(
        item["id"], item["node_id"], item["state"], item["version"], *place, item.get("runtime_properties") or {}, types
    )


def _execution(item: Json) -> Execution:
    parameters = item.get("parameters") or {}
    return Execution(item["id"], item["workflow_id"], item["status"], item.get("error") or "", parameters)
