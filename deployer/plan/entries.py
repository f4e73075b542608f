"""The entries of a step's `for_each`."""

from collections.abc import Set
from dataclasses import replace
from typing import Any

from deployer.documents import KeyPath
from deployer.fields import as_text
from deployer.plan.schema import MAX_STEPS, StepOptions
from deployer.plan.sections import Sections
from deployer.plan.sources import StepSources
from deployer.unset import unset_names


def items_of(sections: Sections, options: StepOptions, path: KeyPath) -> list[tuple[str, dict[str, Any]]]:
    """For each step to make, the suffix of its name and the variables that it adds."""
    entries = options.for_each
    if entries is None:
        return [("", {})]
    named = labelled(entries)
    labels = [label for label, _ in named]
    if not 0 < len(labels) <= MAX_STEPS:
        sections.add_problem((*path, "for_each"), f"`for_each` needs from 1 to {MAX_STEPS} entries")
    elif not all(isinstance(label, str) and label.isprintable() for label in labels) or len(set(labels)) < len(labels):
        sections.add_problem((*path, "for_each"), "each entry must be unique text, or a mapping with a unique `name`")
    else:
        return [(f"[{label}]", {"item": value}) for label, value in named]
    return []


def labelled(entries: list[Any] | dict[str, Any]) -> list[tuple[Any, Any]]:
    if isinstance(entries, dict):
        return [(key, {"name": key, **v} if isinstance(v, dict) else v) for key, v in entries.items()]
    return [(as_text(v.get("name") if isinstance(v, dict) else v), v) for v in entries]


def with_secret_item(
    sections: Sections, sources: StepSources, label: str, public: str, path: KeyPath, used: Set[str]
) -> StepSources:
    """An entry that holds a secret is one itself, so that templates cannot show it either.

    `used` names the secrets that went into the entries, and `public` is the text of all else that did.
    """
    variables, masker = dict(sources.variables), sources.reader.masker
    item = variables.pop("item")
    if masker.is_secret(label[1:-1]) and label[1:-1] not in public:
        sections.add_problem((*path, "for_each"), "an entry's name is a secret, and cannot be part of a step's name")
    if not (masker.is_secret(item) or unset_names(item)):
        return sources
    protected = sources.protected | {"item"} if used & sources.protected else sources.protected
    return replace(sources, variables=variables, secrets={**sources.secrets, "item": item}, protected=protected)
