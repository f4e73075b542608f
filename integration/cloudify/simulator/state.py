"""What a manager stores, and the real resources that it only believes in."""

import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

ENDED = ("terminated", "failed", "cancelled")
NOT_LIVE = ("uninitialized", "deleted")


class ApiError(Exception):
    def __init__(self, status, code, message):
        super().__init__(message)
        self.status, self.code = status, code


class WorkflowError(Exception):
    pass


def now():
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def fetch(table, kind, key):
    if key not in table:
        raise ApiError(404, "not_found_error", f"Requested `{kind}` with ID `{key}` was not found")
    return table[key]


def public(row):
    """Keys that start with an underscore are the simulator's own."""
    return {key: value for key, value in row.items() if not key.startswith("_")}


@dataclass
class Tenant:
    name: str
    blueprints: dict = field(default_factory=dict)
    deployments: dict = field(default_factory=dict)
    instances: dict = field(default_factory=dict)
    executions: dict = field(default_factory=dict)
    updates: dict = field(default_factory=dict)
    secrets: dict = field(default_factory=dict)
    events: list = field(default_factory=list)

    def instances_of(self, deployment):
        return [i for i in self.instances.values() if i["deployment_id"] == deployment]

    def executions_of(self, deployment):
        return [e for e in self.executions.values() if e["deployment_id"] == deployment]

    def running(self, deployment):
        return [e for e in self.executions_of(deployment) if e["status"] not in ENDED]

    def add_execution(self, deployment, workflow, parameters=None, status="pending"):
        execution = {
            "id": str(uuid.uuid4()),
            "status": status,
            "error": "",
            "workflow_id": workflow,
            "deployment_id": deployment["id"],
            "blueprint_id": deployment["blueprint_id"],
            "parameters": parameters or {},
            "created_at": now(),
            "started_at": None,
            "ended_at": None,
            "is_system_workflow": workflow.endswith("_deployment_environment"),
        }
        self.executions[execution["id"]] = execution
        return execution

    def forget(self, deployment):
        self.deployments.pop(deployment, None)
        for table in (self.instances, self.executions, self.updates):
            for key in [key for key, row in table.items() if row["deployment_id"] == deployment]:
                del table[key]


@dataclass
class Resource:
    """Something real, such as a VM. It outlives the manager's record of it."""

    id: str
    instance: str
    node: str
    properties: dict
    running: bool = False
    drifted: bool = False  # as its `check_drift` operation would say
    history: list = field(default_factory=list)  # the properties that each `update` operation applied


@dataclass
class Fault:
    """An operation that fails or hangs. `times` counts down; None means always, and 0 lifts it."""

    operation: str
    node: str | None = None
    instance: str | None = None
    when: dict = field(default_factory=dict)  # only for a node with these properties
    times: int | None = None
    hangs: bool = False

    def applies(self, operation, instance, properties):
        return (
            self.operation == operation
            and self.times != 0
            and self.node in (None, instance.get("node_id"))
            and self.instance in (None, instance.get("id"))
            and self.when.items() <= properties.items()
        )


def set_state(instance, state):
    instance["state"] = state
    instance["version"] += 1
