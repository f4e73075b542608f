"""The events and log tails of allocations that went wrong."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime

from deployer import process
from deployer.errors import Evidence, Refused
from deployer.files import LOG_TAIL_BYTES, decode_tail
from deployer.targets.nomad.client.api import Api, Rejected
from deployer.targets.nomad.model import allocations
from deployer.targets.nomad.model.job import NANOSECONDS, Json

_MOST_ALLOCATIONS = 2
_ROUTINE = ("Received", "Task Setup")


def most_relevant(placed: Sequence[Json], version: int, suspects: Collection[str]) -> list[Json]:
    """One allocation for each kind of trouble. A fresh replacement may have none yet, while its predecessor has."""
    own = [a for a in placed if a["JobVersion"] >= version or a["ID"] in suspects]
    kinds = {(a["TaskGroup"], allocations.trouble(a)): a for a in sorted(own, key=lambda a: a["ID"] in suspects)}
    troubled = [allocation for (_, trouble), allocation in kinds.items() if trouble]
    chosen = troubled or [a for a in kinds.values() if a["ID"] in suspects] or list(kinds.values())[:1]
    return chosen[:_MOST_ALLOCATIONS]


def evidence_of(api: Api, allocation: Json, only: Collection[str] = ()) -> Iterator[Evidence]:
    states = allocations.tasks(allocation)
    troubled = [name for name, state in states.items() if state["Failed"] or state["Restarts"]]
    for name in only or troubled or list(states):
        where = f"task {name} in {allocations.label(allocation)}"
        told = [event for event in allocations.events(states[name]) if event["Type"] not in _ROUTINE]
        if told:
            yield Evidence(f"events of {where}", "\n".join(map(_event_line, told)))
        for stream in ("stderr", "stdout") if allocations.seconds(states[name].get("StartedAt")) else ():
            if text := _log(api, allocation["ID"], name, stream):
                yield Evidence(f"{stream} of {where}", text)


def _event_line(event: Json) -> str:
    time = datetime.fromtimestamp(event["Time"] / NANOSECONDS, UTC)
    return f"{time:%H:%M:%S} {event['Type']}: {' '.join(event['DisplayMessage'].split())}"


def _log(api: Api, allocation_id: str, task: str, stream: str) -> str:
    query = {"task": task, "type": stream, "origin": "end", "offset": LOG_TAIL_BYTES, "plain": "true"}

    def read() -> bytes:
        # python-nomad's `stream` decodes as Latin-1, and a garbled secret would not be masked.
        return bytes(api.client.stream_logs.request(allocation_id, method="get", params=query, timeout=(5, 10)).content)

    try:
        content = api.read_briefly(read)  # the rollback is waiting
    except Refused as error:
        return "" if isinstance(error, Rejected) and error.status == 404 else f"(the log could not be read: {error})"
    return process.tail(decode_tail(content))
