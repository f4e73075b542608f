"""The values that pass between a target and the engine."""

import hashlib
import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

WOULD_FAIL = "would-fail"  # the guard of every finding from `Target.predict`
_CANONICAL = json.JSONEncoder(sort_keys=True, default=str)


def digest(value: Any) -> str:
    return hashlib.sha256(_CANONICAL.encode(value).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Rendered:
    """What a step would send, worked out with no server."""

    files: Mapping[str, str]  # name to text, for `deployer render`
    digest: str  # of everything that decides what is deployed, and of nothing else
    advice: Sequence[str] = ()


@dataclass(frozen=True)
class Version:
    """Something that was deployed. It is stored in the record: keep `data` small and free of secrets."""

    id: str  # equal for the same content, also after a rollback has put it back
    label: str  # for people: "job web version 4"
    data: dict[str, Any] = field(default_factory=dict)  # what the target needs to observe or restore it


@dataclass(frozen=True)
class Finding:
    """A result of preflight. It refuses the run unless it is a warning, or its guard is waived."""

    guard: str  # stable; it can be waived only if the target lists it in `guards`
    message: str
    warning: bool = False
    retryable: bool = False
    pending: bool = False  # from `Target.predict`: what is missing may still arrive, so it is waited for


@dataclass(frozen=True)
class Diff:
    changed: bool
    lines: Sequence[str] = ()  # each starts with "+", "-", "~" or a space


class InstanceState(StrEnum):
    STARTING = "starting"
    HEALTHY = "healthy"
    SICK = "sick"
    STOPPED = "stopped"  # perhaps on purpose
    DONE = "done"  # ran to completion


@dataclass(frozen=True)
class Instance:
    """One allocation, pod, VM or node instance that should be serving. Leave out those being removed."""

    id: str
    label: str
    state: InstanceState
    group: str = ""  # instances of one group can stand in for each other
    current: bool = True  # it runs the observed version
    canary: bool = False
    crashes: int = 0  # in all its life, with those of any that the platform itself replaced by it
    healthy_for: float | None = None  # when the platform knows; else the engine counts from first sight
    own_fault: bool = False  # the trouble is plainly this machine's, not the version's
    detail: str = ""
    host: str | None = None
    ports: Mapping[str, int] = field(default_factory=dict)
    node: str | None = None
    image: str = ""  # what it runs, as the platform reports it; several are joined by commas


class State(StrEnum):
    PROGRESSING = "progressing"
    BLOCKED = "blocked"  # only someone else can clear it; borne for `wait.blocked_for`
    CANARIES_READY = "canaries-ready"
    HEALTHY = "healthy"
    FAILED = "failed"  # hopeless
    SUPERSEDED = "superseded"  # someone else deployed on top


@dataclass(frozen=True)
class Observation:
    """A verdict on one look at the platform. The engine adds the rules that need time."""

    state: State
    summary: str  # the state in a line; for a bad state, its cause
    reason: str = ""  # a stable word, for a bad state
    instances: Sequence[Instance] = ()
    progress: Hashable = None  # a value not seen before restarts `wait.timeout`
    timeout: float | None = None  # the spec's own deadline, or one that suits the target
    stable_for: float | None = None  # the spec's own
    blocked_for: float | None = None  # a longer patience, when help is known to be on its way
    blameless: bool = False  # what holds it up would hold up a rollback too, so a failure needs attention
    more_canaries: bool = False  # promoting leads to a wider canary, not to the full rollout
    pause: float = 0.0  # how long checked canaries are watched before they are promoted
    canary_traffic: int | None = None  # the percentage of requests that reach the canaries, where it is set
    advice: str = ""  # for a blocked state: what would clear it
    old_faults: Sequence[str] = ()  # what is sick, was so before, and was not changed by this run


# Blocks on the platform's own signal for some minutes at most, and says whether anything changed.
Signal = Callable[[], bool]


@dataclass(frozen=True)
class Leftover:
    """A fresh look at one thing that the plan owns. The engine decides whether it goes."""

    id: str  # as given to `Journal.own`
    label: str
    active: bool = False  # it runs or routes, so an earlier release is no reason to keep it
    needed_by_live: bool = False
    needed_by_earlier: bool = False
    kept_because: str | None = None  # it is in use, or the look failed
    guard: str | None = None  # it holds data, and goes only when this guard is waived
    gone: bool = False  # it no longer exists, or is no longer ours


@dataclass(frozen=True)
class Recorded:
    """A record that `deployer list` found on the platform."""

    name: str  # as `--name` takes it
    namespace: str | None
    text: str  # the content of its `record` slot


@dataclass(frozen=True)
class Adopted:
    """Something deployed that `deployer init` found, and what a plan needs in order to take it over."""

    label: str
    settings: Mapping[str, Any]  # added to the step; its strings are templates
    files: Mapping[str, Any] = field(default_factory=dict)  # YAML files to write beside the plan, by name
    secrets: Mapping[str, str] = field(default_factory=dict)  # those that the settings use, each with its place
    notes: Sequence[str] = ()  # what else the user should know before the first run


@dataclass(frozen=True)
class Fence:
    """A flag that recovery sets and must lift again."""

    id: str
    label: str  # "ignore flag on web/0"
