"""What one allocation's task states say."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime

from deployer.targets.nomad.model.job import NANOSECONDS, Json, long_running_tasks

_CAUSES = ("Driver Failure", "Failed Artifact Download", "Task hook failed", "Setup Failure", "Failed Validation")
_UNRECOVERABLE = ("Error was unrecoverable", "Failed Validation", "Setup Failure")
_BAD_TEMPLATE = re.compile(r"Template failed: .*\bparse: ")
_DEFAULT_HEALTHY_DEADLINE = 300.0
ENDED = ("complete", "failed", "lost")


def label(allocation: Json) -> str:
    return f"{allocation['TaskGroup']} {allocation['ID'][:8]}"


def tasks(allocation: Json) -> dict[str, Json]:
    return allocation.get("TaskStates") or {}


def events(state: Json) -> list[Json]:
    return state.get("Events") or []


def seconds(stamp: str | None) -> float:
    """Unix time; 0 for Go's zero time."""
    return datetime.fromisoformat(stamp).timestamp() if stamp and not stamp.startswith("0001") else 0.0


def _predecessors(allocation: Json) -> list[str]:
    return [event["PrevAllocID"] for event in (allocation.get("RescheduleTracker") or {}).get("Events") or []]


def wanted(allocations: Sequence[Json]) -> list[Json]:
    """Those that Nomad means to run and has not replaced, in a steady order."""
    replaced = {earlier for allocation in allocations for earlier in _predecessors(allocation)}
    found = [
        allocation
        for allocation in allocations
        if allocation["DesiredStatus"] == "run"
        and allocation["ID"] not in replaced
        and not allocation.get("NextAllocation")
    ]
    return sorted(found, key=lambda allocation: (allocation["Name"], allocation["CreateIndex"]))


def crashes(allocation: Json, by_id: Mapping[str, Json], recreated: Collection[str] = ()) -> int:
    """Its own, and those of the allocations of the same version that it was rescheduled from."""
    total = _own_crashes(allocation)
    for earlier in reversed(_predecessors(allocation)):
        if earlier in recreated or earlier not in by_id or by_id[earlier]["JobVersion"] != allocation["JobVersion"]:
            break
        total += _own_crashes(by_id[earlier])
    return total


def _own_crashes(allocation: Json) -> int:
    return max((_task_crashes(state) for state in tasks(allocation).values()), default=0)


def _task_crashes(state: Json) -> int:
    # A restart that a template or a person asked for is no crash; one that a check asked for is.
    asked = [e for e in events(state) if e["Type"] == "Restart Signaled" and "healthcheck" not in e["DisplayMessage"]]
    return max(0, int(state["Restarts"]) - len(asked)) + int(state["Failed"])


def was_only_drained(allocation: Json) -> bool:
    return bool((allocation.get("DesiredTransition") or {}).get("Migrate")) and not _own_crashes(allocation)


def is_up(allocation: Json, group: Json | None) -> bool:
    states = tasks(allocation)
    needed = long_running_tasks(group) if group else []
    return (
        allocation["ClientStatus"] == "running"
        and not any(state["Failed"] or (state["Restarts"] and state["State"] == "pending") for state in states.values())
        and all(states.get(name, {}).get("State") == "running" for name in needed)
    )


def is_working(allocation: Json, sidecars: Collection[str] = ()) -> bool:
    running = any(state["State"] == "running" for name, state in tasks(allocation).items() if name not in sidecars)
    return running and allocation["ClientStatus"] not in ENDED


def has_started(allocation: Json) -> bool:
    return any(seconds(state.get("StartedAt")) for state in tasks(allocation).values())


def tearing_down(allocation: Json) -> list[str]:
    """The tasks of a stopped allocation that go on although they were not among those killed."""
    states = tasks(allocation)
    killed = {name for name, state in states.items() if any(event["Type"] == "Killing" for event in events(state))}
    unfinished = [name for name, state in states.items() if state["State"] != "dead"]
    return unfinished if len(unfinished) < len(states) and killed.isdisjoint(unfinished) else []


