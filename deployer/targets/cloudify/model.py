"""A deployment with its node instances and executions, as read at one moment."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from deployer.caching import cached_property
from deployer.contracts.values import digest

CREATE = "create_deployment_environment"
DELETE = "delete_deployment_environment"
UPDATES = ("update", "csys_update_deployment")
BUILDING = ("install", "heal", "scale", "reinstall", *UPDATES)
LIFECYCLE = (CREATE, DELETE, *BUILDING, "uninstall", "start", "stop", "restart")
NOT_LIVE = ("uninitialized", "deleted")
_OPERATIONS = {
    f"{prefix}{name}": name for prefix in ("", "cloudify.interfaces.lifecycle.") for name in ("start", "stop")
}
_ENDED = ("terminated", "failed", "cancelled")
_LONGEST_ID = 200  # the manager allows 256, and makes longer IDs from ours
# Community builds are numbered by year and month. Each is paired with the oldest release that it may be.
_COMMUNITY = (((20, 1), (5, 0, 5)), ((19, 1), (4, 5, 5)), ((18, 7), (4, 4)), ((17, 0), (4, 1)))


def fit_id(name: str) -> str:
    return name if len(name) <= _LONGEST_ID else f"{name[: _LONGEST_ID - 13]}-{digest(name)[:12]}"


def release_of(version: str) -> tuple[int, ...]:
    """The release whose behaviour a manager of this version has."""
    found = re.search(r"\d+(\.\d+)+", version)
    numbers = tuple(map(int, found[0].split("."))) if found else (7, 0)
    return next((release for since, release in _COMMUNITY if numbers >= since), numbers)


@dataclass(frozen=True)
class Execution:
    id: str
    workflow: str
    status: str
    error: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def active(self) -> bool:
        """Running or queued. One that is scheduled may be days away."""
        return self.status not in (*_ENDED, "scheduled")

    @property
    def ended(self) -> bool:
        return self.status in _ENDED

    @property
    def succeeded(self) -> bool:
        return self.status == "terminated"

    def describe(self) -> str:
        return f"the {self.workflow} execution {self.id} is {self.status}"

    def failure(self) -> str:
        """The error without the traceback that the manager often puts in it."""
        lines = [line for line in self.error.splitlines() if line.strip() and not line.startswith((" ", "Traceback"))]
        ending = "was cancelled" if self.status == "cancelled" else "failed"
        detail = f": {' '.join(lines)[:1500]}" if lines else ""
        return f"the {self.workflow} execution {self.id} {ending}{detail}"


@dataclass(frozen=True)
class NodeInstance:
    id: str
    node: str
    state: str
    version: int = 1
    host: str | None = None
    container: str | None = None
    properties: Mapping[str, Any] = field(default_factory=dict, repr=False)
    types: Sequence[str] = ()  # of its node; read only if an execution chose its instances by type

    @property
    def live(self) -> bool:
        return self.state not in NOT_LIVE

    @property
    def halfway(self) -> bool:
        """In the middle of its lifecycle. With no execution active, it stays there."""
        return self.live and self.state not in ("started", "stopped")

    def describe(self) -> str:
        return f"{self.id} ({self.state})"


@dataclass(frozen=True)
class Deployment:
    id: str
    blueprint: str
    inputs: Mapping[str, Any] = field(default_factory=dict, repr=False)
    workflows: Mapping[str, Sequence[str]] = field(default_factory=dict)  # each with its parameters
    instances: Sequence[NodeInstance] = ()
    executions: Sequence[Execution] = ()  # oldest first

    @property
    def active(self) -> list[Execution]:
        return [execution for execution in self.executions if execution.active]

    @property
    def live_instances(self) -> list[NodeInstance]:
        return [instance for instance in self.instances if instance.live]

    @property
    def stopped_ids(self) -> list[str]:
        return [i.id for i in self.instances if i.state == "stopped" or i.id in self.halted]

    @property
    def broken_creation(self) -> Execution | None:
        creation = self.last(CREATE)
        return creation if creation and not creation.succeeded else None

    def last(self, *workflows: str) -> Execution | None:
        """The newest of these that has ended."""
        return next((e for e in reversed(self.executions) if e.workflow in workflows and e.ended), None)

    def takes(self, workflow: str, parameter: str) -> bool:
        return parameter in self.workflows.get(workflow, ())

    def healed_with(self, instance_id: str) -> list[NodeInstance]:
        """What `heal` reinstalls: the instance, or its host if it has one, and everything within that."""
        taken = {instance_id, *(i.host for i in self.instances if i.id == instance_id and i.host)}
        while within := {i.id for i in self.instances if taken & {i.host, i.container}} - taken:
            taken |= within
        return [i for i in self.instances if i.id in taken]

    @cached_property
    def halted(self) -> frozenset[str]:
        """Instances that `stop`, or half a `restart`, may have stopped. Both leave their state at `started`."""
        halted: set[str] = set()
        for execution in self.executions:
            workflow, parameters = execution.workflow, execution.parameters
            if workflow == "execute_operation":
                workflow = _OPERATIONS.get(str(parameters.get("operation")), "")
            stops = workflow == "stop" or (workflow == "restart" and not execution.succeeded)
            if stops and execution.ended:
                halted |= self._scope(parameters)
            elif not execution.succeeded:
                continue
            elif halted and workflow in ("start", "restart", "uninstall", "reinstall"):
                halted -= self._scope(parameters)
            elif halted and workflow == "heal":
                halted -= {i.id for i in self.healed_with(str(parameters.get("node_instance_id")))}
        return frozenset(i.id for i in self.instances if i.id in halted and i.state == "started")

    def _scope(self, parameters: Mapping[str, Any]) -> set[str]:
        ids, nodes = set(parameters.get("node_instance_ids") or ()), parameters.get("node_ids")
        types = set(parameters.get("type_names") or ())
        return {
            i.id
            for i in self.instances
            if (not ids or i.id in ids)
            and (not nodes or i.node in nodes)
            and (not types or types.intersection(i.types))
        }
