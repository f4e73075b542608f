"""What a status says outside its conditions: phases, flags, counts and error messages."""

import re
from collections.abc import Iterator

from deployer.kube.health.custom import words
from deployer.kube.health.custom.definition import Definition
from deployer.kube.health.custom.signs import Sign, holds_conditions, parts
from deployer.kube.health.custom.words import Meaning
from deployer.kube.objects.model import Object, dig, explain

_STATES = {"phase", "state", "status", "health", "result", "stage", "condition", "progress", "verdict", "outcome"}
_FLAGS = words.vocabulary("ready healthy available valid synced reconciled succeeded success accepted compliant pass")
_STEPS = words.vocabulary("applied deployed initialized installed provisioned")  # true of a broken object too
_LACKING = {"unavailable", "unready", "unhealthy", "degraded"}
_NOTHING = {"", "0", "false", "none", "nil", "<nil>", "null", "ok", "n/a", "-"}
_PRESENT = {"ready", "available", "healthy", "updated"}
_WANTED = {"desired", "expected", "total", "target"}
_QUALIFIERS = {*_PRESENT, *_WANTED, "current", "count", "number", "scheduled"}
_SIZES = ("replicas", "instances", "size", "members", "nodes")
_ONE_OFF = {"run", "job", "workflow", "backup", "restore", "snapshot", "migration", "build", "experiment", "test"}
_RATIO = re.compile(r"(\d+) ?/ ?(\d+)")
_LONGEST = 300


def read(item: Object, definition: Definition) -> Iterator[Sign]:
    status, one_off = item["status"], runs_to_completion(item["kind"])
    for path, part in parts(status):
        for key, value in part.items():
            if not _is_conditions(key, value) and (sign := _read_field((*path, key), value, part, one_off)):
                yield sign
        yield from _counts(path, part)
    for column in definition.columns:
        value = None if column.condition else column.value(item)
        if value is not None and (found := _meaning_of_value(value, one_off)):
            yield Sign(found, f"{column.name} is {value}{_why(status)}", overall=True)
    yield from _replicas(item, definition)


def _is_conditions(key: str, value: object) -> bool:
    return holds_conditions(key) and not isinstance(value, str)


def runs_to_completion(kind: str) -> bool:
    """For such a kind `Running` is not the goal."""
    name = words.split(kind)
    return bool(name) and name[-1] in _ONE_OFF and {"cron", "scheduled", "session", "streaming"}.isdisjoint(name)


def _read_field(path: tuple[str, ...], value: object, part: Object, one_off: bool) -> Sign | None:
    name, top = words.split(path[-1]), len(path) == 1
    if not name or value in (None, "", [], {}) or not _WANTED.isdisjoint(name):
        return None
    text = f"{'.'.join(path)} is {str(value)[:_LONGEST]}"
    past = any(words.split(key)[:1] == ["last"] for key in path)
    if name[-1] in _STATES and type(value) is int and _is_complaint(explain(part)):
        return Sign(Meaning.BAD, text + _why(part), weak=True)  # only the reason says what the number means
    if (name[-1] in _STATES or "".join(name) in _FLAGS) and isinstance(value, str) and words.truth(value) is None:
        found = _meaning_of_value(value, one_off) if top or value.lower() != "unknown" else None
        sums_up = top or (len(path) == 2 and _STATES.issuperset(words.split(path[0])))
        overall = sums_up and len(name) == 1 and name != ["progress"]
        weak = not overall and (found is not Meaning.BAD or past)
        return Sign(found, text + _why(part), overall, weak) if found else None
    if _is_flag(name, value) or (not {*_FLAGS, *_SIZES}.isdisjoint(name) and _RATIO.fullmatch(str(value))):
        found, overall = _meaning_of_value(value, one_off), top and len(name) == 1
        return Sign(found, text + _why(part), overall, weak=not overall) if found else None
    if top and isinstance(value, bool) and (sign := _read_switch(name, value, text + _why(part))):
        return sign
    if top and _counts_what_lacks(name, value):
        return Sign(Meaning.WAITING, text)
    if _reports_errors(name, value):
        return Sign(Meaning.BAD, text, weak=past or not top or type(value) is int)
    if top and name[-1] in ("message", "reason") and words.meaning(value) is Meaning.BAD:
        return Sign(Meaning.BAD, text, weak=True)
    if path[-2:] in (("waiting", "reason"), ("terminated", "reason")) and words.meaning(value) is Meaning.BAD:
        return Sign(Meaning.BAD, text, weak=True)  # a copy of a container's state
    return None