def last_start(allocation: Json) -> float:
    return max((seconds(state.get("StartedAt")) for state in tasks(allocation).values()), default=0.0)


def healthy_for(allocation: Json, group: Json, now: float) -> float:
    """Nomad's own verdict vouches for `min_healthy_time`, whatever the clocks say."""
    started, verdict = last_start(allocation), allocation.get("DeploymentStatus") or {}
    judged = seconds(verdict.get("Timestamp"))
    if verdict.get("Healthy") and judged >= started:
        return float(max(0.0, now - judged) + (group.get("Update") or {}).get("MinHealthyTime", 0) / NANOSECONDS)
    return max(0.0, now - started)


def is_past_deadline(allocation: Json, group: Json, now: float) -> bool:
    """Whether its tasks have run for longer than the group's `healthy_deadline`."""
    deadline = (group.get("Update") or {}).get("HealthyDeadline", 0) / NANOSECONDS or _DEFAULT_HEALTHY_DEADLINE
    return now - last_start(allocation) > deadline


def is_hopeless(allocation: Json) -> bool:
    """It failed in a way that Nomad itself does not retry on that node, or that would be the same on any."""
    return any(
        any(mark in (event["Type"], event["DisplayMessage"]) for mark in _UNRECOVERABLE)
        or _BAD_TEMPLATE.match(event["DisplayMessage"])
        for state in tasks(allocation).values()
        for event in (events(state) if state["Failed"] else ())
    )


def missed_deadline(allocation: Json) -> str | None:
    """Nomad replaces only allocations that have failed, so one that runs on unhealthy dooms its deployment."""
    states = tasks(allocation).values()
    unhealthy = (allocation.get("DeploymentStatus") or {}).get("Healthy") is False
    if not unhealthy or allocation["ClientStatus"] in ENDED or any(state["Failed"] for state in states):
        return None
    said = [e["DisplayMessage"] for state in states for e in events(state) if e["Type"] == "Alloc Unhealthy"]
    return next((message for message in said if "deadline" in message), None)


def waits_for_template(allocation: Json) -> str | None:
    for name, state in tasks(allocation).items():
        last = events(state)[-1:]
        if (
            state["State"] == "pending"
            and last
            and last[0]["Type"] == "Template"
            and "Missing" in last[0]["DisplayMessage"]
        ):
            return f"task {name} waits for a template's data. {last[0]['DisplayMessage']}"
    return None


def trouble(allocation: Json) -> str:
    """The likeliest cause in a line, or nothing if all is well."""
    causes = [
        (not state["Failed"], found) for name, state in tasks(allocation).items() for found in _causes(name, state)
    ]
    if waiting := waits_for_template(allocation):
        return waiting
    if allocation["ClientStatus"] in ("lost", "unknown"):
        return f"its node {allocation.get('NodeName')} is out of contact"
    return min(causes, key=lambda cause: cause[0])[1] if causes else ""


def _causes(task: str, state: Json) -> Iterator[str]:
    """The last event that tells why a task went wrong."""
    verdicts = [event for event in events(state) if event["Type"] == "Alloc Unhealthy"]
    for event in reversed(events(state)) if state["Failed"] or state["Restarts"] else ():
        message = " ".join(event["DisplayMessage"].split())
        if event["Type"] == "Terminated":
            out_of_memory = (event.get("Details") or {}).get("oom_killed") == "true"
            yield f"task {task} " + ("ran out of memory" if out_of_memory else f"exited with code {event['ExitCode']}")
            return
        if event["Type"] in _CAUSES or (event["Type"] == "Killing" and event["FailsTask"]):
            yield f"task {task}: {event['Type']}: {message}"
            return
    if verdicts and "failed task" not in verdicts[-1]["DisplayMessage"]:
        yield f"task {task}: {verdicts[-1]['DisplayMessage']}"
