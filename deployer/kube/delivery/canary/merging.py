"""Taking the canaries' changes out of a value that someone else has edited since. Nothing here does I/O."""

import json
from typing import Any

_IDENTITY = ("name", "mountPath", "containerPort")  # of an item in the lists of a pod's spec


def reverted(was: Any, made: Any, now: Any) -> Any:
    """`now` without the change from `was` to `made`. None stands for a field that is absent."""
    if now == made:
        return was
    if was == made or now is None:
        return now
    if all(isinstance(value, dict | None) for value in (was, made, now)):
        was, made = was or {}, made or {}
        merged = {key: reverted(was.get(key), made.get(key), now.get(key)) for key in {**was, **now}}
        return {key: value for key, value in merged.items() if value is not None}
    if not isinstance(now, list):
        return now
    keyed = [_keyed(items or []) for items in (was, made, now)]
    # Words such as a command's have no identity, so an edit cannot be told from the change that it was made to.
    return was if None in keyed else list(reverted(*keyed).values()) or None


def _keyed(items: list[Any]) -> dict[str, Any] | None:
    if not all(isinstance(item, dict) for item in items):
        return None
    found = {json.dumps({key: i[key] for key in _IDENTITY if key in i} or i, sort_keys=True): i for i in items}
    return found if len(found) == len(items) else None
