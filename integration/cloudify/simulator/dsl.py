"""As much of the blueprint language as decides which node instances exist, and in what order."""

import io
import secrets
import tarfile
import zipfile
from graphlib import TopologicalSorter

import yaml

from integration.cloudify.simulator.state import WorkflowError

CONTAINED = "cloudify.relationships.contained_in"
LIFECYCLE = "cloudify.interfaces.lifecycle"
_TYPES = {"string": str, "integer": int, "boolean": bool}
_SCOPE = ["node_ids", "node_instance_ids", "type_names"]


def workflows(release):
    """The stock workflows, each with its parameters."""
    scope = _SCOPE if release >= (6, 4) else []
    stock = {
        "install": scope,
        "uninstall": ["ignore_failure", *scope],
        "heal": ["node_instance_id", "diagnose_value", "ignore_failure", *["force_reinstall"] * bool(scope)],
    }
    stock["execute_operation"] = ["operation", *_SCOPE]
    return stock | ({"start": _SCOPE, "stop": _SCOPE} if release >= (4, 3) else {})


def unpack(archive):
    try:
        if zipfile.is_zipfile(io.BytesIO(archive)):
            with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
                files = {name: zipped.read(name) for name in zipped.namelist() if not name.endswith("/")}
        else:
            with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
                files = {entry.name: tar.extractfile(entry).read() for entry in tar if entry.isfile()}
    except tarfile.TarError:
        raise WorkflowError("Blueprint archive is of an unrecognized format") from None
    if len({name.partition("/")[0] for name in files}) != 1 or not all("/" in name for name in files):
        raise WorkflowError("Archive must contain exactly 1 directory")
    return {name.partition("/")[2]: content for name, content in files.items()}


def parse(files, main_file):
    if main_file not in files:
        raise WorkflowError(f"{main_file} does not exist in the application directory")
    try:
        plan = yaml.safe_load(files[main_file])
    except yaml.YAMLError as error:
        raise WorkflowError(f"Failed to parse input: {error}") from None
    if not isinstance(plan, dict) or "tosca_definitions_version" not in plan:
        raise WorkflowError("tosca_definitions_version field must appear in the main blueprint file")
    nodes = plan.get("node_templates") or {}
    for name, node in nodes.items():
        for relationship in node.get("relationships", []):
            if relationship["target"] not in nodes:
                raise WorkflowError(f"A relationship of node '{name}' has an undefined target {relationship['target']}")
    return {"inputs": plan.get("inputs") or {}, "nodes": nodes, "outputs": plan.get("outputs") or {}}


def types_of(node):
    return ["cloudify.nodes.Root", node.get("type", "cloudify.nodes.Root")]


def lifecycle(node):
    """The operations that a node declares, each with its script."""
    return node.get("interfaces", {}).get(LIFECYCLE, {})


def served_plan(plan):
    """The plan in the form that the manager serves with a blueprint."""
    nodes = [
        {
            "id": name,
            "type_hierarchy": types_of(node),
            "properties": node.get("properties", {}),
            "operations": {
                key: {"operation": "script_runner.tasks.run", "inputs": {"script_path": script}}
                for operation, script in lifecycle(node).items()
                for key in (operation, f"{LIFECYCLE}.{operation}")
            },
            "relationships": [
                {"target_id": r["target"], "type": r["type"], "type_hierarchy": [r["type"]]}
                for r in node.get("relationships", [])
            ],
        }
        for name, node in plan["nodes"].items()
    ]
    return {**plan, "nodes": nodes}


def check_inputs(plan, given):
    """The inputs with their defaults."""
    declared = plan["inputs"]
    if unknown := sorted(set(given) - set(declared)):
        raise WorkflowError(f"Unknown inputs {unknown} specified - expected inputs: {sorted(declared)}")
    inputs = {name: spec["default"] for name, spec in declared.items() if "default" in spec} | given
    if lacking := sorted(set(declared) - set(inputs)):
        raise WorkflowError(f"Required inputs {lacking} were not specified - expected inputs: {sorted(declared)}")
    for name, value in inputs.items():
        if not isinstance(value, _TYPES.get(declared[name].get("type"), object)):
            raise WorkflowError(
                f"Property type validation failed in 'inputs.{name}': it is not {declared[name]['type']}"
            )
    return inputs


def evaluate(value, inputs):
    if isinstance(value, dict):
        return (
            inputs[value["get_input"]] if "get_input" in value else {k: evaluate(v, inputs) for k, v in value.items()}
        )
    return [evaluate(item, inputs) for item in value] if isinstance(value, list) else value


def nodes_in_order(plan, inputs):
    needs = {name: [r["target"] for r in node.get("relationships", [])] for name, node in plan["nodes"].items()}
    return {name: evaluate(plan["nodes"][name], inputs) for name in TopologicalSorter(needs).static_order()}


def make_instances(deployment, name, node, existing):
    """A contained node gets its instances within each instance of its container."""
    container = next((r["target"] for r in node.get("relationships", []) if r["type"] == CONTAINED), None)
    count = node.get("capabilities", {}).get("scalable", {}).get("properties", {}).get("default_instances", 1)
    for parent in [i for i in existing if i["node_id"] == container] or [None]:
        for _ in range(count):
            own = f"{name}_{secrets.token_hex(3)}"
            related = [
                {"target_id": target["id"], "target_name": r["target"], "type": r["type"]}
                for r in node.get("relationships", [])
                for target in ([parent] if r["type"] == CONTAINED else existing)
                if target["node_id"] == r["target"]
            ]
            yield {
                "id": own,
                "node_id": name,
                "deployment_id": deployment,
                "host_id": own if node.get("type", "").endswith("Compute") else parent and parent["host_id"],
                "state": "uninitialized",
                "version": 1,
                "runtime_properties": {},
                "relationships": related,
                "scaling_groups": [],
            }
