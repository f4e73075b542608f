"""Signs that a cluster adds nodes on demand. Nomad's API does not show the autoscaler's cluster policies."""

import re
from collections.abc import Iterable
from functools import partial

from deployer.targets.nomad.client.api import Api
from deployer.targets.nomad.model.job import Job, Json, groups, images

NODE_ARRIVES_WITHIN = 300.0
_AUTOSCALER = re.compile(r"auto[-_]?scaler", re.IGNORECASE)
_MOST_NODES_READ = 10


def is_autoscaler(job: Job) -> bool:
    return any(map(_AUTOSCALER.search, (job["ID"], *groups(job), *map(images, groups(job).values()))))


def runs_an_autoscaler(api: Api) -> bool:
    """By the names of the jobs and groups in every namespace that the token may list."""
    listed = api.read_briefly(api.within("*", api.region).jobs.get_jobs) or []
    return any(
        _AUTOSCALER.search(name)
        for job in listed
        if job["Status"] != "dead"
        for name in (job["ID"], *((job.get("JobSummary") or {}).get("Summary") or {}))
    )


def may_add_nodes(api: Api, nodes: Iterable[Json]) -> bool:
    """One node of each kind is read, for a cloud's fingerprint."""
    kinds = {(node["Datacenter"], node.get("NodePool"), node["NodeClass"]): node["ID"] for node in nodes}
    if runs_an_autoscaler(api) or len(kinds) > _MOST_NODES_READ:
        return True
    samples = (api.read_briefly(partial(api.node.get_node, node_id)) for node_id in kinds.values())
    return any("platform." in name for node in samples for name in node["Attributes"])
