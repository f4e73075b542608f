"""Reading and changing jobs. Every write is conditional, or is looked up before it is sent again."""

import re
from collections.abc import Callable
from contextlib import suppress

from deployer.contracts.values import Signal
from deployer.errors import NeedsAttention, Refused
from deployer.targets.nomad.client.api import Api, Rejected, segment
from deployer.targets.nomad.client.early_evaluation import EarlyEvaluation
from deployer.targets.nomad.client.events import stream_for
from deployer.targets.nomad.client.signals import JobSignals
from deployer.targets.nomad.model import allocations
from deployer.targets.nomad.model.job import Job, Json, counts, gets_a_deployment, groups, images, same_spec
from deployer.targets.nomad.model.snapshot import Snapshot, is_at_rest, was_auto_reverted

# Only 1.7 and later can parse an `action` block.
_PROBE = 'job "p" {\n group "g" {\n task "t" {\n action "a" {\n command = "c"\n }\n }\n }\n}\n'


class Moved(Refused):
    """The job changed between our look and our write."""

    def __init__(self, job_id: str) -> None:
        super().__init__("newer-change", f"someone else changed the job {job_id} just now", retryable=True)


def _without_empty_edits(diff: Json) -> Json:
    """Nomad calls a `scaling` block edited when only its own bookkeeping differs, and so its group and its job."""
    parts = {key: [*map(_without_empty_edits, diff[key])] for key in ("Objects", "TaskGroups") if diff.get(key)}
    inner = [part for key in ("Fields", "Objects", "TaskGroups", "Tasks") for part in (diff | parts).get(key) or []]
    empty = diff["Type"] == "Edited" and all(part["Type"] == "None" for part in inner)
    explained = diff.get("Name") == "Scaling" or any(parts[key] != diff[key] for key in parts)
    return {**diff, **parts, "Type": "None" if empty and explained else diff["Type"]}


