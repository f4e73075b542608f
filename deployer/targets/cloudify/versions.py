"""A version is a blueprint with inputs. The record holds digests of the inputs, and never their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from deployer.contracts.values import Version, digest
from deployer.targets.cloudify.model import Deployment


@dataclass(frozen=True)
class DesiredState:
    """A version, with the inputs that make a deployment run it."""

    version: Version
    inputs: Mapping[str, Any] = field(repr=False)

    @property
    def blueprint(self) -> str:
        return str(self.version.data["blueprint"])

    def is_stored_in(self, deployment: Deployment) -> bool:
        same_inputs = all(deployment.inputs.get(name) == value for name, value in self.inputs.items())
        return _exactly(self.version, deployment) or (deployment.blueprint == self.blueprint and same_inputs)


def make_version(blueprint: str, given: Mapping[str, Any], sent: Mapping[str, Any], managed: Sequence[str]) -> Version:
    identity = digest([blueprint, given])[:16]
    data = {"blueprint": blueprint, "keys": sorted(sent), "sent": digest(sent), "managed": list(managed)}
    return Version(identity, f"blueprint {blueprint} with inputs {identity[:6]}", data)


def as_stored(desired: DesiredState, deployment: Deployment) -> Version:
    """The version with what the manager made of its inputs: it adds defaults, also within a mapping."""
    plain = {name: value for name, value in desired.inputs.items() if not isinstance(value, dict | list)}
    if deployment.blueprint != desired.blueprint or any(deployment.inputs.get(k, v) != v for k, v in plain.items()):
        return desired.version  # someone else's change
    return replace(desired.version, data={**desired.version.data, "stored": digest(deployment.inputs)})


def runs(version: Version, deployment: Deployment) -> bool:
    return _exactly(version, deployment) or (
        version.data["blueprint"] == deployment.blueprint and has_inputs_of(version, deployment.inputs)
    )


def has_inputs_of(version: Version, inputs: Mapping[str, Any]) -> bool:
    return bool(version.data["sent"] == digest({name: inputs.get(name) for name in version.data["keys"]}))


def identify(deployment: Deployment, known: Sequence[Version]) -> Version:
    """The known version that the deployment has, else one that stands for whatever someone deployed."""
    for test in (_exactly, runs):
        if found := next((version for version in known if test(version, deployment)), None):
            return found
    return make_version(deployment.blueprint, deployment.inputs, deployment.inputs, ())


def _exactly(version: Version, deployment: Deployment) -> bool:
    return (version.data["blueprint"], version.data.get("stored")) == (deployment.blueprint, digest(deployment.inputs))
