"""Events as lanes of time: the phases of each step, and the states of each of its instances."""

from dataclasses import dataclass, field
from datetime import datetime

from deployer.report.events import Event

_MOST_INSTANCES = 200
_MOST_CHECKS = 200


@dataclass
class Span:
    kind: str
    detail: str
    start: float
    end: float | None = None


@dataclass
class Lane:
    label: str
    role: str = ""
    spans: list[Span] = field(default_factory=list)

    @property
    def open(self) -> Span | None:
        return self.spans[-1] if self.spans and self.spans[-1].end is None else None

    def begin(self, kind: str, detail: str, at: float) -> None:
        if self.open and self.open.kind == kind:
            self.open.detail = detail or self.open.detail
        else:
            self.close(at)
            self.spans.append(Span(kind, detail, at))

    def close(self, at: float) -> None:
        if span := self.open:
            span.end = at


@dataclass(frozen=True)
class Measurement:
    at: float
    share: int | None  # the percentage of requests that the canaries had
    check: str
    result: str


@dataclass
class StepLanes:
    phases: Lane
    instances: dict[str, Lane] = field(default_factory=dict)
    failures: list[Span] = field(default_factory=list)
    shares: Lane = field(default_factory=lambda: Lane("requests"))
    measurements: list[Measurement] = field(default_factory=list)
    share: int | None = None

    def shift(self, share: int | None, at: float) -> None:
        if share != self.share:
            self.share = share
            self.shares.close(at)
            if share is not None:
                self.shares.begin(f"{share}%", f"canary {share}%, stable {100 - share}%", at)

    def measure(self, result: str, at: float) -> None:
        check = next((span.detail for span in reversed(self.phases.spans) if span.kind == "check"), "")
        if len(self.measurements) < _MOST_CHECKS:
            self.measurements.append(Measurement(at, self.share, check.removeprefix("checking "), result))

    def close(self, at: float) -> None:
        for lane in (self.phases, self.shares, *self.instances.values()):
            lane.close(at)

    def observe(self, event: Event, at: float) -> None:
        seen = {instance["id"]: instance for instance in event["instances"]}
        for key in self.instances.keys() - seen.keys():
            self.instances[key].close(at)
        for key, instance in seen.items():
            if key not in self.instances and len(self.instances) < _MOST_INSTANCES:
                role = "canary" if instance["canary"] else "" if instance["current"] else "old"
                self.instances[key] = Lane(instance["label"], role)
            if lane := self.instances.get(key):
                lane.begin(instance["state"], instance["detail"], at)


class Timeline:
    """Times are seconds since the first event."""

    def __init__(self) -> None:
        self.steps: dict[str, StepLanes] = {}
        self.length = 0.0
        self._origin: datetime | None = None
        self._in_preflight: list[Lane] = []

    def add(self, event: Event) -> None:
        time, kind = datetime.fromisoformat(event["time"]), event["event"]
        self._origin = self._origin or time
        at = self.length = max(self.length, (time - self._origin).total_seconds())
        if kind == "result":
            for lanes in self.steps.values():
                lanes.close(at)
        elif event["step"] and kind in ("phase", "progress", "check", "failure", "step"):
            self._add_to_step(self.steps.setdefault(event["step"], StepLanes(Lane(event["step"]))), event, at)

    def _add_to_step(self, lanes: StepLanes, event: Event, at: float) -> None:
        if event.get("phase") == "preflight":
            self._in_preflight.append(lanes.phases)
        else:  # no event ends a preflight, but all of them are over before any step goes on
            while self._in_preflight:
                self._in_preflight.pop().close(at)
        if event["event"] == "phase":
            lanes.phases.begin(event["phase"], event["message"], at)
        elif event["event"] == "check":
            lanes.measure(event["message"], at)
        elif event["event"] == "failure":
            if event.get("reason") == "check-failed":
                lanes.measure(event["message"], at)
            lanes.failures.append(Span("failure", event["message"], at, at))
        elif event["event"] == "step":
            lanes.close(at)
        else:
            current = lanes.phases.open
            if current is None or (event["instances"] and current.kind in ("apply", "check", "wait")):
                lanes.phases.begin("wait", event["message"], at)
            lanes.observe(event, at)
            # The waits within a promotion or a rollback say nothing of the share, which then is on the move.
            if event.get("canary_traffic") is not None or (current and current.kind in ("promote", "rollback")):
                lanes.shift(event.get("canary_traffic"), at)
