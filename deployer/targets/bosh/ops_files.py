"""Ops files: the `replace`, `remove` and `test` operations of go-patch."""

import copy
import re
from dataclasses import dataclass
from typing import Any

from deployer.documents import Document
from deployer.errors import Invalid

_INDEX = re.compile(r"[-+]?[0-9]{1,9}")
_MOVES = {"prev": -1, "next": 1}
_INSERTS = {"before": 0, "after": 1}


class _PatchError(Exception):
    pass


class _Absent(_PatchError):
    def __init__(self, step: "_Step", what: str) -> None:
        super().__init__(f"there is no {what} `{step.text}`")
        self.step = step


@dataclass(frozen=True)
class _Step:
    text: str
    optional: bool  # a `?` holds for the rest of the path
    modifiers: tuple[str, ...]

    @property
    def in_list(self) -> bool:
        return self.text == "-" or "=" in self.text or bool(_INDEX.fullmatch(self.text))


def apply_ops(manifest: Any, ops: Document) -> Any:
    """The manifest after every operation of one file. It is changed in place."""
    if not isinstance(ops.value, list):
        raise Invalid(ops.problem((), "an ops file is a list of operations, each with a `type` and a `path`"))
    root = {"": manifest}
    for number, op in enumerate(ops.value):
        if not isinstance(op, dict) or not isinstance(op.get("path"), str):
            raise Invalid(ops.problem((number,), "an operation needs a `type` and a `path`"))
        try:
            _apply(root, op, _steps(op["path"]))
        except _PatchError as mistake:
            hint = "A `?` after a part of the path makes it optional" if isinstance(mistake, _Absent) else None
            message = f"cannot {op.get('type', 'apply')} {op['path']}: {mistake}"
            raise Invalid(ops.problem((number, "path"), message, op.get("error") or hint)) from None
    return root.get("")


def _steps(path: str) -> list[_Step]:
    if path and not path.startswith("/"):
        raise _PatchError("a path starts with `/`")
    steps, optional = [], False
    for part in path.split("/"):
        text, *modifiers = part.split(":")
        optional |= text.endswith("?")
        text = text.removesuffix("?").replace("~1", "/").replace("~7", ":").replace("~0", "~")
        steps.append(_Step(text, optional, tuple(modifiers)))
        if modifiers and (text == "-" or not steps[-1].in_list or not set(modifiers) <= {*_MOVES, *_INSERTS}):
            raise _PatchError(f"`{part}`: only an index or a match takes :prev, :next, :before or :after")
    if any(step.text == "-" or _INSERTS.keys() & step.modifiers for step in steps[:-1]):
        raise _PatchError("`-`, :before and :after can only end a path")
    return steps


def _apply(root: dict[str, Any], op: dict[str, Any], steps: list[_Step]) -> None:
    kind = op.get("type")
    if kind == "replace" and "value" in op:
        return _replace(root, steps, copy.deepcopy(op["value"]))
    if kind not in ("remove", "test") or (kind == "remove" and "value" in op):
        raise _PatchError("expected `type: replace` with a `value`, `type: remove` without one, or `type: test`")
    try:
        parent: Any = root
        for step in steps[:-1]:
            parent = parent[_find(parent, step)]
        place = _find(parent, steps[-1])
    except _Absent as absent:
        if op.get("absent") if kind == "test" else absent.step.optional:
            return None
        raise
    if kind == "remove":
        del parent[place]
    elif op.get("absent") or parent[place] != op.get("value"):
        raise _PatchError("the manifest has something else there")
    return None


def _replace(node: Any, steps: list[_Step], value: Any) -> None:
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if step.text == "-" and isinstance(node, list):
            return node.append(value)
        try:
            place = _find(node, step)
        except _Absent as absent:
            if not absent.step.optional:
                raise
            if step.in_list:
                place = len(node)
                node.append(dict([step.text.split("=", 1)]))
            else:
                place = step.text
                node[place] = [] if following and following.in_list else {}
        else:
            if inserts := [_INSERTS[name] for name in step.modifiers if name in _INSERTS]:
                node.insert(place + inserts[0], value)
                return None
        if following is None:
            node[place] = value
        node = node[place]
    return None


def _find(node: Any, step: _Step) -> Any:
    """The key or index that a step names."""
    if not isinstance(node, list if step.in_list else dict):
        raise _PatchError(f"`{step.text}` needs a {'list' if step.in_list else 'mapping'} before it")
    if isinstance(node, dict):
        if step.text not in node:
            raise _Absent(step, "key")
        return step.text
    if step.text == "-":
        raise _PatchError("`-` only appends")
    if "=" in step.text:
        key, wanted = step.text.split("=", 1)
        found = [at for at, item in enumerate(node) if isinstance(item, dict) and item.get(key) == wanted]
        if len(found) > 1:
            raise _PatchError(f"{len(found)} items have `{step.text}`")
        if not found:
            raise _Absent(step, "item with")
        index = found[0]
    else:
        index = int(step.text)
    index += sum(_MOVES.get(name, 0) for name in step.modifiers)
    if not -len(node) <= index < len(node):
        raise _Absent(_Step(step.text, False, ()), "item at")
    return index % len(node)
