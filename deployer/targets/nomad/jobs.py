"""Reading and changing jobs. Every write is conditional, or is looked up before it is sent again."""

import re
from collections.abc import Callable
from contextlib import suppress

from deployer.contracts.values import Signal
from deployer.errors import NeedsAttention, Refused, Transient
from deployer.targets.nomad import allocations
from deployer.targets.nomad.api import Api, Json, Rejected, segment
from deployer.targets.nomad.blocking import BlockingQuery
from deployer.targets.nomad.job import Job, counts, fingerprint, groups, has_own_checks
from deployer.targets.nomad.snapshot import Snapshot

_MOST_CHECKED = 100
# Only 1.7 and later can parse an `action` block.
_PROBE = 'job "p" {\n group "g" {\n task "t" {\n action "a" {\n command = "c"\n }\n }\n }\n}\n'


class Moved(Refused):
    """The job changed between our look and our write."""

    def __init__(self, job_id: str) -> None:
        super().__init__("newer-change", f"someone else changed the job {job_id} just now", retryable=True)


def path_of(job_id: str, tail: str = "") -> str:
    return f"job/{segment(job_id)}{'/' * bool(tail)}{tail}"


class Jobs:
    def __init__(self, api: Api) -> None:
        self.api = api
        self._signals: dict[str, list[Signal]] = {}

    def get(self, job_id: str) -> Job | None:
        job: Job | None = self.api.get(path_of(job_id))
        return job

    def list_of(self, job_id: str, what: str) -> list[Json]:
        return self.api.get(path_of(job_id, what)) or []

    def versions(self, job_id: str) -> list[Job]:
        """Newest first."""
        return (self.api.get(path_of(job_id, "versions")) or {}).get("Versions") or []

    def snapshot(self, job_id: str) -> Snapshot:
        """Read from cause to effect, so that nothing seen is older than what explains it."""
        if (job := self.get(job_id)) is None:
            return Snapshot(None)
        evaluations, deployments = self.list_of(job_id, "evaluations"), self.list_of(job_id, "deployments")
        placed = self.list_of(job_id, "allocations")
        checked = {name for name, group in groups(job).items() if has_own_checks(group)}
        running = [
            a for a in allocations.wanted(placed) if a["ClientStatus"] == "running" and a["TaskGroup"] in checked
        ]
        checks = {allocation["ID"]: self.checks(allocation["ID"]) for allocation in running[:_MOST_CHECKED]}
        return Snapshot(job, evaluations, deployments, placed, checks, self.api.session.server_time())

    def checks(self, allocation_id: str) -> list[Json]:
        """One attempt, since the allocation's node answers this, and may be down."""
        try:
            results = (self.api.find(f"client/allocation/{allocation_id}/checks") or {}).values()
            return [result for result in results if result.get("Mode") != "readiness"]  # on_update = "ignore"
        except (Rejected, Transient) as error:
            return [{"Check": "results", "Status": "pending", "Output": str(error)}]

    def signals(self, job_id: str) -> list[Signal]:
        """A new version always brings an evaluation, so the job itself needs no query."""
        lists = ("allocations", "deployments", "evaluations")
        return self._signals.setdefault(job_id, [BlockingQuery(self.api, path_of(job_id, what)) for what in lists])

    def plan(self, job: Job) -> Json:
        plan: Json = self.api.ask(path_of(job["ID"], "plan"), {"Job": job, "Diff": True})
        return plan

    def register(self, job: Job, index: int, source: str | None = None) -> Job:
        """Register on top of exactly the version at `index`, and give the version that this made."""

        def landed() -> Json | None:
            plan = self.plan(job)
            return plan if plan["JobModifyIndex"] != index and plan["Diff"]["Type"] == "None" else None

        body: Json = {"Job": job, "EnforceIndex": True, "JobModifyIndex": index}
        body |= {"Submission": {"Source": source, "Format": "hcl2"}} if source else {}
        return self._written(job["ID"], "jobs", body, landed)

    def revert(self, current: Job, to: Job) -> Job:
        """Unlike registering the old spec, this keeps the source text that was submitted with it."""

        def landed() -> Json | None:
            found = self.get(current["ID"])
            moved = found and found["Version"] > current["Version"]
            return found if found and moved and same_spec(found, to) else None

        body = {"JobID": current["ID"], "JobVersion": to["Version"], "EnforcePriorVersion": current["Version"]}
        return self._written(current["ID"], path_of(current["ID"], "revert"), body, landed)

    def _written(self, job_id: str, path: str, body: Json, landed: Callable[[], Json | None]) -> Job:
        try:
            index = self.api.change("POST", path, body, landed)["JobModifyIndex"]
        except Rejected as error:
            if re.search(r"Enforcing job modify index|enforcing version", error.text):
                raise Moved(job_id) from error
            raise
        # The answer names no version.
        made = next((job for job in self.versions(job_id) if job["JobModifyIndex"] <= index), None)
        if made is None:
            raise NeedsAttention("superseded", f"someone purged the job {job_id} just after it was registered")
        return made

    def stop(self, job_id: str, *, purge: bool = False) -> None:
        def landed() -> bool | None:
            job = self.get(job_id)
            return True if job is None or (job["Stop"] and not purge) else None

        self.api.change("DELETE", path_of(job_id), None, landed, purge="true" if purge else None)

    def tag(self, job: Job, name: str, description: str) -> None:
        body = {"Version": job["Version"], "Description": description}
        self.api.change("POST", path_of(job["ID"], f"versions/{name}/tag"), body, None)

    def untag(self, job_id: str, name: str) -> None:
        try:
            self.api.change("DELETE", path_of(job_id, f"versions/{segment(name)}/tag"), None, None)
        except Rejected as error:
            if "not found" not in error.text:
                raise

    def promote(self, deployment: Json) -> None:
        def landed() -> bool | None:
            found = self.api.get(f"deployment/{deployment['ID']}")
            waiting = any(g["DesiredCanaries"] and not g["Promoted"] for g in found["TaskGroups"].values())
            return None if waiting and found["Status"] == "running" else True

        try:
            body = {"DeploymentID": deployment["ID"], "All": True}
            self.api.change("POST", f"deployment/promote/{deployment['ID']}", body, landed)
        except Rejected as error:
            # A canary fell ill or the deployment ended meanwhile; the next look tells which.
            if not re.search(r"healthy allocations|terminal deployment", error.text):
                raise

    def server_version(self) -> tuple[int, ...] | None:
        """The oldest server's. A token that may not ask still learns whether it is 1.7 or later."""
        with suppress(Rejected):
            members = self.api.get("agent/members")["Members"]
            region = self.api.region or members[0]["Tags"]["region"]
            own = [m for m in members if m["Tags"]["region"] == region and m["Status"] == "alive"] or members
            return min(tuple(map(int, re.findall(r"\d+", member["Tags"]["build"])[:3])) for member in own)
        with suppress(Rejected):
            self.api.ask("jobs/parse", {"JobHCL": _PROBE})
            return (1, 7, 0)
        return None


def same_spec(one: Job, other: Job) -> bool:
    return (fingerprint(one), counts(one), one["Stop"]) == (fingerprint(other), counts(other), other["Stop"])