class Jobs:
    def __init__(self, api: Api) -> None:
        self.api = api
        self._signals: dict[str, JobSignals] = {}
        self._early_evaluation = EarlyEvaluation(api)
        self._versions: dict[str, list[Job]] = {}
        self.last_read: dict[str, Job | None] = {}
        self._stream = stream_for(api)

    def get(self, job_id: str) -> Job | None:
        job: Job | None = self.api.read(lambda: self.api.job.get_job(segment(job_id)))
        self.last_read[job_id] = job
        return job

    def allocations(self, job_id: str) -> list[Json]:
        return self.api.read(lambda: self.api.job.get_allocations(segment(job_id))) or []

    def versions(self, job_id: str) -> list[Job]:
        """Newest first."""
        found = (self.api.read(lambda: self.api.job.get_versions(segment(job_id))) or {}).get("Versions") or []
        self._versions[job_id] = found
        return found

    def known_versions(self, job_id: str) -> list[Job]:
        """As they were last read, with the tags that this run has set since."""
        return self._versions.get(job_id) or self.versions(job_id)

    def versions_up_to(self, job: Job) -> list[Job]:
        """Like `versions`, but read only once for each version of the job, so others' tags may be out of date."""
        known = self._versions.get(job["ID"], [])
        if not any(version["JobModifyIndex"] == job["JobModifyIndex"] for version in known):
            known = self.versions(job["ID"])
        return [version for version in known if version["Version"] <= job["Version"]]

    def scaling_events(self, job_id: str) -> dict[str, list[Json]]:
        """By group, newest first. python-nomad has no named call for them."""
        status = self.api.read(lambda: self.api.job.request(segment(job_id), "scale", method="get").json()) or {}
        return {name: group.get("Events") or [] for name, group in (status.get("TaskGroups") or {}).items()}

    def count_active_children(self, job_id: str) -> int:
        """The runs of a periodic or parameterized job that have not ended."""
        children = (self.api.read(lambda: self.api.job.get_summary(segment(job_id))) or {}).get("Children") or {}
        return int(children.get("Pending", 0) + children.get("Running", 0))

    def active_children(self, job_id: str) -> list[str]:
        try:
            listed = self.api.read(lambda: self.api.jobs.get_jobs(prefix=f"{job_id}/")) or []
        except Rejected as error:
            if error.status != 403:
                raise
            if count := self.count_active_children(job_id):
                cause = f"{count} of the jobs that {job_id} launched have not ended, and finding them needs list-jobs"
                raise Refused("permission", f"{cause}. Grant it, or wait for them", retryable=True) from error
            return []
        return [child["ID"] for child in listed if child["ParentID"] == job_id and child["Status"] != "dead"]

    def snapshot(self, job_id: str) -> Snapshot:
        """Read from cause to effect, so that nothing seen is older than what explains it."""
        if (job := self.get(job_id)) is None:
            return Snapshot(None)
        evaluations, deployments, placed = self._progress_of(job)
        mixed = any(a["JobVersion"] != job["Version"] for a in allocations.wanted(placed))
        old_images = mixed and any(map(images, groups(job).values()))
        versions = self.versions_up_to(job) if old_images or any(map(was_auto_reverted, deployments)) else []
        return Snapshot(job, evaluations, deployments, placed, now=self.api.session.server_time(), versions=versions)

    def _progress_of(self, job: Job) -> tuple[list[Json], list[Json], list[Json]]:
        """Its evaluations, deployments and allocations. The first say nothing once a deployment has placed all."""

        def read(what: Callable[[str], list[Json]]) -> list[Json]:
            return self.api.read(lambda: what(segment(job["ID"]))) or []

        calls = self.api.job
        deployments = read(calls.get_deployments) if gets_a_deployment(job) else []
        own = Snapshot(job, deployments=deployments).deployment_of(job["Version"], job["CreateIndex"])
        if own and own["Status"] == "successful" and is_at_rest(job, placed := read(calls.get_allocations)):
            return [], deployments, placed
        evaluations = read(calls.get_evaluations)
        return evaluations, deployments if own else read(calls.get_deployments), read(calls.get_allocations)

    def signals(self, job_id: str) -> list[Signal]:
        return self._signals_of(job_id).all

    def skips_a_look(self, job_id: str) -> bool:
        """The first after registering, if the event stream has yet to say that there is something to see."""
        return job_id in self._signals and self._signals[job_id].skips_a_look()

    def _signals_of(self, job_id: str) -> JobSignals:
        if job_id not in self._signals:
            self._signals[job_id] = JobSignals(self.api, job_id, self._stream, self._early_evaluation)
        return self._signals[job_id]

    def plan(self, job: Job) -> Json:
        plan: Json = self.api.read(lambda: self.api.job.plan_job(segment(job["ID"]), {"Job": job}, diff=True))
        return {**plan, "Diff": _without_empty_edits(plan["Diff"])}

    def register(self, job: Job, index: int, source: str | None = None) -> Job:
        """Register on top of exactly the version at `index`, and give the version that this made."""

        def landed() -> Json | None:
            plan = self.plan(job)
            return plan if plan["JobModifyIndex"] != index and plan["Diff"]["Type"] == "None" else None

        body: Json = {"Job": job, "EnforceIndex": True, "JobModifyIndex": index}
        body |= {"Submission": {"Source": source, "Format": "hcl2"}} if source else {}
        signals, made = self._signals_of(job["ID"]), None
        signals.expect_deployment(job, index)
        try:
            made = self._written(job["ID"], lambda: self.api.jobs.register_job(body), landed)
        finally:
            if made is None or made["JobModifyIndex"] == index:  # no deployment may come
                signals.cancel_skip()
        return made

    def revert(self, current: Job, to: Job) -> Job:
        """Unlike registering the old spec, this keeps the source text that was submitted with it."""
        job_id = current["ID"]

        def landed() -> Json | None:
            found = self.get(job_id)
            moved = found and found["Version"] > current["Version"] and not found["Stop"]
            return found if found and moved and same_spec(found, to) and counts(found) == counts(to) else None

        # python-nomad's `revert_job` puts the same ID in the path, where it must be quoted, and in the body.
        body = {"JobID": job_id, "JobVersion": to["Version"], "EnforcePriorVersion": current["Version"]}
        return self._written(
            job_id, lambda: self.api.job.request(segment(job_id), "revert", method="post", json=body).json(), landed
        )

    def _written(self, job_id: str, send: Callable[[], Json], landed: Callable[[], Json | None]) -> Job:
        self.last_read.pop(job_id, None)
        try:
            index = self.api.write(send, landed)["JobModifyIndex"]
        except Rejected as error:
            if re.search(r"Enforcing job modify index|enforcing version", error.text):
                raise Moved(job_id) from error
            raise
        # The answer names no version.
        made = next((job for job in self.versions(job_id) if job["JobModifyIndex"] <= index), None)
        if made is None:
            raise NeedsAttention("superseded", f"someone purged the job {job_id} just after it was registered")
        if gets_a_deployment(made):
            self._early_evaluation.made(made)
        return made

    def stop(self, job_id: str, *, purge: bool = False) -> None:
        def landed() -> bool | None:
            job = self.get(job_id)
            return True if job is None or (job["Stop"] and not purge) else None

        self._versions.pop(job_id, None)
        self.api.write(lambda: self.api.job.deregister_job(segment(job_id), purge=purge or None), landed)

    def tag(self, job: Job, name: str, description: str) -> None:
        self._change_tag("post", job["ID"], name, {"Version": job["Version"], "Description": description})
        for version in self._versions.get(job["ID"], []):
            if version["JobModifyIndex"] == job["JobModifyIndex"]:
                version["VersionTag"] = {"Name": name}

    def untag(self, job_id: str, name: str) -> None:
        """From one version that has the tag."""
        self._versions.pop(job_id, None)
        try:
            self._change_tag("delete", job_id, name)
        except Rejected as error:
            if "not found" not in error.text:
                raise

    def _change_tag(self, method: str, job_id: str, name: str, body: Json | None = None) -> None:
        """python-nomad has no named call for tags."""
        path = (segment(job_id), "versions", segment(name), "tag")
        self.api.write(lambda: self.api.job.request(*path, method=method, json=body))

    def promote(self, deployment: Json) -> None:
        def landed() -> bool | None:
            found = self.api.read(lambda: self.api.deployment.get_deployment(deployment["ID"]))
            waiting = any(g["DesiredCanaries"] and not g["Promoted"] for g in found["TaskGroups"].values())
            return None if waiting and found["Status"] == "running" else True

        try:
            self.api.write(lambda: self.api.deployment.promote_deployment_all(deployment["ID"]), landed)
        except Rejected as error:
            # A canary fell ill or the deployment ended meanwhile; the next look tells which.
            if not re.search(r"healthy allocations|terminal deployment", error.text):
                raise

    def server_version(self) -> tuple[int, ...] | None:
        """The oldest server's. A token that may not ask still learns whether it is 1.7 or later."""
        with suppress(Rejected):
            members = self.api.read(self.api.agent.get_members)["Members"]
            region = self.api.region or members[0]["Tags"]["region"]
            own = [m for m in members if m["Tags"]["region"] == region and m["Status"] == "alive"] or members
            return min(tuple(map(int, re.findall(r"\d+", member["Tags"]["build"])[:3])) for member in own)
        with suppress(Rejected):
            self.api.read(lambda: self.api.jobs.parse(_PROBE))
            return (1, 7, 0)
        return None
