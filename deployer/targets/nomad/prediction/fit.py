"""From the scheduler's reasons for not placing a group, and the list of nodes, to whether that can change."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase

from deployer.targets.nomad.model import placement
from deployer.targets.nomad.model.job import (
    Job,
    Json,
    count_of,
    group_updates,
    groups,
    long_running_tasks,
    on_every_node,
    tasks_of,
)

_UNITS = {"memory": "MB of memory", "cpu": "MHz of CPU", "cores": "reserved cores", "disk": "MB of disk"}
# What the scheduler filters by although it depends on other allocations, or on a service that comes and goes.
_TAKEN = ("distinct_hosts", "distinct_property")
_TRANSIENT = ("attr.consul.", "attr.vault.")


class Shortage(Enum):
    SIZE = auto()  # no node is that large
    MATCH = auto()  # no node is of that kind
    NODE = auto()  # one that may do is out of service
    ROOM = auto()  # other allocations are in the way


@dataclass(frozen=True)
class PlacementFailure:
    shortage: Shortage
    message: str


def unplaced(job: Job, plan: Json) -> dict[str, Json]:
    """The scheduler's metrics for each group that the plan could not place."""
    failures: dict[str, Json] = plan.get("FailedTGAllocs") or {}
    if not on_every_node(job):
        return failures
    effects = group_updates(plan).values()
    kept = ("Place", "Canary", "DestructiveUpdate", "InPlaceUpdate", "Ignore")
    if any(numbers.get(key) for numbers in effects for key in kept):  # nodes that a constraint rules out are normal
        return {name: metric for name, metric in failures.items() if placement.lacks_room(metric)}
    return {name: failures.get(name, {}) for name, group in groups(job).items() if count_of(group)}


def failure_of(job: Job, name: str, metric: Json, nodes: Sequence[Json]) -> PlacementFailure | None:
    """None in doubt."""
    group, pool = groups(job)[name], metric.get("NodePool") or job.get("NodePool") or "all"
    in_pool = [node for node in nodes if pool in ("all", node.get("NodePool", "default"))]
    filters = list(metric.get("ConstraintFiltered") or {})
    # An empty pool is one that is scaled to zero. A rollout itself frees a CSI volume, or makes room in a quota.
    if not in_pool or metric.get("QuotaExhausted") or any("CSI" in reason for reason in filters):
        return None
    datacenters = job.get("Datacenters") or ["*"]
    near = [node for node in in_pool if any(fnmatchcase(node["Datacenter"], wanted) for wanted in datacenters)]
    start = f"Nomad cannot place group {name}"
    if not near:
        there = ", ".join(sorted({node["Datacenter"] for node in in_pool}))
        whose = "the nodes" if len(in_pool) == len(nodes) else f"the nodes of the pool {pool}"
        asked = ", ".join(datacenters)
        return PlacementFailure(
            Shortage.MATCH, f"{start}: it asks for the datacenter {asked}, and {whose} are in {there}"
        )
    needed = demand(group)
    large = [node for node in near if all(needed[key] <= has for key, has in _capacity(node).items())]
    if not large:
        return PlacementFailure(Shortage.SIZE, f"{start}: {_too_large(needed, near)}")
    said, absent = f"Nomad {placement.explain({name: metric})}", [node for node in large if _out_of_service(node)]
    if absent:
        more = f", and {len(absent) - 1} more are out of service" if absent[1:] else ""
        said += f"; the node {absent[0]['Name']} is {_out_of_service(absent[0])}{more}"
    if placement.lacks_room(metric) or any(reason.startswith(_TAKEN) for reason in filters):
        return PlacementFailure(Shortage.ROOM, f"{said}; one allocation needs {_amounts(needed)}")
    if not filters:
        return PlacementFailure(Shortage.NODE, said) if len(absent) == len(large) else None
    may_pass = bool(absent) or any(part in reason for reason in filters for part in _TRANSIENT)
    if "missing drivers" in filters:
        drivers = sorted({task["Driver"] for task in tasks_of(group) if task.get("Driver")})
        said += f"; it needs the driver {', '.join(drivers)}" if drivers else ""
        may_pass |= any(all(_has_driver(node, driver) for driver in drivers) for node in near)
    if any("host volumes" in reason for reason in filters):
        sources = sorted(v["Source"] for v in (group.get("Volumes") or {}).values() if v.get("Type") == "host")
        said += f"; it needs the host volume {', '.join(sources)}"
        if any(all(_may_have(node, source) for source in sources) for node in near if node not in absent):
            return None  # its claim may be one that the rollout gives up
    return PlacementFailure(Shortage.NODE if may_pass else Shortage.MATCH, said)


