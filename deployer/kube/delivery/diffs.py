"""A change as lines for people: the live object against the server's dry run. Nothing here does I/O."""

import difflib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects.manifests import LAST_APPLIED
from deployer.kube.objects.model import Object, annotation
from deployer.kube.objects.ownership import Owner, captured
from deployer.report.masking import MASK

_LONGEST_VALUE = 200
_FREE_TEXT = re.compile(r"^(binary)?[dD]ata\b|\.(env|args|command)\b")
_SIGNS = {Action.CREATE: "+", Action.UPDATE: "~", Action.REPLACE: "~"}
Difference = tuple[str, Any, Any]  # a path, the old value and the new; None where there is none


def differences(live: Object, result: Object) -> Iterator[Difference]:
    return _between(captured(live), captured(result), "")


def _between(old: Any, new: Any, path: str) -> Iterator[Difference]:
    if old == new:
        return
    if isinstance(old, dict | None) and isinstance(new, dict | None) and (old or new):
        for key in {**(old or {}), **(new or {})}:
            yield from _between((old or {}).get(key), (new or {}).get(key), f"{path}.{key}" if path else key)
    elif (was := _by_name(old)) is not None and (now := _by_name(new)) is not None and was != now:
        for name in {**was, **now}:
            yield from _between(was.get(name), now.get(name), f"{path}[{name}]")
    else:
        yield path, old, new


def _by_name(items: Any) -> Object | None:
    if not isinstance(items, list | None) or not all(isinstance(item, dict) and "name" in item for item in items or ()):
        return None
    named = {str(item["name"]): {k: v for k, v in item.items() if k != "name"} or "" for item in items or ()}
    return named if len(named) == len(items or ()) else None


def describe(change: Change, mask: Callable[[str], str]) -> list[str]:
    if change.action is Action.NONE:
        return []
    live, remark, lines = change.live, change.remark, []
    if live and Owner.of(live) is None:
        remark = remark or "taken over"
    if live and change.result:
        found = {path: (old, new) for path, old, new in (*_dropped(live, change), *differences(live, change.result))}
        # Where a new value has a secret, an old one had its predecessor, which nobody has declared.
        rotates = any(MASK in mask(json.dumps(new)) for _, new in found.values())
        for path, (old, new) in found.items():
            unsafe = _FREE_TEXT.search(path) and old is not None and (rotates or new is None)
            lines += _lines(change.ref.kind, path, MASK if unsafe else old, new, mask)
    return [f"{_SIGNS[change.action]} {change.ref}" + f" ({remark})" * bool(remark), *lines]


def _dropped(live: Object, change: Change) -> Iterator[Difference]:
    """What `kubectl apply` last set and the manifest lacks. It goes in the takeover, which a dry run skips."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        before = captured(json.loads(annotation(live, LAST_APPLIED) or ""))
        yield from (d for d in _between(before, change.manifest, "") if d[2] is None and d[0] != "metadata.namespace")


def _lines(kind: str, path: str, old: Any, new: Any, mask: Callable[[str], str]) -> list[str]:
    sign = "+" if old is None else "-" if new is None else "~"
    was, now = (mask(value if isinstance(value, str) else json.dumps(value)) for value in (old, new))
    if (kind == "Secret" and path.startswith(("data", "stringData"))) or MASK in now:
        return [f"{sign}   {path}: {MASK}"]
    if sign == "~" and "\n" in was + now:
        changed = list(difflib.unified_diff(was.splitlines(), now.splitlines(), lineterm="", n=0))[2:]
        return [f"~   {path}:", *(f"{line[0]}     {_cut(line[1:])}" for line in changed if line[0] != "@")]
    return [f"{sign}   {path}: " + {"+": _cut(now), "-": _cut(was), "~": f"{_cut(was)} -> {_cut(now)}"}[sign]]


def _cut(text: str) -> str:
    return text[:_LONGEST_VALUE].replace("\n", "\\n") + "..." * (len(text) > _LONGEST_VALUE)