def _read_switch(name: list[str], value: bool, text: str) -> Sign | None:
    """A boolean such as `provisioned` or `degraded`."""
    if "".join(name) in _STEPS:
        return Sign(Meaning.GOOD if value else Meaning.WAITING, text, weak=True)
    bad = value and words.meaning(" ".join(name)) is Meaning.BAD and not words.names_an_error(" ".join(name))
    return Sign(Meaning.BAD, text, weak=len(name) > 1) if bad else None


def _counts_what_lacks(name: list[str], value: object) -> bool:
    """As `unavailableReplicas` or `notReadyNodes` does, with a number or a list."""
    lacking = not _LACKING.isdisjoint(name) or {"not", "ready"} <= set(name)
    return lacking and "max" not in name and (isinstance(value, list) or (type(value) is int and value > 0))


def _is_complaint(text: str) -> bool:
    return words.meaning(text) is Meaning.BAD or "warning" in words.split(text)


def _is_flag(name: list[str], value: object) -> bool:
    """`upgradeAvailable: false` is no lack of health."""
    return words.truth(value) is not None and name[-1] in _FLAGS and (len(name) == 1 or name[-1] != "available")


def _reports_errors(name: list[str], value: object) -> bool:
    about_errors = name[0] in words.ERRORS or name[-1] in words.ERRORS or name[:2] == ["last", "error"]
    setting = not {"time", "timestamp", "at", "domain", "domains", "policy", "threshold", "limit"}.isdisjoint(name)
    return about_errors and not setting and not _is_nothing(value)


def _is_nothing(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_nothing, value.values()))
    return not value or str(value).lower() in _NOTHING


def _meaning_of_value(value: object, one_off: bool) -> Meaning | None:
    if (flag := words.truth(value)) is not None:
        return Meaning.GOOD if flag else Meaning.WAITING
    if ratio := _RATIO.fullmatch(str(value)):
        return Meaning.GOOD if int(ratio[1]) >= int(ratio[2]) else Meaning.WAITING
    if one_off and str(value).lower() in words.UNDER_WAY:
        return Meaning.WAITING
    if str(value).lower() == "warning":  # as the whole state, it stands in place of acceptance
        return Meaning.BAD
    if not isinstance(value, str):
        return None
    denies = "not" in words.split(value) and not words.says_not_in_use(value)
    return words.meaning(value) or (Meaning.WAITING if denies else None)


def _why(part: Object) -> str:
    said = explain(part) or next((v for k, v in part.items() if k.endswith(("Message", "Reason")) and v), "")
    return f": {str(said)[:_LONGEST]}" if said else ""


def _counts(path: tuple[str, ...], part: Object) -> Iterator[Sign]:
    """Pairs such as `readyNodes` and `nodes`, `currentHealthy` and `desiredHealthy`, or `ready` and `size`."""
    numbers = {key: value for key, value in part.items() if type(value) is int}
    totals = {_noun(key): key for key in sorted(numbers, key=_is_goal) if _is_goal(key) or _is_plain(key)}
    for key, count in numbers.items():
        if _PRESENT.isdisjoint(words.split(key)) or _is_goal(key):
            continue
        nouns = [_noun(key)] if _noun(key) else ["", *_SIZES, *(_noun(total) for total in numbers if _is_goal(total))]
        if total := next((totals[noun] for noun in nouns if noun in totals), None):
            found = Meaning.GOOD if count >= numbers[total] else Meaning.WAITING
            yield Sign(found, f"{'.'.join((*path, key))} is {count} of {numbers[total]}", weak=bool(path))
        elif count == 0 and not path and key in ("readyReplicas", "availableReplicas"):
            yield Sign(Meaning.WAITING, f"{key} is 0", weak=True)


def _noun(key: str) -> str:
    return "".join(word for word in words.split(key) if word not in _QUALIFIERS)


def _is_goal(key: str) -> bool:
    return not _WANTED.isdisjoint(words.split(key))


def _is_plain(key: str) -> bool:
    return {*_PRESENT, "current"}.isdisjoint(words.split(key))


def _replicas(item: Object, definition: Definition) -> Iterator[Sign]:
    """The count that the spec asks for. Controllers leave out a count that is zero."""
    for noun in _SIZES:
        wanted, status = dig(item, "spec", noun), item["status"]
        keys = [f"ready{noun.title()}", f"available{noun.title()}"]
        key = next((key for known in (status, definition.status_fields) for key in keys if key in known), None)
        if key and type(wanted) is int and type(count := status.get(key, 0)) is int:
            found = Meaning.GOOD if count >= wanted else Meaning.WAITING
            if key in status or found is Meaning.WAITING:
                yield Sign(found, f"{key} is {count} of {wanted}", weak=key not in status)
