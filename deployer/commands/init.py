"""`init`: a plan for a file that the user has, which takes over what is deployed from it already."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from deployer.clock import Clock
from deployer.contracts.protocols import Target
from deployer.contracts.values import Adopted
from deployer.engine.load import in_context
from deployer.engine.request import Named, Request
from deployer.engine.step import build_step
from deployer.errors import Invalid, Refused
from deployer.plan.named import plan_for_name
from deployer.plan.starter import recognise, write_plan
from deployer.report.events import Reporter
from deployer.targets.registry import target_type


@dataclass(frozen=True)
class Place:
    """Where the user says that it is deployed."""

    name: str | None
    namespace: str | None
    context: str | None

    @property
    def given(self) -> list[str]:
        return [f"--{flag} {value}" for flag, value in asdict(self).items() if value]


def init(source: Path | None, plan: Path, place: Place) -> list[str]:
    """Returns what to tell the user."""
    step, adopted, notes = recognise(source) if source else {}, None, []
    kind = next(iter(step), None)
    if kind and target_type(kind).adopt is not Target.adopt:
        try:
            adopted = _adopt(kind, step[kind], place)
        except Refused as error:
            if place.given:
                raise
            notes.append(f"could not see whether it is installed already: {error.cause}")
        if place.name and not adopted:
            raise Invalid(f"{source} is not installed as {' '.join(place.given)}")
        where = {key: value for key in ("namespace", "context") if (value := getattr(place, key))}
        step[kind] |= {**where, **(adopted.settings if adopted else {})}
    elif place.given:
        raise Invalid(f"{place.given[0]} says where a chart is installed, and this is no chart")
    written = write_plan(source, plan, step, adopted)
    if adopted:
        notes.append(f"the plan takes over {adopted.label}")
        notes += [f"{at} looks like a secret, and was left out: set {n.upper()}" for n, at in adopted.secrets.items()]
    return [*(f"wrote {path}" for path in written), *notes]


def _adopt(kind: str, recognised: dict[str, Any], place: Place) -> Adopted | None:
    named = Named(kind, place.name or "", place.namespace)
    plan = in_context(plan_for_name(kind, named.name, named.namespace), place.context)
    step = build_step(plan, plan.steps[0], Request(named), Clock(), Reporter())
    return step.target.adopt(recognised)
