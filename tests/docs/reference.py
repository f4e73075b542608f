"""Writes docs/reference.md from the plan's JSON Schema: python -m tests.docs.reference"""

import json

from deployer.engine.guards import GUARDS
from deployer.plan.json_schema import plan_schema
from deployer.targets.registry import target_names, target_type
from testkit.harness import ROOT

FILE = ROOT / "docs/reference.md"
HEAD = """\
# Plan reference

Generated from `deployer schema` by `python -m tests.docs.reference`. [plans.md](plans.md) explains variables,
secrets and templates. Any value may be a template.
"""


class Page:
    def __init__(self):
        self.schema = plan_schema()
        self.definitions = self.schema["$defs"]

    def text(self):
        step = self.definitions["StepOptions"]
        own = {key: field for key, field in step["properties"].items() if key not in target_names()}
        parts = [HEAD, "## The plan\n", self.table(self.schema, flat=["steps"])]
        parts += ["## A step\n", self.table({"properties": own}, flat=["checks"]), "## Targets\n"]
        for name in target_names():
            parts += self.section(name, step["properties"][name])
        parts.append("## Checks\n")
        for name, check in own["checks"]["items"]["properties"].items():
            parts += self.section(f"{name} check", check)
        return "\n".join([*parts, "## Guards\n", _guards()])

    def section(self, title, field):
        model = self.model_in(field)
        return [f"### {title}\n", _line(model.get("description", "")) + "\n", self.table(model)]

    def table(self, model, flat=()):
        return "\n".join(["| Key | Type | Default | Meaning |", "|---|---|---|---|", *self.rows(model, "", flat), ""])

    def rows(self, model, prefix, flat=()):
        for key, field in model["properties"].items():
            inner = None if key in flat else self.model_in(field)
            default = "required" if key in model.get("required", ()) else "" if inner else _default(field)
            kind = " or ".join(dict.fromkeys(self.types(field)))
            yield f"| `{prefix}{key}` | {kind} | {default} | {_line(field.get('description', ''))} |"
            if inner:
                yield from self.rows(inner, f"{prefix}{key}{'.NAME' * ('additionalProperties' in field)}.")

    def model_in(self, field):
        """The section that a field holds, alone or as the entries of a list or mapping."""
        if "$ref" in field:
            found = self.definitions[field["$ref"].rpartition("/")[2]]
            return found if "properties" in found else None
        inner = [*field.get("anyOf", ()), field.get("items"), field.get("additionalProperties")]
        return next(filter(None, (self.model_in(one) for one in inner if isinstance(one, dict))), None)

    def types(self, field):
        if "$ref" in field:
            yield from self.types(self.definitions[field["$ref"].rpartition("/")[2]])
        elif "anyOf" in field:
            yield from (word for one in field["anyOf"] for word in self.types(one))
        elif "enum" in field or "const" in field:
            yield from (f"`{value}`" for value in field.get("enum") or [field["const"]])
        elif "examples" in field:
            yield "duration"
        elif field.get("type") == ["string", "number", "boolean"]:
            yield "text"
        elif field.get("type") != "null" and field.get("pattern") != r"\{\{|\{%":
            kinds = field.get("type", "any")
            words = {"array": "list", "object": "mapping", "string": "text"}
            yield from (words.get(kind, kind) for kind in (kinds if isinstance(kinds, list) else [kinds]))


def _default(field):
    value = field.get("default")
    return "" if value in (None, [], {}, "") else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _line(text):
    return " ".join(text.split()).replace("|", "\\|")


def _guards():
    rows = ["| Target | Guard | Waiving it |", "|---|---|---|"]
    for target, guards in [("any", GUARDS), *((f"`{name}`", target_type(name).guards) for name in target_names())]:
        rows += [f"| {target} | `{guard}` | {_line(risk[0].upper() + risk[1:])} |" for guard, risk in guards.items()]
    return "\n".join([*rows, ""])


if __name__ == "__main__":
    FILE.write_text(Page().text())
