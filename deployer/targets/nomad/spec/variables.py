"""Giving values to a jobspec's HCL2 variables.

Each value becomes its variable's default. Servers before 1.6 silently ignore variables that are
sent beside a jobspec, and later ones accept only a single file of them.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from deployer.fields import as_text
from deployer.quoting import to_hcl
from deployer.targets.nomad.spec.hcl import HclError, Item, outline

_NUMBER_OR_BOOLEAN = re.compile(r"-?\d+(\.\d+)?|true|false")


def declared(items: Sequence[Item]) -> dict[str, Item]:
    """`variable "name" {}` blocks, and the attributes of `variables {}` blocks."""
    blocks = {item.labels[0]: item for item in items if item.name == "variable" and item.labels}
    return blocks | {one.name: one for item in items if item.name == "variables" for one in item.body}


def default_of(variable: Item) -> str | None:
    default = variable.attribute("default")
    return default.value if default else variable.value


def expression_for(variable: Item, value: Any) -> str:
    """A value as HCL. As with `-var`, text is read according to the variable's type."""
    if value is None or isinstance(value, dict | list):
        return to_hcl(value)
    text, kind = str(as_text(value)), variable.attribute("type")
    hint = (kind.value if kind else default_of(variable)) or ""
    if re.match(r"[\[{]|list|set|map|object|tuple", hint) and _is_one_expression(text):
        return text.strip()
    typed = hint in ("number", "bool") or _NUMBER_OR_BOOLEAN.fullmatch(hint) or (not hint and text != value)
    return text if typed and _NUMBER_OR_BOOLEAN.fullmatch(text) else to_hcl(text)


def _is_one_expression(text: str) -> bool:
    """A list or a map of literals, so that a value can neither add to the jobspec nor call a function."""
    try:
        items = outline(f"value = {text.strip()}\n")
    except HclError:
        return False
    outside_strings = re.sub(r'"(?:[^"\\]|\\.)*"', "", text)
    inert = "(" not in outside_strings and "<<" not in outside_strings and not re.search(r"(?<![$%])[$%]\{", text)
    return len(items) == 1 and items[0].value == text.strip() and text.strip()[:1] in ("[", "{") and inert


def with_values(source: str, variables: Mapping[str, Item], expressions: Mapping[str, str]) -> str:
    """Variables that get a value move to the end, so that every other line keeps its number."""
    text, moved = source, []
    for name in sorted(expressions, key=lambda name: -variables[name].start):
        variable = variables[name]
        kept = [source[item.start : item.end] for item in variable.body if item.name != "default"]
        moved.append("\n".join([f"variable {to_hcl(name)} {{", *kept, f"default = {expressions[name]}", "}\n"]))
        text = text[: variable.start] + "\n" * source.count("\n", variable.start, variable.end) + text[variable.end :]
    return "\n".join([text, *reversed(moved)]) if moved else source
