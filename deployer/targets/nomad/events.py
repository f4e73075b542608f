"""One event stream that wakes the waits of a whole fleet. Events only say when to look; verdicts come from the look."""

import json
import math
import threading
import time
from functools import partial
from weakref import WeakSet

from deployer.contracts.values import Signal
from deployer.targets.nomad import allocations
from deployer.targets.nomad.api import Api, Json
from deployer.web import TIMEOUT

_SMALLEST_FLEET = 4
_TOPICS = ["Job", "Evaluation", "Deployment", "Allocation"]
_GATHER = 3.0  # how long routine events wait for one that matters
_POLL = 2.0  # while the stream has brought nothing, as behind a proxy that buffers it
_IDLE = 5.0
_LONGEST_SILENCE = 75.0  # Nomad sends a heartbeat at least every 30 s

_streams: dict[object, "EventStream"] = {}
_joining = threading.Lock()


def stream_for(api: Api) -> "EventStream":
    """The one that is shared by all steps with the same server, namespace and token."""
    key = (api.url, api.region, api.namespace, api.session.headers.get("X-Nomad-Token"))
    with _joining:
        stream = _streams.setdefault(key, EventStream())
        stream.members.add(api)
    return stream


def may_end_a_wait(topic: str, subject: Json) -> bool:
    if topic == "Deployment":
        groups = (subject.get("TaskGroups") or {}).values()
        at_canaries = any(g["DesiredCanaries"] and g["HealthyAllocs"] and not g["Promoted"] for g in groups)
        return at_canaries or subject["Status"] != "running"
    if topic == "Allocation":
        crashed = any(state["Restarts"] or state["Failed"] for state in allocations.tasks(subject).values())
        # One that a deployment has replaced ends in every rollout, and the deployment's own end follows.
        replaced = subject["DesiredStatus"] != "run" and subject.get("NextAllocation")
        return crashed or (subject["ClientStatus"] in allocations.ENDED and not replaced)
    return False


class EventStream:
    def __init__(self) -> None:
        self.members: WeakSet[Api] = WeakSet()
        self._changed = threading.Condition()
        self._due: dict[str, float] = {}  # when each watched job is next worth a look
        self._last_wanted = 0.0
        self._reading = False
        self._flowing = False

    @property
    def serves_a_fleet(self) -> bool:
        """For a few jobs, blocking queries are cheaper than the events of a whole namespace."""
        return len(self.members) >= _SMALLEST_FLEET

    def signal(self, api: Api, job_id: str) -> Signal:
        with self._changed:
            self._due.setdefault(job_id, math.inf)
        return partial(self._wait, api, job_id)

    def _wait(self, api: Api, job_id: str) -> bool:
        started = time.monotonic()
        with self._changed:
            self._last_wanted = started
            if not self._reading:
                self._reading = True
                threading.Thread(target=self._read, args=(api,), daemon=True).start()
            while (now := time.monotonic()) < started + _IDLE:
                due = self._due[job_id] if self._flowing else min(self._due[job_id], started + _POLL)
                if due <= now:
                    self._due[job_id] = math.inf
                    return True
                self._changed.wait(min(due, started + _IDLE) - now)
        return False

    def _read(self, api: Api) -> None:
        # python-nomad's own reader reconnects with no pause, and hides errors from its consumer.
        query, timeout = {"topic": _TOPICS, "namespace": api.namespace}, (TIMEOUT[0], _LONGEST_SILENCE)
        try:
            with api.event.stream.request(method="get", params=query, stream=True, timeout=timeout) as response:
                for line in response.iter_lines(chunk_size=None):
                    self._take(json.loads(line or "{}").get("Events") or [])
                    if time.monotonic() - self._last_wanted > 2 * _IDLE:
                        break
        except Exception:  # the waits poll until it is back, and their looks report real trouble
            self._flowing = False
            time.sleep(_POLL)
        finally:
            with self._changed:
                self._reading = self._flowing = False
                self._changed.notify_all()

    def _take(self, events: list[Json]) -> None:
        now = time.monotonic()
        with self._changed:
            # What happened before the stream began was missed.
            sooner = {} if self._flowing else dict.fromkeys(self._due, now + _POLL)
            self._flowing = True
            for event in events:
                subject = event["Payload"].get(event["Topic"]) or {}
                if (job_id := subject.get("JobID") or subject.get("ID")) in self._due:
                    due = now if may_end_a_wait(event["Topic"], subject) else now + _GATHER
                    sooner[job_id] = min(due, sooner.get(job_id, due))
            if sooner := {job_id: due for job_id, due in sooner.items() if due < self._due[job_id]}:
                self._due |= sooner
                self._changed.notify_all()
