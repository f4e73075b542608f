"""What health needs to know of kinds and of changes. Their modules import this package, and not the reverse."""

from collections.abc import Sequence
from typing import Protocol

from deployer.errors import Evidence
from deployer.kube.client.cluster import Resource
from deployer.kube.health.snapshot import Survey
from deployer.kube.health.verdicts import Scene, Verdict
from deployer.kube.objects.model import Object, Ref


class KindHealth(Protocol):
    """The part of a `Kind` that judges an object."""

    @property
    def has_health(self) -> bool: ...

    @property
    def watched(self) -> Sequence[Resource]: ...

    def scene(self, live: Object, survey: Survey) -> Scene: ...

    def judge(self, scene: Scene) -> Verdict: ...

    def evidence(self, scene: Scene, survey: Survey) -> Sequence[Evidence]: ...


class PlannedChange(Protocol):
    """A `Change`: what applying one manifest will do."""

    @property
    def ref(self) -> Ref: ...

    @property
    def manifest(self) -> Object: ...

    @property
    def live(self) -> Object | None: ...

    @property
    def result(self) -> Object | None: ...

    @property
    def action(self) -> str: ...
