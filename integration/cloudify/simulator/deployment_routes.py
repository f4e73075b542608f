"""The routes for deployments, their updates, executions, events and node instances."""

import uuid

from integration.cloudify.simulator import dsl
from integration.cloudify.simulator.routing import check_id, listing, route
from integration.cloudify.simulator.state import ENDED, NOT_LIVE, ApiError, WorkflowError, fetch, now, public
from integration.cloudify.simulator.workflows import Run

CREATE = "create_deployment_environment"
_CANCELS = {
    "cancel": ("cancelling", ("pending", "started", "queued", "scheduled")),
    "force-cancel": ("force_cancelling", ("pending", "started", "queued", "scheduled", "cancelling")),
}


def _launch(request, execution):
    request.manager.work.append(Run(request.manager, request.tenant, execution).steps())
    return execution


def _dependents(request, name):
    dependents = request.manager.dependents.get(name, []) if request.release >= (5, 1) else []
    return "\n".join(f"  [{n}] Deployment `{d}` uses a shared resource" for n, d in enumerate(dependents, 1))


@route("PUT", "deployments/{}")
def create_deployment(request, name):
    check_id(name)
    tenant, body = request.tenant, request.json("blueprint_id")
    blueprint = fetch(tenant.blueprints, "Blueprint", body["blueprint_id"])
    if blueprint["state"] != "uploaded":
        message = "Unable to create a deployment based on a blueprint which is not `uploaded` but:"
        raise ApiError(400, "deployment_creation_error", f"{message} `{blueprint['state']}`")
    only_failed = [(e["workflow_id"], e["status"]) for e in tenant.executions_of(name)] == [(CREATE, "failed")]
    if name in tenant.deployments and not (only_failed and request.release >= (6, 0)):
        raise ApiError(409, "conflict_error", f"<Deployment id=`{name}`> already exists on tenant {tenant.name}")
    tenant.forget(name)
    stock = dsl.workflows(request.release)
    deployment = tenant.deployments[name] = {
        "id": name,
        "blueprint_id": blueprint["id"],
        "inputs": body.get("inputs") or {},
        "workflows": [{"name": n, "parameters": {p: {} for p in parameters}} for n, parameters in stock.items()],
        "created_at": now(),
        "updated_at": now(),
        "tenant_name": tenant.name,
        "_nodes": {},
    }
    execution = tenant.add_execution(deployment, CREATE)
    if request.release < (6, 0) or not request.flag("async_create"):
        try:
            Run(request.manager, tenant, execution).fill_deployment()
        except WorkflowError as error:
            tenant.forget(name)
            raise ApiError(400, "deployment_creation_error", str(error)) from None
    _launch(request, execution)
    if request.release >= (6, 0) and not request.flag("async_create"):
        request.manager.changed.wait_for(lambda: execution["status"] in ENDED, 120)
    return 201, public(deployment)


@route("GET", "deployments")
def list_deployments(request):
    return listing(request, request.tenant.deployments.values(), ["id", "blueprint_id", "created_at"])


@route("GET", "deployments/{}")
def get_deployment(request, name):
    return 200, public(fetch(request.tenant.deployments, "Deployment", name))


@route("GET", "deployments/{}/outputs")
def get_outputs(request, name):
    deployment = fetch(request.tenant.deployments, "Deployment", name)
    outputs = request.tenant.blueprints[deployment["blueprint_id"]]["_plan"]["outputs"]
    values = {key: dsl.evaluate(output["value"], deployment["inputs"]) for key, output in outputs.items()}
    return 200, {"deployment_id": name, "outputs": values}


@route("DELETE", "deployments/{}")
def delete_deployment(request, name):
    tenant, release = request.tenant, request.release
    deployment = fetch(tenant.deployments, "Deployment", name)
    override = request.flag("force" if release >= (5, 1) else "ignore_live_nodes")

    def refusal(why):
        return ApiError(400, "dependent_exists_error", f"Can't delete deployment {name} - {why}")

    if running := ",".join(e["id"] for e in tenant.running(name)):
        kind = "running" if release < (4, 5) else "running or queued"
        raise refusal(f"There are {kind} executions for this deployment. Running executions ids: {running}")
    if not override and (dependents := _dependents(request, name)):
        raise refusal(f"the following existing installations depend on it:\n{dependents}")
    if not override and (live := [i["id"] for i in tenant.instances_of(name) if i["state"] not in NOT_LIVE]):
        raise refusal(f"There are live nodes for this deployment. Live nodes ids: {','.join(live)}")
    if release < (4, 4):
        tenant.forget(name)
    else:
        _launch(request, tenant.add_execution(deployment, "delete_deployment_environment", {"force": override}))
    return (204, None) if release >= (5, 1) else (200, public(deployment))


