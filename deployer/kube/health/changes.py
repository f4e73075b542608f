"""Keeping track of what a run changes: the baseline before its first write, and the proof after its last."""

from collections.abc import Collection, Mapping, Sequence

from deployer.contracts.values import InstanceState, State
from deployer.errors import Refused
from deployer.kube.client.cluster import Cluster
from deployer.kube.health import baseline as baselines
from deployer.kube.health import requirements, routes, services
from deployer.kube.health.baseline import Baseline
from deployer.kube.health.connections import Connector
from deployer.kube.health.endpoints import Endpoints
from deployer.kube.health.interfaces import PlannedChange
from deployer.kube.health.proof import GUARD, Proof, Prover
from deployer.kube.health.scope import Scope
from deployer.kube.health.unproven import by_kind
from deployer.kube.health.verdicts import Snapshot, Verdict, crashed_lately
from deployer.kube.objects.model import SERVICE, Object, Ref, dig, is_built_in, pod_template
from deployer.kube.objects.traits import is_one_off

Seen = Mapping[Ref, tuple[Snapshot, Verdict]]


class ChangeTracker:
    def __init__(self, cluster: Cluster, *, direct: bool) -> None:
        self._cluster = cluster
        self._journal = cluster.context.journal
        self._endpoints = Endpoints(cluster, Connector(cluster, direct=direct))
        self._baseline: Baseline | None = None

    @property
    def baseline(self) -> Baseline | None:
        """None unless the release under way has changed something."""
        self._baseline = self._baseline or Baseline.stored(self._journal)
        return self._baseline if self._baseline and self._baseline.release == self._journal.release else None

    def dead_ports(self, changes: Sequence[PlannedChange]) -> list[str]:
        """Where the pods stay as they are, a Service can be tried before it is changed. Writes nothing."""
        moved = [(c.live, c.result) for c in changes if c.live and c.result and _is_redirected(c)]
        changed = baselines.changed_by(changes) if moved else set()
        if not moved or not all(is_built_in(ref.group) for ref in changed):  # an operator may be about to change pods
            return []
        scope = Scope(self._cluster, changes, baselines.affected_by(changed, changes))
        moved = [(live, result) for live, result in moved if not scope.changes_pods_of(result)]
        self._endpoints.forget()
        now = self._endpoints.try_ports([live for live, _ in moved], ())
        working = {
            (ref, p.key) for ref, answers in now.items() for p, a in answers.items() if a.state in services.WORKING
        }
        return [
            f"{ref} works now, and would not: {services.describe(ref, port, answer)}"
            for ref, answers in self._endpoints.try_ports([result for _, result in moved], ()).items()
            for port, answer in answers.items()
            if answer.state is services.PortState.CLOSED and (ref, port.key) in working
        ]

    def begin(self, changes: Sequence[PlannedChange], seen: Seen, *, backwards: bool, more: bool) -> None:
        """`seen` is the health of the objects before any change. `more` says that `changes` are not all that is new."""
        context = self._cluster.context
        only_warned = context.policy.follows and not (backwards or context.allows(GUARD))
        if only_warned and (dead := self.dead_ports(changes)):
            raise Refused(GUARD, f"{dead[0]}\nTo go ahead all the same: --allow {GUARD}")
        journal = self._journal
        carried = Baseline.to_carry_on(journal)
        now = int(self._cluster.api.now())
        baseline = carried or Baseline(release=journal.release, last_good=baselines.last_good_id(journal), started=now)
        baseline.backwards = backwards
        baseline.began_forwards |= not backwards
        if backwards:
            baseline.unproven = []
        if not (backwards and self.baseline):  # else it only undoes what the baseline has already
            self._take_in(baseline, changes, seen, fresh=carried is None, more=more)
        self._endpoints.forget()
        self._baseline = baseline
        baseline.store(journal)

    def mark_unproven(self, reason: str) -> None:
        if (baseline := self.baseline) and reason not in baseline.unproven:
            baseline.unproven.append(reason)
            baseline.store(self._journal)

    def prove(self, manifests: Mapping[Ref, Object], seen: Seen, skipped: Collection[Ref], *, canaries: bool) -> Proof:
        """At `canaries`, changed Services and routes are not applied yet, so only the other Services are tried."""
        if (baseline := self.baseline) is None:
            return Proof()
        refs = [ref for ref in map(Ref.parse, sorted(baseline.affected)) if ref not in skipped]
        if canaries:
            refs = [ref for ref in refs if ref.type == SERVICE and ref.id not in baseline.changed]
        else:
            refs = [ref for ref in refs if ref in manifests or ref.id in baseline.outsiders]
        items = {ref: seen[ref][0].item for ref in refs if ref in seen}
        unjudged = [ref for ref in refs if ref not in seen and ref.type in (SERVICE, *routes.TYPES)]
        items |= self._cluster.fetch(self._stubs(unjudged))
        workloads = [snapshot.item for snapshot, _ in seen.values()]
        proof = self._prover(baseline, seen).prove(list(filter(_needs_proof, items.values())), workloads)
        doubts = by_kind({r: v.unproven for r, (_, v) in seen.items() if v.unproven and r.id in baseline.changed})
        proof.unproven = list(dict.fromkeys([*baseline.unproven, *doubts, *proof.unproven]))
        return proof

    def lost_ports(self, copies: Mapping[Ref, Object]) -> list[str]:
        before = self.baseline.ports if self.baseline else {}
        answers = self._endpoints.try_ports(list(copies.values()), [])
        return [
            services.describe(Ref.of(copy), port, answer)
            for ref, copy in copies.items()
            for port, answer in answers[Ref.of(copy)].items()
            if answer.state in (services.PortState.CLOSED, services.PortState.NO_PODS)
            and before.get(ref.id, {}).get(port.key, ("", None))[1] in services.WORKING
        ]

    def _take_in(
        self, baseline: Baseline, changes: Sequence[PlannedChange], seen: Seen, *, fresh: bool, more: bool
    ) -> None:
        """Only a `fresh` baseline sees the cluster as it was, with none of the release's changes."""
        changed = baselines.changed_by(changes)
        affected = baselines.affected_by(changed, changes)
        changes_something = changed or more or any(map(baselines.is_relabelled, changes))
        if fresh and changes_something and not self._follows_unknown_changes():
            unhealthy = (snapshot.item for snapshot, verdict in seen.values() if _is_unhealthy(snapshot.item, verdict))
            baseline.unhealthy = {Ref.of(item).id: baselines.spec_digest(item) for item in unhealthy}
        for ref in affected:
            baseline.unhealthy.pop(ref.id, None)

        scope, prover = Scope(self._cluster, changes, affected), self._prover(baseline, seen)
        reached, outsiders = affected | scope.inside(), scope.outside()
        # Config and rights matter only through what uses them, and the record should stay small.
        tracked = [change for change in changes if change.ref in reached and _can_be_proven(change.manifest)]
        present = [*(change.live for change in tracked if change.live), *outsiders]
        prover.note_before([i for i in present if _needs_proof(i) and Ref.of(i).id not in baseline.affected])
        baseline.changed |= {change.ref.id for change in tracked if change.ref in changed}
        baseline.outsiders |= {Ref.of(item).id for item in outsiders}
        baseline.outsiders -= {change.ref.id for change in changes}
        baseline.affected |= {change.ref.id for change in tracked} | baseline.outsiders

    def _follows_unknown_changes(self) -> bool:
        """An unfinished release left no baseline, so what is unhealthy now may be its doing."""
        good = baselines.last_good_id(self._journal)
        return self._journal.unfinished and any(version.id != good for version in self._journal.versions[:1])

    def _prover(self, baseline: Baseline, seen: Seen) -> Prover:
        own_pods = [pod for snapshot, _ in seen.values() for pod in snapshot.pods]
        return Prover(self._cluster, self._endpoints, baseline, own_pods)

    def _stubs(self, refs: Sequence[Ref]) -> list[Object]:
        return [ref.stub(found.api_version) for ref in refs if (found := self._cluster.resource_of(*ref.type))]


def _can_be_proven(manifest: Object) -> bool:
    ref = Ref.of(manifest)
    return bool(pod_template(manifest)) or ref.type in (SERVICE, routes.INGRESS) or not is_built_in(ref.group)


def _needs_proof(item: Object) -> bool:
    return Ref.of(item).type in (SERVICE, *routes.TYPES) or requirements.has_no_pods(item)


def _is_unhealthy(item: Object, verdict: Verdict) -> bool:
    """A pod that crashes in a loop looks well between its crashes."""
    if is_one_off(item):
        return verdict.state is State.FAILED
    flapping = any(i.state is InstanceState.HEALTHY and crashed_lately(i) for i in verdict.instances)
    return verdict.state is not State.HEALTHY or flapping


def _is_redirected(change: PlannedChange) -> bool:
    if change.ref.type != SERVICE or not (services.selector_of(change.live) and services.selector_of(change.result)):
        return False
    return any(dig(change.live, "spec", key) != dig(change.result, "spec", key) for key in ("ports", "selector"))
