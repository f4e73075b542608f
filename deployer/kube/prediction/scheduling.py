"""Whether a node could ever take a pod, were it empty. Nothing here does I/O."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from deployer.kube.objects import resources
from deployer.kube.objects.model import Object, dig, entries, labels_of, mapping, name_of
from deployer.kube.objects.selectors import holds, values_of

# Taints that come and go with a node's condition, or while it starts.
_PASSING = re.compile(r"^node\.(cloudprovider\.)?kubernetes\.io/|not-?ready|uninitialized|startup", re.I)
_HARDWARE = ("cpu", "memory", "ephemeral-storage")


class Unschedulable(NamedTuple):
    text: str
    needs_hardware: bool = False  # no label, taint or device plugin would help


def unschedulable(spec: Object, nodes: Sequence[Object]) -> Unschedulable | None:
    """None also for a pod that the default scheduler does not place, and for a cluster with no nodes yet."""
    by_default = spec.get("schedulerName") in (None, "", "default-scheduler")
    if not nodes or not by_default or spec.get("nodeName") or spec.get("schedulingGates"):
        return None
    if not (matching := [node for node in nodes if _is_selected(spec, node)]):
        return Unschedulable(
            f"{len(nodes)} node(s) didn't match Pod's node affinity/selector: {_describe_selection(spec)}"
        )
    if not (tolerated := [node for node in matching if not any(map(_lasts, _untolerated(spec, node)))]):
        taints = sorted({_describe_taint(t) for node in matching for t in _untolerated(spec, node) if _lasts(t)})
        return Unschedulable(
            f"{len(matching)} node(s) had untolerated taint {', '.join(taints)}, and no other node matches"
        )
    return _too_large(resources.total(spec, "requests"), tolerated)


def has_a_node(daemon_spec: Object, nodes: Sequence[Object]) -> bool:
    return any(_is_selected(daemon_spec, node) and not any(_untolerated(daemon_spec, node)) for node in nodes)


def _size(node: Object) -> resources.Amounts:
    """Devices are not allocatable while their plugin restarts, but stay in the capacity."""
    devices = {name: amount for name, amount in resources.amounts(node, "status", "capacity").items() if "/" in name}
    return resources.amounts(node, "status", "allocatable") | devices


def _too_large(requests: resources.Amounts, nodes: Sequence[Object]) -> Unschedulable | None:
    sizes = list(map(_size, nodes))
    lacking = [{name for name, amount in requests.items() if amount > size.get(name, 0)} for size in sizes]
    if not all(sizes) or not all(lacking):
        return None
    needs_hardware = all(names.intersection(_HARDWARE) for names in lacking)
    if not (everywhere := sorted(set.intersection(*lacking))):
        asked = " and ".join(f"{resources.show(n, requests[n])} of {n}" for n in sorted(set.union(*lacking)))
        short = ", ".join(f"Insufficient {name}" for name in sorted(set.union(*lacking)))
        return Unschedulable(
            f"{short}: a pod requests {asked}, and no one node that it may use has that", needs_hardware
        )
    parts = []
    for name in everywhere:
        largest = max(size.get(name, Decimal(0)) for size in sizes)
        most = resources.show(name, largest)
        if most.endswith("Ki"):  # as nodes report their memory
            most += f" ({largest / 2**30:.1f}Gi)"
        asked = resources.show(name, requests[name])
        parts.append(f"Insufficient {name}: a pod requests {asked}, and the largest node that it may use has {most}")
    return Unschedulable("; ".join(parts), needs_hardware)


def _terms(spec: Object) -> list[Object]:
    required = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    return entries(required, "nodeSelectorTerms")


def _is_selected(spec: Object, node: Object) -> bool:
    labels, fields = labels_of(node), {"metadata.name": name_of(node)}

    def meets(term: Object) -> bool:
        results = [holds(test, labels) for test in entries(term, "matchExpressions")]
        results += [holds(test, fields) for test in entries(term, "matchFields")]
        return bool(results) and all(results)

    selected = all(labels.get(key) == (value or "") for key, value in mapping(spec, "nodeSelector").items())
    return selected and (not _terms(spec) or any(map(meets, _terms(spec))))


def _describe_selection(spec: Object) -> str:
    def describe(test: Object) -> str:
        values = f" ({', '.join(values_of(test))})" if values_of(test) else ""
        return f"{test.get('key')} {test.get('operator')}{values}"

    tests = (entries(term, "matchExpressions") + entries(term, "matchFields") for term in _terms(spec))
    affinity = " or ".join(" and ".join(map(describe, term)) for term in tests)
    return ", ".join(filter(None, [*(f"{k}={v}" for k, v in mapping(spec, "nodeSelector").items()), affinity]))


def _untolerated(spec: Object, node: Object) -> Iterator[Object]:
    # The ExtendedResourceToleration plugin lets a pod onto nodes that are tainted with a device that it asks for.
    devices = [{"key": name, "operator": "Exists"} for name in resources.total(spec, "requests") if "/" in str(name)]
    for taint in entries(node, "spec", "taints"):
        tolerated = any(_tolerates(toleration, taint) for toleration in (*entries(spec, "tolerations"), *devices))
        if taint["effect"] != "PreferNoSchedule" and not tolerated:
            yield taint


def _tolerates(toleration: Object, taint: Object) -> bool:
    applies = all(toleration.get(key) in (None, "", taint[key]) for key in ("key", "effect"))
    by_value = toleration.get("operator") in (None, "", "Equal")
    return applies and (not by_value or (toleration.get("value") or "") == taint.get("value", ""))


def _lasts(taint: Object) -> bool:
    return not _PASSING.search(taint["key"])


def _describe_taint(taint: Object) -> str:
    value = f"={taint['value']}" if taint.get("value") else ""
    return f"{taint['key']}{value}:{taint['effect']}"
