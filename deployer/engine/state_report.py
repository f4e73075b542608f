"""A step's state and its releases, as lines for people and fields for programs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from deployer.contracts.protocols import Recreates
from deployer.contracts.values import Instance, Observation
from deployer.engine.live import Live, look
from deployer.engine.recreate import choose
from deployer.engine.step import Step
from deployer.errors import Refused
from deployer.fields import as_text
from deployer.quoting import to_json
from deployer.state.holder import Holder
from deployer.state.release import Release
from deployer.state.transitions import UNSETTLED, Status

_PUBLIC = {"number", "kind", "status", "started", "finished", "by", "commit", "variables", "images", "reason", "cause"}
_PUBLIC_OF_A_STEP = {"step", "target", "name", "namespace", "label", "changed", "version"}
_LONGEST_VALUE = 60


@dataclass(frozen=True)
class StepState:
    live: Live | None
    holder: Holder | None
    fences: Sequence[str]
    left: Sequence[str]  # by an interrupted run
    details: dict[str, Any]

    @property
    def lines(self) -> list[str]:
        locked = [f"locked by {self.holder.describe()}"] if self.holder else []
        return [*instance_lines(self.live.seen if self.live else None), *locked, *self.left]


def state_of(step: Step) -> StepState:
    live, holder, record = look(step), step.lock.inspect(), step.record
    last, fences = record.last, [fence.label for fence in record.fences]
    left = [f"an interrupted run left the {label}" for label in fences]
    is_back = last is not None and last.kind == "rollback" and last.reason == "other-step-failed"
    if last and last.status in (Status.APPLYING, Status.ROLLING_BACK) and not is_back:
        left.append(f"release {last.number} was interrupted while {last.status}")
    details = {
        "release": release_fields(last) if last else None,
        "instances": [asdict(instance) for instance in live.seen.instances] if live else [],
        "lock": holder.model_dump() if holder else None,
        "fences": fences,
        "hold": record.hold.model_dump(include={"plan_digest", "release", "because"}) if record.hold else None,
    }
    return StepState(live, holder, fences, [] if holder else left, details)


def remedy(step: Step, live: Live | None, *, recreating: bool = True, drifted: bool = False) -> str | None:
    """Which command mends a step that is not well. None where only the platform's own does."""
    record, target = step.record, step.target
    if record.fences:
        return "recover"
    if record.last and record.last.status in UNSETTLED:
        return "rollback" if target.can_undo else "run"
    if recreating and live and isinstance(target, Recreates) and not target.runs_to_completion:
        with suppress(Refused):
            choose(live.seen, (), proven=True)
            return "recover"
    if live and not live.seen.instances and live.seen.reason == "scaled-to-zero":
        return None if live.seen.advice else "run"
    # With no plan there may be no record at hand, while the plan's still holds an earlier release.
    has_earlier = any(release.previous for release in record.good[:1]) or (target.observable and not record.releases)
    return "rollback" if live and target.can_undo and has_earlier and not drifted else "run"


def instance_lines(seen: Observation | None) -> list[str]:
    return [seen.summary, *map(_instance_line, seen.instances)] if seen else []


def _instance_line(instance: Instance) -> str:
    role = "canary" if instance.canary else "" if instance.current else "old"
    return "  " + "  ".join(filter(None, (instance.label, instance.state, role, instance.node, instance.detail)))


def release_fields(release: Release) -> dict[str, Any]:
    return {
        **release.model_dump(include=_PUBLIC),
        "version": release.version.label if release.version else None,
        "author": release.checkout.author if release.checkout else None,
        "plan_file": release.checkout.plan_file if release.checkout else None,
        "steps": [step.model_dump(include=_PUBLIC_OF_A_STEP) for step in release.steps],
    }


def origin(release: Release) -> str:
    """When, by whom and from which commit."""
    checkout, text = release.checkout, f"{release.started} by {release.by}"
    if release.commit:
        text += f", commit {release.commit[:12]}"
        text += f" ({checkout.author})" if checkout and checkout.author and checkout.commit == release.commit else ""
    return text


def variables_text(release: Release) -> str:
    def shown(value: Any) -> str:
        text = as_text(value) if isinstance(value, str | int | float) else to_json(value)
        line = " ".join(str(text).split())
        return line if len(line) <= _LONGEST_VALUE else f"{line[:_LONGEST_VALUE]}..."

    return " ".join(f"{name}={shown(value)}" for name, value in release.variables.items())


def release_line(release: Release, *remarks: str) -> str:
    what = release.version.label if release.version else None
    if release.kind == "rollback":
        point = release.previous
        what = "rollback" if point is None else f"rollback to {point.version.label}"
        what += f" (release {point.release})" if point and point.release else ""
    cause = (release.cause or "").partition("\n")[0]
    parts = (what, ", ".join(release.images), variables_text(release), origin(release), cause, *remarks)
    return "  ".join(filter(None, (f"release {release.number}", release.status, *parts)))
