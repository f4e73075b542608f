"""Nomad's plan as lines to read."""

import difflib
from collections.abc import Iterator

from deployer.quoting import to_json
from deployer.targets.nomad.api import Json
from deployer.targets.nomad.job import ATTEMPT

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


def diff_lines(plan: Json) -> list[str]:
    diff = plan["Diff"]
    lines = list(_node({**diff, "Name": diff["ID"]}, "job ", 0))
    updates = (plan.get("Annotations") or {}).get("DesiredTGUpdates") or {}
    for group, numbers in sorted(updates.items()) if lines else ():
        if effects := [f"{numbers[key]} {words}" for key, words in _EFFECTS.items() if numbers.get(key)]:
            lines.append(f"  group {group}: {', '.join(effects)}")
    return lines


def _node(node: Json, title: str, depth: int) -> Iterator[str]:
    if node["Type"] not in _SIGNS:
        return
    yield f"{_SIGNS[node['Type']]} {'  ' * depth}{title}{node['Name']}"
    # A whole new or removed job, group or task would list every default that it has.
    brief = node["Type"] != "Edited" and bool(title)
    for field in [] if brief else node.get("Fields") or []:
        if field["Type"] in _SIGNS and field["Name"] != f"Meta[{ATTEMPT}]":
            yield from _field(field, "  " * (depth + 1))
    for key, child_title in _CHILDREN.items():
        for child in [] if brief and not child_title else node.get(key) or []:
            yield from _node(child, child_title, depth + 1)


def _field(field: Json, indent: str) -> Iterator[str]:
    old, new, sign = field["Old"], field["New"], _SIGNS[field["Type"]]
    if "\n" not in old + new:
        shown = {"+": to_json(new), "-": to_json(old), "~": f"{to_json(old)} -> {to_json(new)}"}[sign]
        yield f"{sign} {indent}{field['Name']}: {shown}"
        return
    yield f"{sign} {indent}{field['Name']}:"
    for line in list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm=""))[2:]:
        if not line.startswith("@@"):
            yield f"{line[0]} {indent}  {line[1:]}"
