"""Quantities, and what a pod asks for as the scheduler and a quota count it. Nothing here does I/O."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from deployer.kube.objects.model import Object, dig, entries, mapping

Amounts = dict[str, Decimal]

POD_COUNTS = ("pods", "count/pods")  # lines of a quota
_POD_LINE = re.compile(r"(limits\.)?(cpu|memory|ephemeral-storage)|hugepages-.+|requests\..+")
_QUANTITY = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2}|[KMGTPE]i|[numkMGTPE])?")
_BINARY = {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {unit: Decimal(1000) ** power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}


def quantity(text: Any) -> Decimal:
    """0 for what is no quantity: the server says what is wrong with that.

    The `kubernetes` package parses these too, but importing any part of it adds 0.08 s to a run.
    """
    if not (found := _QUANTITY.fullmatch(str(text).strip())):
        return Decimal(0)
    unit = found[2] or ""
    return Decimal(found[1]) * (_BINARY.get(unit) or _DECIMAL.get(unit) or Decimal(f"1{unit}"))


def is_same_quantity(one: Any, other: Any) -> bool:
    return all(_QUANTITY.fullmatch(str(text).strip()) for text in (one, other)) and quantity(one) == quantity(other)


def show(resource: str, amount: Decimal) -> str:
    """Exactly, and in the largest unit that allows it."""
    is_bytes = re.search("memory|storage|hugepages", resource)
    units = [*reversed(_BINARY.items()), *((unit, _DECIMAL[unit]) for unit in "TGMk")] if is_bytes and amount else []
    for unit, size in (*units, ("", Decimal(1)), ("m", _DECIMAL["m"])):
        if amount / size == int(amount / size):
            return f"{int(amount / size)}{unit}"
    return f"{amount.normalize():f}"


def amounts(holder: Any, *path: str) -> Amounts:
    return {name: quantity(text) for name, text in mapping(holder, *path).items()}


def total(spec: Object, side: str) -> Amounts:
    """A pod's `requests` or `limits`. Init containers run one at a time, each beside the sidecars before it."""
    running: Amounts = defaultdict(Decimal)
    peak: Amounts = defaultdict(Decimal)
    for container in entries(spec, "initContainers"):
        for name, amount in _stated(container, side).items():
            peak[name] = max(peak[name], running[name] + amount)
            if container.get("restartPolicy") == "Always":
                running[name] += amount
    for container in entries(spec, "containers"):
        for name, amount in _stated(container, side).items():
            running[name] += amount
    found = {name: max(running[name], peak[name]) for name in running} | amounts(spec, "resources", side)
    for name, amount in amounts(spec, "overhead").items():
        if side == "requests" or found.get(name):
            found[name] = found.get(name, Decimal(0)) + amount
    return found


def _stated(container: Object, side: str) -> Amounts:
    """A limit stands for a request that is left out."""
    return amounts(container, "resources", "limits") | amounts(container, "resources", side)


def charge(spec: Object, line: str) -> Decimal:
    """What one pod counts against a line of a quota, such as `limits.cpu`."""
    if line in POD_COUNTS:
        return Decimal(1)
    if not _POD_LINE.fullmatch(line):
        return Decimal(0)
    side = "limits" if line.startswith("limits.") else "requests"
    return total(spec, side).get(line.removeprefix(f"{side}."), Decimal(0))


def with_defaults(spec: Object, limit_ranges: Sequence[Object]) -> Object:
    """As the namespace's LimitRanges complete it."""
    rules = [rule for item in limit_ranges for rule in entries(item, "spec", "limits")]
    requests: Object = {}
    limits: Object = {}
    for rule in (rule for rule in rules if dig(rule, "type") == "Container"):
        default = mapping(rule, "max") | mapping(rule, "default")
        limits = default | limits
        requests = mapping(rule, "min") | default | mapping(rule, "defaultRequest") | requests

    def completed(container: Object) -> Object:
        own_requests, own_limits = (mapping(container, "resources", side) for side in ("requests", "limits"))
        resources = {"requests": requests | own_limits | own_requests, "limits": limits | own_limits}
        return {**container, "resources": resources}

    return spec | {key: list(map(completed, entries(spec, key))) for key in ("initContainers", "containers")}
