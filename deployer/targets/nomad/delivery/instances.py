"""Reaching and replacing a single allocation."""

from deployer.contracts.context import Context
from deployer.contracts.values import Fence, Instance, Observation, State
from deployer.errors import Failed
from deployer.targets.nomad.client.api import Api, segment
from deployer.targets.nomad.client.jobs import Jobs
from deployer.targets.nomad.model import allocations
from deployer.targets.nomad.model.allocations import ENDED
from deployer.targets.nomad.model.job import Json, on_every_node


def allocation_of(api: Api, instance: Instance) -> Json:
    if (found := api.read(lambda: api.allocation.get_allocation(instance.id))) is None:
        raise Failed("instance-gone", f"{instance.label} has gone")
    return dict(found)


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


def recreate(jobs: Jobs, context: Context, allocation: Json) -> None:
    api, job_id, label = jobs.api, allocation["JobID"], allocations.label(allocation)
    everywhere = on_every_node(allocation["Job"])

    def evaluate(**options: bool) -> None:
        body = {"JobID": job_id, "EvalOptions": options}  # python-nomad's `evaluate_job` takes no options
        api.write(lambda: api.job.request(segment(job_id), "evaluate", method="post", json=body))

    def look() -> Observation:
        placed = jobs.allocations(job_id)
        if everywhere and any(a["ID"] == allocation["ID"] and a["ClientStatus"] not in ENDED for a in placed):
            return Observation(State.PROGRESSING, f"waiting for {label} to end")
        if not everywhere and any(a["ID"] == allocation["ID"] for a in allocations.wanted(placed)):
            return Observation(State.BLOCKED, f"Nomad has not yet replaced {label}", "recreate-failed")
        return Observation(State.HEALTHY, f"{label} is stopped")

    if allocation["ClientStatus"] not in ENDED:
        api.write(
            lambda: api.allocation.stop_allocation(allocation["ID"]), lambda: _told_to_stop(api, allocation["ID"])
        )
    elif not everywhere:
        evaluate(ForceReschedule=True)  # Nomad ignores a stop for an allocation that has ended
    context.wait(look, jobs.signals(job_id))
    if everywhere:
        evaluate()  # a system job gets no replacement until then


def fences_for(api: Api, allocation: Json) -> list[Fence]:
    """A system job has to come back on the same node."""
    node = None if on_every_node(allocation["Job"]) else api.read(lambda: api.node.get_node(allocation["NodeID"]))
    eligible = node and node["SchedulingEligibility"] == "eligible"
    return [Fence(node["ID"], f"ineligible flag on the node {node['Name']}")] if node and eligible else []


def _told_to_stop(api: Api, allocation_id: str) -> bool | None:
    found = api.read(lambda: api.allocation.get_allocation(allocation_id))
    told = found is None or found["DesiredStatus"] != "run" or (found.get("DesiredTransition") or {}).get("Migrate")
    return True if told else None


def set_eligibility(api: Api, node_id: str, eligible: bool) -> None:
    node = api.read(lambda: api.node.get_node(node_id))
    # A drain that someone began meanwhile owns the flag now.
    if node and not node.get("DrainStrategy"):
        api.write(lambda: api.node.eligible_node(node_id, eligible=eligible))
