"""The JSON Schema of a plan, for editors, with every installed target and check."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from deployer.checks.base import check_names, check_type
from deployer.plan.schema import PlanFile, StepOptions
from deployer.targets.registry import target_names, target_type

_TEMPLATE = {"type": "string", "pattern": r"\{\{|\{%"}


def plan_schema() -> dict[str, Any]:
    targets = {name: target_type(name).settings_type for name in target_names()}
    checks = {name: check_type(name) for name in check_names()}
    models: list[type[BaseModel]] = [PlanFile, StepOptions, *targets.values(), *checks.values()]
    references, top = models_json_schema([(model, "validation") for model in models])
    definitions = top["$defs"]
    for definition in definitions.values():
        for name, field in definition.get("properties", {}).items():
            definition["properties"][name] = _or_template(field)

    step = definitions["StepOptions"]
    step["properties"] |= {name: references[model, "validation"] for name, model in targets.items()}
    step["oneOf"] = [{"required": [name]} for name in targets]
    kinds = {}
    for name, model in checks.items():
        full = references[model, "validation"]
        fields = definitions[full["$ref"].rpartition("/")[2]]["properties"]
        kinds[name] = {"anyOf": [full, fields[model.shorthand]]} if model.shorthand else full
    step["properties"]["checks"]["items"] = {
        "type": "object",
        "properties": kinds,
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }
    plan = definitions.pop("PlanFile")
    plan["properties"]["steps"]["items"] = references[StepOptions, "validation"]
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **plan, "title": "deployer plan", "$defs": definitions}


def _or_template(field: dict[str, Any]) -> dict[str, Any]:
    """Any value may be written as a template, whatever its type once rendered."""
    if "examples" in field and isinstance(field.get("default"), float):  # a duration
        field["default"] = f"{field['default']:g}s"
    if field.get("title") in ("Steps", "Checks", "Vars", "Secrets"):
        return field
    about: dict[str, Any] = {key: field.pop(key) for key in ("title", "description", "default") if key in field}
    return {**about, "anyOf": [*field.get("anyOf", [field]), _TEMPLATE]}
