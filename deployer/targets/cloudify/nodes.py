"""What an update does to a deployment's nodes, worked out from the plans that the manager has parsed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

from deployer.documents import leaves

# Plugins often derive their types from the root type, so the name has to tell.
_HOLDS_DATA = re.compile(
    r"(Database|DBMS|Volume|VolumeClaim|FileSystem|FileShare|ObjectStorage|Bucket|Disk|StorageAccount"
    r"|\.rds\.Instance|\.dynamodb\.Table)$"
)
_UPDATING = ("update", "update_config", "update_apply")
_INSTALLING = ("precreate", "create", "preconfigure", "configure", "postconfigure", "start", "poststart", "establish")
_FIRST_WITH_UPDATE_OPERATIONS = (6, 4)


@dataclass(frozen=True)
class Node:
    """A node template, with the values of the inputs that it reads."""

    types: tuple[str, ...]
    container: str | None
    properties: Mapping[str, Any]
    operations: Mapping[str, Any]
    relationships: Mapping[tuple[str, str], Any]  # the operations of each, by its type and target

    @classmethod
    def of(cls, node: Mapping[str, Any]) -> Self:
        related = node.get("relationships") or ()
        within = (r["target_id"] for r in related if "contained_in" in str(r.get("type_hierarchy") or r["type"]))
        operations = {
            (r["type"], r["target_id"]): [r.get("source_operations") or {}, r.get("target_operations") or {}]
            for r in related
        }
        types = tuple(node.get("type_hierarchy") or ())
        return cls(types, next(within, None), node.get("properties") or {}, node.get("operations") or {}, operations)

    @property
    def holds_data(self) -> bool:
        """A resource that Cloudify only adopted is never deleted by it."""
        return any(map(_HOLDS_DATA.search, self.types)) and self.properties.get("use_external_resource") is not True

    @property
    def can_update(self) -> bool:
        declared = (self.operations.get(f"cloudify.interfaces.lifecycle.{name}") or {} for name in _UPDATING)
        return any(operation.get("operation") for operation in declared)

    def differs_from(self, old: "Node") -> bool:
        kept = self.relationships.keys() & old.relationships.keys()
        relinked = any(self.relationships[key] != old.relationships[key] for key in kept)
        return relinked or (self.properties, self.operations) != (old.properties, old.operations)

    def install_paths(self) -> set[str]:
        """Every text in its properties and in the operations of an install. Scripts and templates are among them."""
        tables = [self.operations, *(table for both in self.relationships.values() for table in both)]
        steps = [step for table in tables for name, step in table.items() if name.rpartition(".")[2] in _INSTALLING]
        return {text.removeprefix("./") for _, text in leaves([self.properties, steps]) if isinstance(text, str)}


@dataclass(frozen=True)
class NodeChanges:
    old: Mapping[str, Node]
    new: Mapping[str, Node]
    release: tuple[int, ...]

    @property
    def changed(self) -> set[str]:
        return {name for name, node in self.old.items() if name in self.new and self.new[name].differs_from(node)}

    @property
    def deleted(self) -> set[str]:
        """The nodes whose resources go: removed ones, reinstalled ones, and all that those contain."""
        in_place = self.release >= _FIRST_WITH_UPDATE_OPERATIONS
        gone = {name for name in self.changed if not (in_place and self.new[name].can_update)}
        gone |= self.old.keys() - self.new.keys()
        while within := {name for name, node in self.old.items() if node.container in gone} - gone:
            gone |= within
        return gone

    @property
    def untouched(self) -> set[str]:
        return self.old.keys() - self.changed - self.deleted


def nodes_in(plan: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, Node]:
    defaults = {name: spec["default"] for name, spec in (plan.get("inputs") or {}).items() if "default" in (spec or ())}
    values = {**defaults, **inputs}
    return {node["id"]: Node.of(_resolved(node, values)) for node in plan.get("nodes") or () if isinstance(node, dict)}


def _resolved(value: Any, inputs: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return [_resolved(item, inputs) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() != {"get_input"}:
        return {key: _resolved(item, inputs) for key, item in value.items()}
    path = _resolved(value["get_input"], inputs)
    return reduce(_child, path if isinstance(path, list) else [path], inputs)


def _child(value: Any, key: Any) -> Any:
    try:
        return value[key]
    except (LookupError, TypeError):
        return None
