"""A version is a blueprint with inputs. The record holds digests of the inputs, and never their values."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

from deployer.contracts.values import Version, digest
from deployer.targets.cloudify.model import Deployment


@dataclass(frozen=True)
class VersionData:
    """What the record keeps of a version."""

    blueprint: str
    keys: list[str]  # the names of the inputs that were sent
    sent: str  # the digest of those inputs
    managed: list[str]  # the inputs that the plan is in charge of
    stored: str | None = None  # the digest of the inputs as the manager stored them

    @classmethod
    def of(cls, version: Version) -> Self:
        return cls(**{known.name: version.data[known.name] for known in fields(cls) if known.name in version.data})

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class DesiredState:
    """A version, with the inputs that make a deployment run it."""

    version: Version
    inputs: Mapping[str, Any] = field(repr=False)

    @property
    def blueprint(self) -> str:
        return VersionData.of(self.version).blueprint

    def is_stored_in(self, deployment: Deployment) -> bool:
        same_inputs = all(deployment.inputs.get(name) == value for name, value in self.inputs.items())
        return _exactly(self.version, deployment) or (deployment.blueprint == self.blueprint and same_inputs)


def make_version(blueprint: str, given: Mapping[str, Any], sent: Mapping[str, Any], managed: Sequence[str]) -> Version:
    identity = digest([blueprint, given])[:16]
    data = VersionData(blueprint, sorted(sent), digest(sent), list(managed))
    return Version(identity, f"blueprint {blueprint} with inputs {identity[:6]}", data.as_dict())


def with_stored(version: Version, stored: str | None) -> Version:
    return replace(version, data=replace(VersionData.of(version), stored=stored).as_dict())


def as_stored(desired: DesiredState, deployment: Deployment) -> Version:
    """The version with what the manager made of its inputs: it adds defaults, also within a mapping."""
    plain = {name: value for name, value in desired.inputs.items() if not isinstance(value, dict | list)}
    if deployment.blueprint != desired.blueprint or any(deployment.inputs.get(k, v) != v for k, v in plain.items()):
        return desired.version  # someone else's change
    return with_stored(desired.version, digest(deployment.inputs))


def runs(version: Version, deployment: Deployment) -> bool:
    return _exactly(version, deployment) or (
        VersionData.of(version).blueprint == deployment.blueprint and has_inputs_of(version, deployment.inputs)
    )


def has_inputs_of(version: Version, inputs: Mapping[str, Any]) -> bool:
    data = VersionData.of(version)
    return data.sent == digest({name: inputs.get(name) for name in data.keys})


def identify(deployment: Deployment, known: Sequence[Version]) -> Version:
    """The known version that the deployment has, else one that stands for whatever someone deployed."""
    for test in (_exactly, runs):
        if found := next((version for version in known if test(version, deployment)), None):
            return found
    return make_version(deployment.blueprint, deployment.inputs, deployment.inputs, ())


def _exactly(version: Version, deployment: Deployment) -> bool:
    data = VersionData.of(version)
    return (data.blueprint, data.stored) == (deployment.blueprint, digest(deployment.inputs))
