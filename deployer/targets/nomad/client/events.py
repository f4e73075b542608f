"""One event stream that wakes the waits of a whole fleet. Events only say when to look; verdicts come from the look."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from weakref import WeakSet

import requests

from deployer.targets.nomad.client.api import Api
from deployer.targets.nomad.client.early_evaluation import awaits_only_an_evaluation
from deployer.targets.nomad.model import allocations
from deployer.targets.nomad.model.job import Json
from deployer.web import TIMEOUT

_SMALLEST_FLEET = 4
_TOPICS = ["Job", "Evaluation", "Deployment", "Allocation"]
_DEBOUNCE = 1.0  # how long routine events wait for one that matters
_DEBOUNCE_IN_A_DEPLOYMENT = 10.0  # whose end will be one that matters
_POLL = 2.0  # while the stream has brought nothing, as behind a proxy that buffers it
_OPENING = 0.5  # how long a change waits for a new stream, so that none of its events is missed
_LONGEST_WAIT = 5.0
_LINGER = 60.0  # with no wait, before the stream is closed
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
        unhealthy = (subject.get("DeploymentStatus") or {}).get("Healthy") is False
        # One that a deployment has replaced ends in every rollout, and the deployment's own end follows.
        replaced = subject["DesiredStatus"] != "run" and subject.get("NextAllocation")
        ended = subject["ClientStatus"] in allocations.ENDED and not replaced
        return crashed or unhealthy or ended or bool(allocations.waits_for_template(subject))
    return bool(subject.get("FailedTGAllocs"))


def _lines(response: requests.Response) -> Iterator[bytes]:
    """As they arrive. Nomad 1.11 sends no chunks, so `iter_lines` would wait for a full buffer."""
    rest = b""
    while data := response.raw.read1(1 << 16, decode_content=True):
        *lines, rest = (rest + data).split(b"\n")
        yield from lines


class EventStream:
    def __init__(self) -> None:
        self.members: WeakSet[Api] = WeakSet()
        self._changed = threading.Condition()
        self._due: dict[str, float] = {}  # when each watched job is next worth a look
        self._deploying: dict[str, int] = {}  # the index of the job that each new version replaces
        self._all_healthy: dict[str, Json] = {}  # deployments that wait for their last evaluation
        self._last_wanted = 0.0
        self._first_opened: float | None = None
        self._reading = False
        self._receiving = False

    @property
    def serves_a_fleet(self) -> bool:
        """For a few jobs, blocking queries are cheaper than the events of a whole namespace."""
        return len(self.members) >= _SMALLEST_FLEET

    def watch(self, job_id: str) -> None:
        with self._changed:
            self._due.setdefault(job_id, math.inf)

    def expect_deployment(self, api: Api, job_id: str, replaces: int) -> None:
        """Call it before the change that starts one."""
        with self._changed:
            self._open(api)
            self._first_opened = self._first_opened or time.monotonic()
            self._changed.wait_for(lambda: self._receiving, self._first_opened + _OPENING - time.monotonic())
            self._due[job_id] = math.inf
            self._deploying[job_id] = replaces

    def wait(self, api: Api, job_id: str, on_all_healthy: Callable[[Json], None]) -> bool:
        """Block for a few seconds at most. Returns whether a watched job is worth a look."""
        started = time.monotonic()
        with self._changed:
            self._open(api)
        while (now := time.monotonic()) < started + _LONGEST_WAIT:
            if deployment := self._all_healthy.pop(job_id, None):
                on_all_healthy(deployment)
            with self._changed:
                due = self._due[job_id] if self._receiving else min(self._due[job_id], started + _POLL)
                if due <= now:
                    self._due[job_id] = math.inf
                    return True
                if job_id not in self._all_healthy:
                    self._changed.wait(min(due, started + _LONGEST_WAIT) - now)
        return False

    def _open(self, api: Api) -> None:
        self._last_wanted = time.monotonic()
        if not self._reading:
            self._reading = True
            threading.Thread(target=self._read, args=(api,), daemon=True).start()

    def _read(self, api: Api) -> None:
        # python-nomad's own reader reconnects with no pause, and hides errors from its consumer.
        query, timeout = {"topic": _TOPICS, "namespace": api.namespace}, (TIMEOUT[0], _LONGEST_SILENCE)
        try:
            with api.event.stream.request(method="get", params=query, stream=True, timeout=timeout) as response:
                for line in _lines(response):
                    self._take(json.loads(line or "{}").get("Events") or [])
                    if time.monotonic() - self._last_wanted > _LINGER:
                        break
        except Exception:  # the waits poll until it is back, and their looks report real trouble
            self._receiving = False
            time.sleep(_POLL)
        finally:
            with self._changed:
                self._reading = self._receiving = False
                self._changed.notify_all()

    def _take(self, events: list[Json]) -> None:
        now = time.monotonic()
        with self._changed:
            if not self._receiving:  # what happened before the stream began was missed
                self._receiving = True
                self._due = {job_id: min(due, now + _POLL) for job_id, due in self._due.items()}
                self._changed.notify_all()
            for event in events:
                topic, subject = event["Topic"], event["Payload"].get(event["Topic"]) or {}
                if (job_id := subject.get("JobID") or subject.get("ID", "")) not in self._due:
                    continue
                if topic == "Deployment" and subject["JobSpecModifyIndex"] <= self._deploying.get(job_id, -1):
                    continue  # an earlier version's, since a new stream starts with the past
                if topic == "Deployment" and subject["Status"] != "running":
                    self._deploying.pop(job_id, None)
                if topic == "Deployment" and awaits_only_an_evaluation(subject):
                    self._all_healthy[job_id] = subject
                    self._changed.notify_all()
                debounce = _DEBOUNCE_IN_A_DEPLOYMENT if job_id in self._deploying else _DEBOUNCE
                if (due := now if may_end_a_wait(topic, subject) else now + debounce) < self._due[job_id]:
                    self._due[job_id] = due
                    self._changed.notify_all()
