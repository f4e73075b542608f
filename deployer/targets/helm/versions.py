"""What the record keeps about one version of a release."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from deployer.contracts.values import Version

_LISTS = ("definitions", "stages")


@dataclass(frozen=True)
class HelmData:
    revision: int
    input: str | None = None  # the digest of the chart and the values, if deployer made it
    awaits_work: bool = False  # it started the Jobs among its objects
    definitions: tuple[str, ...] = ()  # the CustomResourceDefinitions that it installed or changed
    beside: str | None = None  # until its promotion it has no revision, and runs beside the one with this ID
    stages: tuple[str, ...] = ()  # the bundles of the stages that are left
    closing: str | None = None  # the last of them, while its promotion has not got as far as Helm
    stable: dict[str, str] = field(default_factory=dict)  # what each workload ran when the stages began

    @classmethod
    def of(cls, version: Version) -> "HelmData":
        known = {key.name: version.data[key.name] for key in fields(cls) if key.name in version.data}
        lists = {key: tuple(known.get(key, ())) for key in _LISTS}
        return cls(**{"revision": 0, **known, **lists})

    def stored(self) -> dict[str, Any]:
        values = {key: list(value) if key in _LISTS else value for key, value in asdict(self).items()}
        return {key: value for key, value in values.items() if value or key == "revision"}


def amended(version: Version, **changes: Any) -> Version:
    return replace(version, data=replace(HelmData.of(version), **changes).stored())
