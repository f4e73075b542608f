"""The workflows, as generators that the simulator's clock advances one step at a time."""

import secrets

from integration.cloudify.simulator import dsl
from integration.cloudify.simulator.state import ENDED, NOT_LIVE, Resource, WorkflowError, now, set_state

_UP = (("create", "creating", "created"), ("configure", "configuring", "configured"), ("start", "starting", "started"))
_DONE_UP = {"created": 1, "configuring": 1, "configured": 2, "starting": 2, "started": 3}


class Run:
    """One execution."""

    def __init__(self, manager, tenant, execution):
        self.manager, self.tenant, self.execution = manager, tenant, execution
        self.deployment = tenant.deployments[execution["deployment_id"]]
        self.parameters = execution["parameters"]
        self.skips_by_state = manager.release >= (4, 5, 5)
        self.in_operation = False

    def steps(self):
        execution = self.execution
        while execution["status"] == "queued":
            if self.tenant.running(self.deployment["id"])[0] is execution:
                execution["status"] = "pending"
            yield
        if execution["status"] == "pending":
            execution.update(status="started", started_at=now())
        self.event("workflow_started", f"Starting '{execution['workflow_id']}' workflow execution")
        work = getattr(self, execution["workflow_id"])()
        try:
            while not self._cancelled():
                next(work)
                yield
            outlives = self.in_operation and execution["status"] == "force_cancelling"
            self._end("cancelled", "workflow_cancelled")
            while outlives and self.in_operation and execution["status"] != "kill_cancelling":
                next(work)
                yield
            execution["status"] = "cancelled"
        except StopIteration:
            while execution["status"] in self.manager.deaf_to:
                yield
            if execution["status"] not in ENDED:
                finished = execution["status"] == "started"
                self._end(*(("terminated", "workflow_succeeded") if finished else ("cancelled", "workflow_cancelled")))
        except WorkflowError as error:
            if execution["status"] not in ENDED:
                execution["error"] = (
                    f'Traceback (most recent call last):\n  File "dispatch.py"\nWorkflowFailed: {error}'
                )
                self._end("failed", "workflow_failed")

    def _cancelled(self):
        status = self.execution["status"]
        if status in self.manager.deaf_to:
            return False
        return status in ("force_cancelling", "kill_cancelling") or (status == "cancelling" and not self.in_operation)

    def _end(self, status, event_type):
        self.execution.update(status=status, ended_at=now())
        self.event(event_type, f"'{self.execution['workflow_id']}' workflow execution {event_type[9:]}")
        if update := self.tenant.updates.get(self.parameters.get("update_id")):
            update["state"] = "successful" if status == "terminated" else "failed"

    def event(self, event_type, message, instance=None, operation=None):
        kind = {"type": "cloudify_event", "event_type": event_type}
        self.tenant.events.append(
            {
                **(kind if event_type else {"type": "cloudify_log", "level": "info", "logger": "script"}),
                **{key: self.execution[key] for key in ("workflow_id", "deployment_id")},
                "timestamp": now(),
                "reported_timestamp": now(),
                "message": message,
                "execution_id": self.execution["id"],
                "node_instance_id": instance and instance["id"],
                "node_name": instance and instance["node_id"],
                "operation": operation and f"cloudify.interfaces.lifecycle.{operation}",
                "error_causes": None,
            }
        )

    def obstacle(self, operation, instance=None, properties=None):
        """Hangs or fails as the injected faults say."""
        for fault in self.manager.faults:
            while fault.hangs and fault.applies(operation, instance or {}, properties or {}):
                yield
            if fault.applies(operation, instance or {}, properties or {}):
                fault.times = fault.times and fault.times - 1
                raise WorkflowError(f"Task failed '{operation}' -> the provider refused it")

    def operate(self, operation, instance, ignore_failure=False):
        properties = self.deployment["_nodes"][instance["node_id"]].get("properties", {})
        self.event("task_started", f"Task started '{operation}'", instance, operation)
        self.in_operation = True
        try:
            yield
            yield from self.obstacle(operation, instance, properties)
        except WorkflowError as error:
            self.event("task_failed", str(error), instance, operation)
            if not ignore_failure:
                raise
            self.event("workflow_node_event", f"Ignoring task {operation} failure", instance)
        else:
            self._take_effect(operation, instance, properties)
            self.event("task_succeeded", f"Task succeeded '{operation}'", instance, operation)
        finally:
            self.in_operation = False

    def _take_effect(self, operation, instance, properties):
        resources, runtime = self.manager.resources, instance["runtime_properties"]
        if operation == "create":
            made = Resource(f"res-{secrets.token_hex(4)}", instance["id"], instance["node_id"], dict(properties))
            resources[made.id] = made
            address = {"ip": "127.0.0.1"} if instance["host_id"] == instance["id"] else {}
            runtime.update(properties, resource_id=made.id, **address)
            self.event(None, f"made {made.id} with {properties}", instance, operation)
        elif operation == "update":
            resource = resources[runtime["resource_id"]]
            resource.properties = dict(properties)
            resource.history.append(resource.properties)
        elif operation == "delete":
            resources.pop(runtime.get("resource_id"), None)
            runtime.clear()
        elif operation in ("start", "stop") and runtime.get("resource_id") in resources:
            resources[runtime["resource_id"]].running = operation == "start"

    def chosen(self):
        """In dependency order. An empty list selects everything."""
        ids, nodes = self.parameters.get("node_instance_ids"), self.parameters.get("node_ids")
        order, instances = list(self.deployment["_nodes"]), self.tenant.instances_of(self.deployment["id"])
        found = [i for i in instances if (not ids or i["id"] in ids) and (not nodes or i["node_id"] in nodes)]
        if types := set(self.parameters.get("type_names") or ()):
            found = [i for i in found if types.intersection(dsl.types_of(self.deployment["_nodes"][i["node_id"]]))]
        return sorted(found, key=lambda instance: order.index(instance["node_id"]))

    def bring_up(self, instances):
        for instance in instances:
            for operation, during, after in _UP[_DONE_UP.get(instance["state"], 0) * self.skips_by_state :]:
                set_state(instance, during)
                yield from self.operate(operation, instance)
                set_state(instance, after)
                yield

    def take_down(self, instances, ignore_failure=False):
        for instance in reversed(instances):
            if self.skips_by_state and instance["state"] in NOT_LIVE:
                continue
            if not (self.skips_by_state and instance["state"] in ("stopped", "deleting", "configured")):
                set_state(instance, "stopping")
                yield from self.operate("stop", instance, ignore_failure)
                set_state(instance, "stopped")
            set_state(instance, "deleting")
            yield from self.operate("delete", instance, ignore_failure)
            set_state(instance, "deleted")
            yield

    def install(self):
        yield from self.bring_up(self.chosen())

    def uninstall(self):
        yield from self.take_down(self.chosen(), self.parameters.get("ignore_failure", False))

    def start(self):
        for instance in self.chosen():
            yield from self.operate("start", instance)

    def stop(self):
        for instance in self.chosen():
            yield from self.operate("stop", instance)

    def execute_operation(self):
        for instance in self.chosen():
            yield from self.operate(self.parameters["operation"].rpartition(".")[2], instance)

    def heal(self):
        sick = self.tenant.instances.get(self.parameters.get("node_instance_id"))
        if sick is None:
            raise WorkflowError(f"No node instance with id `{self.parameters.get('node_instance_id')}` was found")
        subgraph = self._subgraph({sick["host_id"] or sick["id"]})
        yield from self.take_down(subgraph, self.parameters.get("ignore_failure", True))
        yield from self.bring_up(subgraph)

    def _subgraph(self, ids):
        subgraph = []
        for instance in self.chosen():
            containers = [r["target_id"] for r in instance["relationships"] if r["type"] == dsl.CONTAINED]
            if instance["id"] in ids or any(outer["id"] in containers for outer in subgraph):
                subgraph.append(instance)
        return subgraph

    def _declares(self, instance, operation):
        return operation in dsl.lifecycle(self.deployment["_nodes"][instance["node_id"]])

    def _passes(self, operation, instance):
        try:
            if self._declares(instance, operation):
                yield from self.operate(operation, instance)
        except WorkflowError:
            return False
        return True

    def _update_in_place(self, started, changed):
        """Checks for drift, heals and updates, all before `skip_reinstall` is read. Returns what to reinstall."""
        reinstall = []
        for instance in started:
            drifted = instance in changed
            if self._declares(instance, "check_drift") and not self.parameters.get("skip_drift_check"):
                if not (yield from self._passes("check_drift", instance)):
                    reinstall.append(instance)
                    continue
                drifted |= self.manager.resources[instance["runtime_properties"]["resource_id"]].drifted
            if drifted and not (
                self._declares(instance, "update")
                and not self.parameters.get("force_reinstall")
                and (self.parameters.get("skip_heal") or (yield from self._passes("check_status", instance)))
                and (yield from self._passes("update", instance))
            ):
                reinstall.append(instance)
        return reinstall

    def update(self):
        """Stores the new version first, and acts only on what differs from the stored one."""
        update, deployment = self.tenant.updates[self.parameters["update_id"]], self.deployment
        plan, old = self.tenant.blueprints[update["new_blueprint_id"]]["_plan"], deployment["_nodes"]
        yield
        yield from self.obstacle("prepare_update")
        inputs = dsl.check_inputs(plan, {k: v for k, v in update["new_inputs"].items() if k in plan["inputs"]})
        new = dsl.nodes_in_order(plan, inputs)
        deployment.update(
            blueprint_id=update["new_blueprint_id"], inputs=inputs, updated_at=now(), _nodes=new | old | new
        )
        update["state"] = "executing_workflow"
        added = self._add_instances({name: node for name, node in new.items() if name not in old})
        yield from self.obstacle("update")
        removed = [i for i in self.chosen() if i["node_id"] not in new]
        yield from self.take_down(removed, self.parameters.get("ignore_failure", False))
        kept = [i for i in self.chosen() if i["node_id"] in new and i["node_id"] in old]
        kept = [i for i in kept if i["state"] == "started" or self.manager.release < (6, 4)]
        changed = [i for i in kept if old[i["node_id"]] != new[i["node_id"]]]
        if self.manager.release >= (6, 4):
            changed = yield from self._update_in_place(kept, changed)
        chosen = set() if self.parameters.get("skip_reinstall") else {instance["id"] for instance in changed}
        within = self._subgraph(chosen | set(self.parameters.get("reinstall_list") or ()))
        again = [instance for instance in kept if instance in within]
        yield from self.take_down(again, self.parameters.get("ignore_failure", False))
        yield from self.bring_up([*again, *added])
        for instance in removed:
            del self.tenant.instances[instance["id"]]
        deployment["_nodes"] = new

    def create_deployment_environment(self):
        yield
        yield from self.obstacle("create_environment")
        if not self.deployment["_nodes"]:
            self.fill_deployment()

    def fill_deployment(self):
        plan = self.tenant.blueprints[self.deployment["blueprint_id"]]["_plan"]
        inputs = dsl.check_inputs(plan, self.deployment["inputs"])
        self.deployment.update(inputs=inputs, _nodes=dsl.nodes_in_order(plan, inputs))
        self._add_instances(self.deployment["_nodes"])

    def delete_deployment_environment(self):
        yield
        try:
            yield from self.obstacle("delete_environment")
        except WorkflowError:
            if not (self.parameters.get("force") and self.manager.release >= (6, 0)):
                raise
        self.tenant.forget(self.deployment["id"])

    def _add_instances(self, nodes):
        name, added = self.deployment["id"], []
        for node_name, node in nodes.items():
            made = list(dsl.make_instances(name, node_name, node, self.tenant.instances_of(name)))
            self.tenant.instances.update({instance["id"]: instance for instance in made})
            added += made
        return added
