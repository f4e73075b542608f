"""Reaching and replacing a single allocation."""

from deployer.targets.nomad import allocations
from deployer.targets.nomad.api import Api, Json
from deployer.targets.nomad.jobs import path_of


def address_of(allocation: Json, port: str) -> tuple[str, int] | None:
    """A port by its label, by the number inside the task, or by a number on the allocation's host."""
    resources = allocation.get("AllocatedResources") or {}
    shared = resources.get("Shared") or {}
    holders = [shared, *(resources.get("Tasks") or {}).values()]
    mapped = [(p["HostIP"], p) for p in shared.get("Ports") or []] + [
        (network["IP"], p)
        for holder in holders
        for network in holder.get("Networks") or []
        for p in (network.get("DynamicPorts") or []) + (network.get("ReservedPorts") or [])
    ]
    for host, found in mapped:
        if port in (found["Label"], str(found["Value"]), str(found.get("To"))):
            return host, found["Value"]
    return (mapped[0][0], int(port)) if mapped and port.isdecimal() else None


def replace_allocation(api: Api, allocation: Json, on_every_node: bool) -> None:
    evaluate = path_of(allocation["JobID"], "evaluate")
    if allocation["ClientStatus"] == "failed" and not on_every_node:
        # Nomad ignores a stop for an allocation that has ended.
        api.change("POST", evaluate, {"JobID": allocation["JobID"], "EvalOptions": {"ForceReschedule": True}}, None)
        return
    if allocation["ClientStatus"] not in allocations.ENDED:
        api.change("POST", f"allocation/{allocation['ID']}/stop", None, lambda: _told_to_stop(api, allocation["ID"]))


def evaluate(api: Api, job_id: str) -> None:
    """A system job gets no replacement until it is evaluated again."""
    api.change("POST", path_of(job_id, "evaluate"), {"JobID": job_id}, None)


def _told_to_stop(api: Api, allocation_id: str) -> bool | None:
    found = api.get(f"allocation/{allocation_id}")
    told = found is None or found["DesiredStatus"] != "run" or (found.get("DesiredTransition") or {}).get("Migrate")
    return True if told else None


def set_eligibility(api: Api, node_id: str, eligible: bool) -> None:
    node = api.get(f"node/{node_id}")
    # A drain that someone began meanwhile owns the flag now.
    if node and not node.get("DrainStrategy"):
        body = {"NodeID": node_id, "Eligibility": "eligible" if eligible else "ineligible"}
        api.change("POST", f"node/{node_id}/eligibility", body, None)
