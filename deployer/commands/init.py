"""`init`: a plan for a file that the user has, which takes over what is deployed from it already."""

from dataclasses import asdict, dataclass
from pathlib import Path

from deployer.clock import Clock
from deployer.contracts.protocols import Target
from deployer.engine.load import step_for_name
from deployer.engine.request import Named, Request
from deployer.errors import Invalid, Refused
from deployer.plan.starter import recognise, write_plan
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
            request = Request(Named(kind, place.name or "", place.namespace), context=place.context)
            adopted = step_for_name(request, Clock()).target.adopt(step[kind])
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
        notes += adopted.notes
    return [*(f"wrote {path}" for path in written), *notes]