def demand(group: Job) -> dict[str, int]:
    """The least that one allocation takes, with Nomad's defaults."""

    def of(task: Job) -> dict[str, int]:
        given = task.get("Resources") or {}
        cores = given.get("Cores") or 0
        return {"memory": given.get("MemoryMB") or 300, "cpu": 0 if cores else given.get("CPU") or 100, "cores": cores}

    each, lasting = {task["Name"]: of(task) for task in tasks_of(group)}, long_running_tasks(group)
    found = {
        key: max([sum(each[name][key] for name in lasting), *(one[key] for one in each.values())])
        for key in ("memory", "cpu", "cores")
    }
    disk = (group.get("EphemeralDisk") or {}).get("SizeMB")
    return found | {"disk": 300 if disk is None else disk}


def shrinks(job: Job, live: Job) -> bool:
    """Whether the rollout may give up room, or a static port, that a later part of it could use."""
    new = groups(job)
    return any(
        name not in new
        or count_of(new[name]) < count_of(old)
        or any(amount < demand(old)[key] for key, amount in demand(new[name]).items())
        or not _static_ports(old) <= _static_ports(new[name])
        for name, old in groups(live).items()
    )


def _static_ports(group: Job) -> set[int]:
    return {port["Value"] for network in group.get("Networks") or [] for port in network.get("ReservedPorts") or []}


def _capacity(node: Json) -> dict[str, int]:
    """Without what a node does not report."""
    total, reserved = node.get("NodeResources") or {}, node.get("ReservedResources") or {}
    fields = {"memory": ("Memory", "MemoryMB"), "cpu": ("Cpu", "CpuShares"), "disk": ("Disk", "DiskMB")}
    found = {
        key: has - ((reserved.get(part) or {}).get(field) or 0)
        for key, (part, field) in fields.items()
        if (has := (total.get(part) or {}).get(field))
    }
    cores = (total.get("Cpu") or {}).get("TotalCpuCores")
    return found | ({"cores": cores} if cores else {})


def _too_large(needed: dict[str, int], nodes: Sequence[Json]) -> str:
    most = {key: max(_capacity(node).get(key, amount) for node in nodes) for key, amount in needed.items()}
    if over := {key: amount for key, amount in needed.items() if amount > most[key]}:
        largest = _amounts({key: most[key] for key in over})
        return f"one allocation needs {_amounts(over)}, and the largest node has {largest}"
    return f"one allocation needs {_amounts(needed)}, and no node has all of that"


def _amounts(amounts: dict[str, int]) -> str:
    return ", ".join(f"{amount:,} {_UNITS[key]}" for key, amount in amounts.items() if amount)


def _out_of_service(node: Json) -> str | None:
    if node["Status"] != "ready":
        return str(node["Status"])
    if node.get("Drain"):
        return "draining"
    return None if node["SchedulingEligibility"] == "eligible" else "ineligible"


def _may_have(node: Json, source: str) -> bool:
    """With `per_alloc` the name has a suffix. Older servers list no volumes."""
    return "HostVolumes" not in node or any(name.partition("[")[0] == source for name in node["HostVolumes"] or {})


def _has_driver(node: Json, driver: str) -> bool:
    """Healthy or not."""
    return bool((node.get("Drivers") or {}).get(driver, {}).get("Detected"))
