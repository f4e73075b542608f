"""Nomad's plan as lines to read."""

import difflib
from collections.abc import Callable, Iterator

from deployer.quoting import to_json
from deployer.report.masking import MASK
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


def diff_lines(plan: Json, mask: Callable[[str], str]) -> list[str]:
    diff = plan["Diff"]
    # Where a new value has a secret, an old one had its predecessor, which nobody has declared.
    show_old = all(mask(field["New"]) == field["New"] for field in _changed_fields(diff))
    lines = list(_node({**diff, "Name": diff["ID"]}, "job ", 0, show_old))
    updates = (plan.get("Annotations") or {}).get("DesiredTGUpdates") or {}
    for group, numbers in sorted(updates.items()) if lines else ():
        if effects := [f"{numbers[key]} {words}" for key, words in _EFFECTS.items() if numbers.get(key)]:
            lines.append(f"  group {group}: {', '.join(effects)}")
    return lines


def _changed_fields(node: Json) -> Iterator[Json]:
    yield from (field for field in node.get("Fields") or [] if field["Type"] in _SIGNS)
    for child in (child for key in _CHILDREN for child in node.get(key) or []):
        yield from _changed_fields(child)


def _node(node: Json, title: str, depth: int, show_old: bool) -> Iterator[str]:
    if node["Type"] not in _SIGNS:
        return
    yield f"{_SIGNS[node['Type']]} {'  ' * depth}{title}{node['Name']}"
    # A whole new or removed job, group or task would list every default that it has.
    brief = node["Type"] != "Edited" and bool(title)
    for field in [] if brief else node.get("Fields") or []:
        if field["Type"] in _SIGNS and field["Name"] != f"Meta[{ATTEMPT}]":
            yield from _field(field, "  " * (depth + 1), show_old)
    for key, child_title in _CHILDREN.items():
        for child in [] if brief and not child_title else node.get(key) or []:
            yield from _node(child, child_title, depth + 1, show_old)


def _field(field: Json, indent: str, show_old: bool) -> Iterator[str]:
    old, new, sign = field["Old"], field["New"], _SIGNS[field["Type"]]
    if sign == "-":  # it may have held a secret that the plan has dropped with it
        yield f"- {indent}{field['Name']}"
    elif "\n" not in old + new:
        was = f"{to_json(old) if show_old else MASK} -> " * (sign == "~")
        yield f"{sign} {indent}{field['Name']}: {was}{to_json(new)}"
    else:
        yield f"{sign} {indent}{field['Name']}:"
        for line in list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm=""))[2:]:
            if not line.startswith("@@"):
                yield f"{line[0]} {indent}  {line[1:] if show_old or line[0] != '-' else MASK}"