@route("PUT", "deployment-updates/{}/update/initiate")
@route("POST", "deployment-updates/{}/update/initiate")
def update_deployment(request, name):
    tenant, release = request.tenant, request.release
    if request.method == "PUT" and not (4, 4) <= release < (7, 0):
        raise ApiError(405, "method_not_allowed_error", "The method is not allowed for the requested URL.")
    if request.method == "POST" and release < (6, 4):
        raise ApiError(400, "bad_parameters_error", "Missing application archive in request body")
    body, deployment = request.json(), fetch(tenant.deployments, "Deployment", name)
    blueprint = fetch(tenant.blueprints, "Blueprint", body.get("blueprint_id") or deployment["blueprint_id"])
    if release < (6, 4):
        _require_idle(tenant, name)
    if not body.get("force"):
        _require_no_dependents(request, deployment, "update")
    update = {
        "id": f"{name}-{uuid.uuid4()}",
        "deployment_id": name,
        "state": "updating",
        "steps": [],
        "old_blueprint_id": deployment["blueprint_id"],
        "new_blueprint_id": blueprint["id"],
        "new_inputs": deployment["inputs"] | (body.get("inputs") or {}),
    }
    known = ["skip_reinstall", "reinstall_list", "ignore_failure"]
    known += ["skip_drift_check", "skip_heal", "force_reinstall"] if release >= (6, 4) else []
    options = {key: body[key] for key in known if key in body}
    execution = tenant.add_execution(deployment, "update", {"update_id": update["id"], **options})
    update["execution_id"] = execution["id"]
    tenant.updates[update["id"]] = update
    _launch(request, execution)
    return 200, update


@route("GET", "deployment-updates/{}")
def get_update(request, name):
    return 200, fetch(request.tenant.updates, "DeploymentUpdate", name)


def _require_idle(tenant, name):
    if running := [e["id"] for e in tenant.running(name)]:
        message = f"The following executions are currently running for this deployment: {running}."
        raise ApiError(400, "existing_running_execution_error", message)


def _refuse_on_record(request, deployment, workflow, code, message):
    request.tenant.add_execution(deployment, workflow, status="failed")["error"] = message
    raise ApiError(400, code, message)


def _require_no_dependents(request, deployment, workflow):
    if workflow in ("uninstall", "stop", "update", "heal") and (dependents := _dependents(request, deployment["id"])):
        message = f"Can't execute workflow `{workflow}` on deployment {deployment['id']} - existing installations"
        _refuse_on_record(
            request, deployment, workflow, "dependent_exists_error", f"{message} depend on it:\n{dependents}"
        )


def _require_created(tenant, name):
    status = next(e["status"] for e in tenant.executions_of(name) if e["workflow_id"] == CREATE)
    if status in ("failed", "cancelled"):
        raise ApiError(400, "deployment_creation_error", f"Deployment environment creation has {status}")
    if status != "terminated":
        phase = "pending" if status == "pending" else "in progress"
        code = f"deployment_environment_creation_{phase.replace(' ', '_')}_error"
        raise ApiError(400, code, f"Deployment environment creation is still {phase}, try again in a minute")


