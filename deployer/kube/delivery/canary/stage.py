"""One stage on the way to a promotion, and how it is stored. Nothing here does I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel, ConfigDict

from deployer.contracts.values import Finding
from deployer.kube.delivery.bundles import Bundle, bundle_of
from deployer.kube.delivery.canary.copies import SUFFIX
from deployer.kube.objects.model import DEPLOYMENT, Object, Ref

_API = "deployer/v1"  # for what a stage's bundle holds beside manifests
_PLAN = Ref("deployer", "Stage", "", "stage")


class Plan(BaseModel):
    """What a stage does beside applying objects. Objects are named by `Ref.id`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    traffic: int | None = None  # the percentage of requests; None where the number of pods decides
    switches: bool = False  # at the promotion the canaries take every request, until the stable pods are replaced
    services: list[str] = []  # those that have a copy for the canaries
    routes: dict[str, list[str]] = {}  # each with its gateways' approvals beforehand; a new one has none
    budgets: list[str] = []  # those that would count the canaries
    partitions: dict[str, int] = {}  # of StatefulSets
    pod_labels: dict[str, dict[str, str]] = {}  # of the Deployments that can roll while the canaries serve alone
    widened: dict[str, list[str]] = {}  # the labels that Services do without, so as to select the canaries too
    own_labels: dict[str, dict[str, str]] = {}  # what canaries get back, to serve through a rollout that leaves no pod
    selectors: dict[str, dict[str, str]] = {}  # by which switched Services then find both them and the stable pods


@dataclass(frozen=True)
class Stage:
    objects: Bundle = field(default_factory=dict)
    templates: dict[Ref, Object] = field(default_factory=dict)  # for each StatefulSet, a manifest with its new pods
    plan: Plan = field(default_factory=Plan)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "Stage":
        objects = {ref: manifest for ref, manifest in bundle.items() if manifest["apiVersion"] != _API}
        templates = {r._replace(group="apps"): m for r, m in bundle.items() if r not in objects and r != _PLAN}
        return cls(objects, templates, Plan.model_validate(bundle.get(_PLAN, {}).get("spec", {})))

    def as_bundle(self) -> Bundle:
        plan = {**_PLAN.stub(_API), "spec": self.plan.model_dump(exclude_defaults=True)}
        return self.objects | bundle_of([plan, *({**m, "apiVersion": _API} for m in self.templates.values())])

    @property
    def deployments(self) -> list[Object]:
        """By name, since `state: local` keeps no more than that of one with a secret."""
        return [m for ref, m in self.objects.items() if ref.type == DEPLOYMENT and ref.name.endswith(SUFFIX)]

    @property
    def stateful_sets(self) -> list[Object]:
        return [ref.stub("apps/v1") for ref in self.templates]

    @property
    def is_hold(self) -> bool:
        """It has no canaries: the whole change waits for the promotion."""
        return not (self.objects or self.templates)


@dataclass(frozen=True)
class Staging:
    """The stages of one deploy; none if it has no canaries and no hold."""

    stages: Sequence[Stage] = ()
    findings: Sequence[Finding] = ()
    lines: Sequence[str] = ()  # for the diff
    stable: dict[str, str] = field(default_factory=dict)  # what runs now, so that no promotion lands on a hotfix
