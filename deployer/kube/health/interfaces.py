"""What health needs to know of kinds and of changes. Their modules import this package, and not the reverse."""

from collections.abc import Sequence
from typing import Protocol

from deployer.errors import Evidence
from deployer.kube.client.cluster import Resource
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.health.verdicts import Snapshot, Verdict
from deployer.kube.objects.model import Object, Ref


class KindHealth(Protocol):
    """The part of a `Kind` that judges an object."""

    @property
    def has_health(self) -> bool: ...

    @property
    def watched(self) -> Sequence[Resource]: ...

    def snapshot(self, live: Object, view: ClusterView) -> Snapshot: ...

    def judge(self, snapshot: Snapshot) -> Verdict: ...

    def evidence(self, snapshot: Snapshot, view: ClusterView) -> Sequence[Evidence]: ...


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
