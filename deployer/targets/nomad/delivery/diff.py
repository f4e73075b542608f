"""Nomad's plan as lines to read."""

from collections.abc import Iterator

from deployer.quoting import to_json
from deployer.report.masking import MASK
from deployer.secret_fields import SecretValues
from deployer.targets.nomad.model.job import ATTEMPT, Json, group_updates

_SIGNS = {"Added": "+", "Deleted": "-", "Edited": "~"}
_EFFECTS = {
    "Canary": "canary",
    "Place": "to place",
    "DestructiveUpdate": "to replace",
    "InPlaceUpdate": "to update in place",
    "Migrate": "to migrate",
    "Stop": "to stop",
}
_CHILDREN = {"Objects": "", "TaskGroups": "group ", "Tasks": "task "}


def plan_lines(plan: Json, before: SecretValues, after: SecretValues) -> list[str]:
    """`before` and `after` say what to hide of the live job and of the planned one."""
    diff = plan["Diff"]
    lines = list(_node({**diff, "Name": diff["ID"]}, "job ", 0, before, after))
    updates = group_updates(plan)
    for group, numbers in sorted(updates.items()) if lines else ():
        if effects := [f"{numbers[key]} {words}" for key, words in _EFFECTS.items() if numbers.get(key)]:
            lines.append(f"  group {group}: {', '.join(effects)}")
    return lines


def _node(node: Json, title: str, depth: int, before: SecretValues, after: SecretValues) -> Iterator[str]:
    if node["Type"] not in _SIGNS:
        return
    yield f"{_SIGNS[node['Type']]} {'  ' * depth}{title}{node['Name']}"
    # A whole new or removed job, group or task would list every default that it has.
    brief = node["Type"] != "Edited" and bool(title)
    for field in [] if brief else node.get("Fields") or []:
        if field["Type"] in _SIGNS and field["Name"] != f"Meta[{ATTEMPT}]":
            yield from _field(field, "  " * (depth + 1), before, after)
    for key, child_title in _CHILDREN.items():
        for child in [] if brief and not child_title else node.get(key) or []:
            yield from _node(child, child_title, depth + 1, before, after)


def _field(field: Json, indent: str, before: SecretValues, after: SecretValues) -> Iterator[str]:
    old, new, sign = field["Old"], field["New"], _SIGNS[field["Type"]]
    start = f"{sign} {indent}{after.path(before.path(field['Name']))}"
    if sign == "-":  # it may have been put there by hand, and then nobody knows whether it is a secret
        yield start
    elif "\n" in old + new:
        yield f"{start}:"
        yield from (f"{mark} {indent}  {line}" for mark, line in before.lines(old, new, after, context=1))
    elif sign == "~":
        yield f"{start}: {_shown(old, before)} -> {_shown(new, after)}"
    else:
        yield f"{start}: {_shown(new, after)}"


def _shown(text: str, secrets: SecretValues) -> str:
    """Nomad prints some lists, such as a check's headers, as one text in brackets."""
    hidden = secrets.hides_joined(text) if "[" in text else secrets.hides(text)
    return MASK if hidden else to_json(secrets.text(text))