@route("POST", "executions")
def start_execution(request):
    tenant, body = request.tenant, request.json("deployment_id", "workflow_id")
    name, workflow, parameters = body["deployment_id"], body["workflow_id"], body.get("parameters") or {}
    deployment, stock = fetch(tenant.deployments, "Deployment", name), dsl.workflows(request.release)
    force, queue = (str(body.get(key)).lower() == "true" for key in ("force", "queue"))
    _require_created(tenant, name)
    if workflow not in stock:
        raise ApiError(
            400, "nonexistent_workflow_error", f"Workflow {workflow} does not exist in the deployment {name}"
        )
    if (custom := set(parameters) - set(stock[workflow])) and str(
        body.get("allow_custom_parameters")
    ).lower() != "true":
        message = f'Workflow "{workflow}" does not have the following parameters declared: {",".join(custom)}'
        raise ApiError(400, "illegal_execution_parameters_error", message)
    queued = queue and request.release >= (4, 5) and tenant.running(name)
    if not force:
        if not queued:
            _require_idle(tenant, name)
        states = {instance["state"] for instance in tenant.instances_of(name)}
        pointless = states == {"started"} if workflow in ("install", "start") else states <= set(NOT_LIVE)
        if pointless and request.release >= (6, 4):
            message = f"Workflow not available: {workflow}"
            _refuse_on_record(request, deployment, workflow, "unavailable_workflow_error", message)
        _require_no_dependents(request, deployment, workflow)
    return 201, _launch(
        request, tenant.add_execution(deployment, workflow, parameters, "queued" if queued else "pending")
    )


@route("GET", "executions")
def list_executions(request):
    for name in request.query.get("deployment_id", []):
        fetch(request.tenant.deployments, "Deployment", name)
    system = request.flag("_include_system_workflows")
    rows = [e for e in request.tenant.executions.values() if system or not e["is_system_workflow"]]
    return listing(request, rows, ["id", "deployment_id", "workflow_id", "status", "created_at"])


@route("GET", "executions/{}")
def get_execution(request, name):
    return 200, fetch(request.tenant.executions, "Execution", name)


@route("POST", "executions/{}")
def act_on_execution(request, name):
    execution, action = fetch(request.tenant.executions, "Execution", name), request.json("action")["action"]
    status = execution["status"]
    if action == "kill" and request.release >= (4, 4):
        execution["status"] = "kill_cancelling"
        if status in ENDED:
            _launch(request, execution)
    elif action in ("resume", "force-resume") and request.release >= (5, 0):
        if status not in ("failed", "cancelled"):
            raise ApiError(409, "conflict_error", f"Cannot resume execution: `{name}` in state: `{status}`")
        execution.update(status="pending", error="", ended_at=None)
        _launch(request, execution)
    elif action not in _CANCELS:
        raise ApiError(400, "bad_parameters_error", f"Invalid action: {action}")
    elif status in _CANCELS[action][1]:
        execution["status"] = _CANCELS[action][0]
    else:
        raise ApiError(400, "illegal_action_error", f"Can't {action} execution {name} because it's in status {status}")
    return 200, execution


@route("GET", "events")
def list_events(request):
    fields = ["execution_id", "deployment_id", "node_instance_id", "type", "event_type", "level", "timestamp"]
    events = request.tenant.events
    if request.release < (5, 0, 5) and not request.argument("_sort"):  # two tables, one after the other
        events = sorted(events, key=lambda event: event["type"])
    return listing(request, events, fields, default_size=10000)


@route("GET", "nodes")
def list_nodes(request):
    nodes = [
        {"id": name, "deployment_id": deployment["id"], "type_hierarchy": dsl.types_of(node)}
        for deployment in request.tenant.deployments.values()
        for name, node in deployment["_nodes"].items()
    ]
    return listing(request, nodes, ["id", "deployment_id"])


@route("GET", "node-instances")
def list_instances(request):
    return listing(request, request.tenant.instances.values(), ["id", "node_id", "deployment_id", "state"])


@route("GET", "node-instances/{}")
def get_instance(request, name):
    return 200, fetch(request.tenant.instances, "NodeInstance", name)


@route("PATCH", "node-instances/{}")
def patch_instance(request, name):
    instance, body = fetch(request.tenant.instances, "NodeInstance", name), request.json("version")
    if instance["version"] > body["version"] and not (request.flag("force") and request.release >= (6, 1)):
        versions = f"[current version={instance['version']}, update version={body['version']}]"
        raise ApiError(409, "conflict_error", f"Node instance update conflict {versions}")
    instance.update({key: body[key] for key in ("state", "runtime_properties") if key in body})
    instance["version"] += 1
    return 200, instance
