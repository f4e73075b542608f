"""The server's refusals of an apply, explained. Nothing here does I/O."""

import re
from collections import defaultdict

from deployer.kube.client.api import ApiError
from deployer.kube.objects.model import Ref

_IMMUTABLE = re.compile(
    r"immutable|may not change|may not be changed|cannot change|cannot be changed|may not add or remove"
    r"|updates to statefulset spec for fields other than|can not be less than"
)
_MISSED = re.compile(r'([\w.]+) "([^"]+)" not found')
_MISSED_CLASS = re.compile(r"no (\w+Class) with name (\S+) was found")
_LONGEST = 600


def conflicts(error: ApiError) -> dict[str, list[str]]:
    """The fields that each other manager has set to something else."""
    fields = defaultdict(list)
    for cause in error.causes:
        if cause.get("reason") == "FieldManagerConflict" and (who := re.search(r'"(.*?)"', cause.get("message", ""))):
            fields[who[1]].append(str(cause.get("field")).removeprefix("."))
    return fields


def describe_conflicts(fields: dict[str, list[str]]) -> str:
    return "; ".join(f"`{manager}` has set {', '.join(paths)}" for manager, paths in fields.items())


def is_immutable(error: ApiError) -> bool:
    return error.code == 422 and bool(_IMMUTABLE.search(error.cause))


def explain(ref: Ref, error: ApiError) -> tuple[str, str]:
    """A stable word, and a message."""
    if fields := conflicts(error):
        advice = "Drop those fields from the manifest, or give them the same values"
        return "field-conflict", f"{ref} has a conflict with another manager: {describe_conflicts(fields)}. {advice}"
    if is_immutable(error):
        paths = [str(c.get("field")) for c in error.causes if _IMMUTABLE.search(str(c.get("message")))]
        advice = "Keep the old value, or give the object a new name, or have it deleted and made again"
        said = error.cause if len(error.cause) <= _LONGEST else error.cause.rpartition(": ")[2][:_LONGEST]
        return "immutable-field", f"{ref} cannot change its immutable {', '.join(paths) or 'field'}: {said}\n{advice}"
    if "duplicate entries for key" in error.cause:
        return error.reason, f"{ref}: {error.cause}\nOnly client-side apply allows that. Keep one of the entries"
    return error.reason, f"{ref}: {error.cause}"


def missed(error: ApiError) -> tuple[str, str] | None:
    """The kind and the name of another object that the server looked for, and did not find."""
    found = _MISSED.search(error.cause) or _MISSED_CLASS.search(error.cause)
    return (found[1], found[2]) if found else None
