"""What the record keeps about one version of a release."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from deployer.contracts.values import Version


@dataclass(frozen=True)
class HelmData:
    revision: int
    input: str | None = None  # the digest of the chart and the values, if deployer made it
    awaits_work: bool = False  # it started the Jobs among its objects
    definitions: tuple[str, ...] = ()  # the CustomResourceDefinitions that it installed or changed

    @classmethod
    def of(cls, version: Version) -> "HelmData":
        known = {field.name: version.data[field.name] for field in fields(cls) if field.name in version.data}
        return cls(**{"revision": 0, **known, "definitions": tuple(known.get("definitions", ()))})

    def stored(self) -> dict[str, Any]:
        values = {**asdict(self), "definitions": list(self.definitions)}
        return {key: value for key, value in values.items() if value or key == "revision"}
