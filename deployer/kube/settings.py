"""The keys that `kubernetes` and `helm` steps share."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, model_validator

from deployer.fields import Duration, Settings, Text, Texts


def _namespace(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise ValueError("a namespace's name is at most 63 lower-case letters, digits and inner dashes")
    return name


def _canary_step(step: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,5}|([1-9][0-9]?|100)%", step):
        raise ValueError("expected a number of pods such as 1, or a share from 1% to 100%")
    return step


def _share(share: str) -> str:
    if not re.fullmatch(r"([1-9]?[0-9]|100)%", share):
        raise ValueError("expected a share of the requests, from 0% to 100%")
    return share


class Match(Settings):
    """A test of an object: one condition, or one field."""

    condition: Text | None = None
    """The type of an entry in `status.conditions`."""
    field: Text | None = None
    """A dotted path, such as `status.phase`."""
    equals: Texts = ["True"]
    """The value or values that match, in any letter case."""

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if (self.condition is None) == (self.field is None):
            raise ValueError("give either `condition` or `field`")
        return self


class HealthRule(Settings):
    kind: Text
    """The kind that the rule is for, as `Database` or `Database.example.com`."""
    name: Text | None = None
    """Only the object of this name."""
    ready: Match | None = None
    """When it is healthy. Default: as soon as it exists."""
    failed: Match | None = None
    """When there is no use in waiting."""


class Canary(Settings):
    steps: Annotated[list[Annotated[Text, AfterValidator(_canary_step)]], Field(min_length=1)] = ["1"]
    """How many canary pods run at each stage: a number, or a share of the workload's replicas."""
    traffic: Annotated[list[Annotated[Text, AfterValidator(_share)]], Field(min_length=1)] | None = None
    """In place of `steps`, the canaries' share of requests at each stage. Only 0% and 100% need no HTTPRoute."""
    pause: Duration = 0.0
    """How long each stage is held, while health is watched and the checks are repeated."""
    deployments: Texts | None = None
    """The Deployments and StatefulSets that get canaries. Default: each one whose pods change."""
    drain: Duration = 3.0
    """How long pods go on serving after requests have been taken off them."""

    @property
    def shares(self) -> list[int]:
        return [int(share[:-1]) for share in self.traffic or ()]

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.traffic and "steps" in self.model_fields_set:
            raise ValueError("give either `steps` or `traffic`")
        if self.shares != sorted(set(self.shares)):
            raise ValueError("each share in `traffic` must be larger than the one before")
        return self


class Rolling(Settings):
    max_surge: NonNegativeInt = 1
    """How many pods may run beyond the replica count."""
    max_unavailable: NonNegativeInt = 0
    """How many pods may be missing from it."""

    @model_validator(mode="after")
    def _can_move(self) -> Self:
        if not (self.max_surge or self.max_unavailable):
            raise ValueError("with `max_surge` and `max_unavailable` both 0, no pod could ever be replaced")
        return self


class ClusterSettings(Settings):
    """What every step on a Kubernetes cluster can say."""

    namespace: Annotated[Text, AfterValidator(_namespace)] | None = None
    """For objects that name none, and for the record and the lock. Default: the context's."""
    context: Text | None = None
    """The kubeconfig's context. Default: its current one."""
    kubeconfig: Text | None = None
    """Default: KUBECONFIG, else ~/.kube/config, else the account of the pod that deployer runs in."""
    health: list[HealthRule] = []
    """Rules that replace the built-in ones, mostly for custom resources."""
    canary: Canary | None = None
    """Try a change on a few pods, or on a share of the requests, first."""
    cordon: bool = False
    """Keep the replacement of a recreated pod off its node, by cordoning that meanwhile."""
    reach: Literal["auto", "direct", "port-forward"] = "auto"
    """How checks get to a pod. `auto` is direct only with the account of a pod in the cluster."""
    restart_on_config_change: bool = True
    """Replace a workload's pods when config of this step that they read changes. If false, that is left unverified."""
