"""The results of a job's service checks, from Nomad's clients and from Consul."""

from collections.abc import Sequence

from deployer.errors import Refused, Transient
from deployer.targets.nomad.client.api import Api, Rejected
from deployer.targets.nomad.client.consul import Consul, as_results
from deployer.targets.nomad.model import allocations
from deployer.targets.nomad.model.job import Job, Json, groups, is_batch, service_checks
from deployer.targets.nomad.model.snapshot import Snapshot

_MOST_RECHECKED = 100  # of the allocations that a deployment has found healthy
_MOST_IN_A_QUERY = 200
_REGISTERS_WITHIN = 30.0


class ServiceChecks:
    def __init__(self, api: Api, consul: Consul) -> None:
        self._api = api
        self._consul = consul
        self._consul_trouble: str | None = None
        self.unseen: list[str] = []  # at the last look: what neither Nomad nor deployer could check

    def results(self, snapshot: Snapshot) -> dict[str, list[Json]]:
        """By allocation."""
        self.unseen, job = [], snapshot.job or {}
        running = [a for a in allocations.wanted(snapshot.allocations) if a["ClientStatus"] == "running"]
        judged = {a["ID"] for a in running if (a.get("DeploymentStatus") or {}).get("Healthy")}
        own = [a for a in running if _declared(job, a, "nomad")]
        skipped = [a["ID"] for a in own if a["ID"] in judged][_MOST_RECHECKED:]
        found = {a["ID"]: self._from_nomad(a["ID"]) for a in own if a["ID"] not in skipped}
        current = [a for a in running if a["JobVersion"] == job["Version"] and not is_batch(job)]
        for name, group in groups(job).items():
            if members := [a for a in current if a["TaskGroup"] == name and service_checks(group, "consul")]:
                for allocation_id, results in self._from_consul(group, members, judged, snapshot.now).items():
                    found[allocation_id] = [*found.get(allocation_id, []), *results]
        return found

    def _from_nomad(self, allocation_id: str) -> list[Json]:
        """One attempt, since the allocation's node answers this, and may be down. python-nomad has no named call."""
        client = self._api.client.allocation
        try:
            results = self._api.find(lambda: client.request(allocation_id, "checks", method="get").json()) or {}
        except (Rejected, Transient) as error:
            return [{"Check": "results", "Status": "pending", "Output": str(error)}]
        return [result for result in results.values() if result.get("Mode") != "readiness"]  # on_update = "ignore"

    def _from_consul(self, group: Job, members: Sequence[Json], judged: set[str], now: float) -> dict[str, list[Json]]:
        declared = service_checks(group, "consul")
        if all(check.get("OnUpdate") == "ignore" for check in declared):
            return {}
        listed, results = self._ask_consul(group, [a["ID"] for a in members]), {}
        for allocation in members:
            found = [check for check in listed if allocation["ID"] in check["ServiceID"]]
            results[allocation["ID"]] = as_results(found, declared)
            if len(found) >= len(declared) or allocation["ID"] in judged:
                continue
            if not self._consul_trouble and now - allocations.last_start(allocation) < _REGISTERS_WITHIN:
                results[allocation["ID"]].append(
                    {"Check": "in Consul", "Status": "pending", "Output": "not registered yet"}
                )
            else:
                why = self._consul_trouble or "it does not list them; the token may lack service:read and node:read"
                self.unseen.append(f"the checks of the group {group['Name']} could not be read from Consul: {why}")
        return results

    def _ask_consul(self, group: Job, allocation_ids: list[str]) -> list[Json]:
        namespace, self._consul_trouble = (group.get("Consul") or {}).get("Namespace"), None
        batches = [allocation_ids[at : at + _MOST_IN_A_QUERY] for at in range(0, len(allocation_ids), _MOST_IN_A_QUERY)]
        try:
            return [check for batch in batches for check in self._consul.checks(batch, namespace)]
        except Refused as error:
            self._consul_trouble = error.cause
            return []


def _declared(job: Job, allocation: Json, provider: str) -> bool:
    group = groups(job).get(allocation["TaskGroup"])
    return bool(group and service_checks(group, provider))
