"""A change as lines for people: the live object against the server's dry run. Nothing here does I/O."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from deployer.contracts.context import Context
from deployer.contracts.values import Version
from deployer.kube.kinds.base import Action, Change
from deployer.kube.objects.model import Object
from deployer.kube.objects.ownership import Owner, captured, contains
from deployer.report.masking import MASK
from deployer.secret_fields import SecretFields, SecretValues

_LONGEST_VALUE = 200
_FREE_TEXT = re.compile(r"^(binary)?[dD]ata\b|\.(env|args|command)\b")
_SECRET_DATA = ("data", "stringData")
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


def secret_fields(context: Context, manifests: Iterable[Object] = ()) -> SecretFields:
    """For the objects that the plan renders now. A Secret's data is never shown, and need not be recorded."""
    return SecretFields(context, [_without_secret_data(manifest) for manifest in manifests])


def _without_secret_data(item: Object) -> Object:
    return {key: value for key, value in item.items() if item["kind"] != "Secret" or key not in _SECRET_DATA}


def change_lines(change: Change, fields: SecretFields, to: Version | None = None) -> list[str]:
    """`to` is the stored version that the change comes from, if it is not what the plan renders now."""
    if change.action is Action.NONE:
        return []
    live, remark, lines = change.live, change.remark, []
    if live and Owner.of(live) is None:
        remark = remark or "taken over"
    # Where the server could not try the change, the manifest is compared with the one before it.
    was, now = (live, change.result) if live and change.result else (change.previous or live, change.manifest)
    if was:
        before, after = fields.values_in(was), fields.values_in(now, to) if to else fields.today
        for path, old, new in differences(was, now):
            by_default = was is live and now is not change.result and (new is None or contains(old, new))
            lines += [] if by_default else _field_lines(change.ref.kind, path, (old, before), (new, after))
    return [f"{_SIGNS[change.action]} {change.ref}" + (f" ({remark})" if remark else ""), *lines]


def _field_lines(kind: str, path: str, was: tuple[Any, SecretValues], now: tuple[Any, SecretValues]) -> list[str]:
    (old, before), (new, after) = was, now
    sign = "+" if old is None else "-" if new is None else "~"
    # What goes may have been put there by hand, and then nobody knows whether it is a secret.
    hidden = (kind == "Secret" and path.startswith(_SECRET_DATA)) or (sign == "-" and _FREE_TEXT.search(path))
    start = f"{sign}   {after.path(before.path(path))}:"
    if not hidden and isinstance(old, str) and isinstance(new, str) and "\n" in old + new:
        changed = [f"{mark}     {_cut(line)}" for mark, line in before.lines(old, new, after, context=0)]
        return [start, *changed] if changed else [f"{start} {MASK}"]
    old_text, new_text = _cut(before.text(old)), after.text(new)
    if hidden or MASK in new_text:
        return [f"{start} {MASK}"]
    return [f"{start} " + {"+": _cut(new_text), "-": old_text, "~": f"{old_text} -> {_cut(new_text)}"}[sign]]


def _cut(text: str) -> str:
    return text[:_LONGEST_VALUE].replace("\n", "\\n") + ("..." if len(text) > _LONGEST_VALUE else "")
