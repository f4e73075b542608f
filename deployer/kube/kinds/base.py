"""What a kind of object can do in its own way. The defaults suit one that only has to exist."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from deployer.caching import cached_property
from deployer.contracts.context import Context
from deployer.contracts.values import Finding, Leftover, Observation, State
from deployer.errors import Evidence
from deployer.kube.client.cluster import EVENTS, PODS, Cluster, Resource
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.health.verdicts import Snapshot, Verdict
from deployer.kube.objects.model import Object, Ref, pod_template
from deployer.kube.objects.ownership import Owner, captured, is_intact, template_is_intact
from deployer.kube.settings import Rolling


class Action(StrEnum):
    NONE = "none"
    CREATE = "create"
    UPDATE = "update"
    REPLACE = "replace"


@dataclass
class Change:
    """What applying one manifest would do."""

    manifest: Object
    live: Object | None
    action: Action
    result: Object | None = None  # of the server's dry run, if there was one
    remark: str = ""  # for the diff
    findings: list[Finding] = field(default_factory=list)
    hook: str = ""  # for a hook, the moment at which it runs, such as `pre-upgrade`
    previous: Object | None = None  # the manifest that was last applied, for a diff with no dry run

    @cached_property
    def ref(self) -> Ref:
        return Ref.of(self.manifest)

    @property
    def replaces_pods(self) -> bool:
        """Exact after a dry run. Without one, a field that was only dropped from the template goes unseen."""
        if self.live is None or self.action is Action.NONE:
            return False
        if self.result:
            return pod_template(self.result) != pod_template(self.live)
        return not template_is_intact(self.manifest, self.live, by_value=True)


class ApplyContext(Protocol):
    """What a kind may use while one set of manifests is planned or applied. `delivery.applier` implements it."""

    owner: Owner
    bundle: Mapping[Ref, Object]
    backwards: bool
    rolling: Rolling
    replaces: Mapping[str, str] | None

    @property
    def cluster(self) -> Cluster: ...

    @property
    def context(self) -> Context: ...

    def forcing(self) -> "ApplyContext": ...

    def observe(self, manifests: Sequence[Object]) -> Observation: ...

    def await_healthy(self, manifests: Sequence[Object]) -> None: ...

    def dry_run(self, change: Change) -> None: ...

    def carry_out(self, change: Change) -> None: ...

    def send(
        self, manifest: Object, live: Object | None, dry_run: bool = False, body: Object | None = None
    ) -> Object: ...

    def is_autoscaled(self, ref: Ref) -> bool: ...

    def as_it_will_be(self, resource: Resource, namespace: str) -> list[Object]: ...


class Kind:
    """The order of calls is plan, preflight, apply, then snapshot and judge. Instances hold no state."""

    has_health = False
    watched: Sequence[Resource] = ()  # beside its own kind, in its namespace

    def plan(self, change: Change, applier: ApplyContext) -> None:
        """Correct the action, which is NONE if we applied this very manifest and nobody has changed it since."""

    def validate(self, change: Change, applier: ApplyContext) -> None:
        """Only before a deploy, and only if there is something to do. Writes nothing."""
        applier.dry_run(change)

    def preflight(self, change: Change, applier: ApplyContext) -> Sequence[Finding]:
        """After `validate`, when the server has not objected. Writes nothing."""
        return ()

    def apply(self, change: Change, applier: ApplyContext) -> None:
        """Also for a rollback, with `applier.backwards` set. It may be called again after a kill, and may wait."""
        applier.carry_out(change)

    def irreversible(self, change: Change) -> Sequence[str]:
        """What applying it may do that no rollback undoes."""
        return ()

    def snapshot(self, live: Object, view: ClusterView) -> Snapshot:
        return Snapshot(live, view.facts)

    def judge(self, snapshot: Snapshot) -> Verdict:
        return Verdict(State.HEALTHY)

    def is_intact(self, manifest: Object, live: Object) -> bool:
        """False if someone has changed what we applied."""
        return is_intact(manifest, live)

    def is_superseded(self, manifest: Object, live: Object) -> bool:
        """Someone has given it other pods than those of the manifest that we applied."""
        return not template_is_intact(manifest, live)

    def predecessors(self, manifest: Object, applier: ApplyContext) -> Sequence[Object]:
        """Live objects of other names that this one will replace. They count as what ran before."""
        return ()

    def capture(self, live: Object, view: ClusterView) -> Object | None:
        """The manifest that gets back an object that we did not apply as it is; None if a rollback should not."""
        return captured(live)

    def pinned(self, manifest: Object, live: Object, view: ClusterView) -> Object:
        """Our own manifest for a rollback, with whatever it leaves to the cluster fixed as it runs now."""
        return manifest

    def evidence(self, snapshot: Snapshot, view: ClusterView) -> Sequence[Evidence]:
        """What explains a failure, beside its own events and those of its pods."""
        return ()

    def halt(self, manifest: Object, applier: ApplyContext) -> None:
        """Before a rollback or a withdrawal, for each manifest of the failed version: stop its work."""

    def leftovers(self, manifest: Object, applier: ApplyContext, keep: int) -> Sequence[tuple[Leftover, Object]]:
        """What else may be pruned, for a manifest of the live version. Only IDs given to `journal.own` go.

        `keep` is how many earlier versions stay ready for rollback.
        """
        return ()


class Judged(Kind):
    """A kind whose health is a function of the object and its events."""

    has_health = True

    def __init__(self, judge: Callable[[Snapshot], Verdict], watched: Sequence[Resource] = ()) -> None:
        self._judge = judge
        self.watched = watched

    def judge(self, snapshot: Snapshot) -> Verdict:
        return self._judge(snapshot)


class Workload(Judged):
    """A kind that has pods, which it owns itself or through `children`."""

    def __init__(self, judge: Callable[[Snapshot], Verdict], children: Resource | None = None) -> None:
        super().__init__(judge, (PODS, EVENTS))
        self._children = children

    def snapshot(self, live: Object, view: ClusterView) -> Snapshot:
        return Snapshot(live, view.facts, [live]) if live["kind"] == "Pod" else view.snapshot(live, self._children)
