"""The health of a set of objects, whoever applied them, and the watches that announce a change in it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from deployer.contracts.values import Finding, Instance, InstanceState, Observation, Signal, State
from deployer.errors import Evidence, Refused, Unreachable
from deployer.kube.client.cluster import Cluster, Resource
from deployer.kube.client.watches import Watch
from deployer.kube.health import builtin, evicted_pods, pods, routes, scaling
from deployer.kube.health.changes import ChangeTracker
from deployer.kube.health.cluster_view import ClusterView
from deployer.kube.health.custom.rules import by_rule, rule_for
from deployer.kube.health.interfaces import KindHealth, PlannedChange
from deployer.kube.health.logs import log_evidence
from deployer.kube.health.proof import GUARD, Proof
from deployer.kube.health.verdicts import Snapshot, Verdict, combine, excused, served_throughout
from deployer.kube.objects.model import (
    Object,
    Ref,
    controller_of,
    dig,
    is_built_in,
    is_terminating,
    name_of,
    pod_template,
    uid_of,
)
from deployer.kube.objects.traits import is_one_off
from deployer.kube.settings import HealthRule

# Is given a manifest and its live object; a verdict from it stands in for the kind's own.
Override = Callable[[Object, Object | None], Verdict | None]
# Events that say nothing which the watched objects will not.
_ROUTINE = {"Scheduled", "Pulled", "Created", "Started", "SuccessfulCreate", "SuccessfulDelete", "ScalingReplicaSet"}


class Monitor:
    def __init__(
        self,
        cluster: Cluster,
        rules: Sequence[HealthRule],
        kind_of: Callable[[Ref], KindHealth],
        *,
        direct: bool = False,
    ) -> None:
        """`direct` says that pods' addresses can be called from here."""
        self.cluster = cluster
        self.snapshots: dict[Ref, Snapshot] = {}  # the latest of each object
        self.verdicts: dict[Ref, Verdict] = {}  # of the last look
        self.pods: dict[str, Object] = {}  # by instance ID
        self.saved: dict[Ref, list[Evidence]] = {}  # of pods that their controller may delete at any moment
        self.planned: Sequence[PlannedChange] = ()  # from `preflight` until `begin`
        self._changes = ChangeTracker(cluster, direct=direct)
        self._manifests: dict[Ref, Object] = {}  # of the last look
        self._latest: dict[Ref, Verdict] = {}  # of each object, before any excuse
        self._pod_specs: dict[Ref, Object] = {}  # as the server answered our apply
        self._saved_at: set[tuple[str, int]] = set()
        self._rules = rules
        self.kind_of = kind_of
        self._settled: set[tuple[str, int]] | None = None
        self._dead: set[str] = set()
        self._evicted: dict[str, Object] = {}  # written by the watches
        self._daemon_sets: dict[Ref, Object] = {}  # as they were first seen
        self._involved: set[str] = set()
        self._names: set[str] = set()
        self._watches: dict[tuple[Resource, str], Watch] = {}

    def preflight(self, changes: Sequence[PlannedChange]) -> list[Finding]:
        """What is sure to fail the proof. An earlier step may yet change the pods, and then `begin` decides."""
        self.planned, follows = changes, self.cluster.context.policy.follows
        return [Finding(GUARD, text, warning=follows) for text in self._changes.dead_ports(changes)]

    def begin(self, changes: Sequence[PlannedChange], *, backwards: bool = False, more: bool = False) -> None:
        """Before the first write of a deploy or a rollback, with a change for every object, needed or not.

        `more` says that the release has something new beside these, such as a hook.
        """
        self.planned = ()
        more = more or bool(self._manifests.keys() - {change.ref for change in changes})
        present = [change for change in changes if change.live and self.judges(change.manifest)]
        view = ClusterView(self.cluster)
        for ref, item in self.cluster.fetch(c.manifest for c in present if c.ref not in self._latest).items():
            self._judge(ref, item, view)
        self._changes.begin(changes, self._seen(c.ref for c in present), backwards=backwards, more=more)

    def applied(self, answer: Object) -> None:
        """Learn of an object that this run has just written."""
        if (ref := Ref.of(answer)).group == "apps":
            self._pod_specs[ref] = dig(pod_template(answer), "spec")

    def expect_other_pods(self, ref: Ref) -> None:
        """This run is about to change the workload's template by other means than an apply."""
        self._pod_specs.pop(ref, None)

    def lost_ports(self, copies: Mapping[Ref, Object]) -> list[str]:
        """The ports of these Services that worked before the run, and do not work through their copies."""
        return self._changes.lost_ports(copies)

    def unproven(self, reason: str) -> None:
        """After `begin`: name a change that nothing will prove."""
        self._changes.mark_unproven(reason)

    def prove(self, *, canaries: bool) -> Proof:
        """For the objects of the last look. One with a rule in the plan is judged by that alone."""
        ruled = [ref for ref in self._manifests if rule_for(ref, self._rules)]
        seen = self._seen(ref for ref in self.verdicts if ref not in ruled or pod_template(self._manifests[ref]))
        proof = self._changes.prove(self._manifests, seen, ruled, canaries=canaries)
        for ref, (snapshot, verdict) in () if canaries else seen.items():
            if scaling.unless_scaled_away(self._manifests[ref], snapshot.item, verdict, self.cluster) is not verdict:
                proof.unproven.append(f"{ref}: {scaling.SCALED_AWAY}, so nothing runs this version")
        return proof

    def is_old_fault(self, ref: Ref) -> bool:
        """It was unhealthy before this run, which changes neither it nor its inputs."""
        baseline = self._changes.baseline
        return baseline is not None and ref.id in baseline.unhealthy

    @property
    def has_old_faults(self) -> bool:
        baseline = self._changes.baseline
        return bool(baseline and baseline.unhealthy)

    @property
    def started(self) -> float:
        """When this release began to change things, by the server's clock; 0 if it has not."""
        baseline = self._changes.baseline
        return baseline.started if baseline else 0.0

    def _seen(self, refs: Iterable[Ref]) -> dict[Ref, tuple[Snapshot, Verdict]]:
        return {ref: (self.snapshots[ref], self._latest[ref]) for ref in refs if ref in self._latest}

    def judges(self, manifest: Object) -> bool:
        """Whether there is more to its health than that it exists."""
        ref = Ref.of(manifest)
        return self.kind_of(ref).has_health or rule_for(ref, self._rules) is not None

    def observe(
        self,
        manifests: Sequence[Object],
        override: Override | None = None,
        fetched: Mapping[Ref, Object] | None = None,
    ) -> Observation:
        """`manifests` need only say which object each is. `fetched` are live objects that were just read."""
        try:
            return self._look(manifests, override, fetched)
        except Refused as error:
            if self._settled is None:
                raise
            raise Unreachable(error.cause) from error  # a token that expires midway says nothing about the version

    def _look(
        self, manifests: Sequence[Object], override: Override | None, fetched: Mapping[Ref, Object] | None
    ) -> Observation:
        self._manifests = {Ref.of(manifest): manifest for manifest in manifests}
        judged = {ref: manifest for ref, manifest in self._manifests.items() if self.judges(manifest)}
        live = self.cluster.fetch(judged.values()) if fetched is None else fetched
        view = ClusterView(self.cluster)
        verdicts = {}
        for ref, manifest in judged.items():
            item = live.get(ref)
            other = override(manifest, item) if override else None
            verdicts[ref] = other or self._for_this_run(manifest, item, self._judge(ref, item, view))
        self.verdicts = verdicts
        self._involved |= view.involved
        seen = combine(list(verdicts.items()), len(manifests))
        if baseline := self._changes.baseline:
            seen = replace(seen, old_faults=[*seen.old_faults, *baseline.old_faults()])
        return self._timed_here(seen)

    def remove_failed_pods(self) -> None:
        """Those that ended in this run, of a version that is over. No controller deletes them."""
        for snapshot in self.snapshots.values():
            over = {uid_of(child) for child in snapshot.children if dig(child, "spec", "replicas") == 0}
            for pod in snapshot.pods:
                if pods.phase(pod) == "Failed" and not is_terminating(pod) and dig(controller_of(pod), "uid") in over:
                    with suppress(Refused):
                        self.cluster.delete(pod)

    def signals(self, manifests: Sequence[Object]) -> list[Signal]:
        places = set()
        for manifest in filter(self.judges, manifests):
            ref = Ref.of(manifest)
            self._names.add(ref.name)
            if resource := self.cluster.resource(manifest):
                places.add((resource, ref.namespace))
            if ref.namespace:
                places |= {(watched, ref.namespace) for watched in self.kind_of(ref).watched}
        for place in places - self._watches.keys():
            self._watches[place] = Watch(self.cluster.api, *place, self._matters)
        return [self._watches[place] for place in places]

    def _matters(self, item: Object) -> bool:
        if "involvedObject" in item:
            uid = item["involvedObject"].get("uid")
            repeated = item.get("reason") in ("Unhealthy", "BackOff") and item.get("count", 1) > 1
            return not repeated and item.get("reason") not in _ROUTINE and (uid in self._involved or uid in self.pods)
        if evicted_pods.is_one(item):
            self._evicted[uid_of(item)] = item
        owner = controller_of(item) or {"uid": None, "name": ""}
        # By name too, for the pods of a ReplicaSet that no look has seen yet.
        names = (name_of(item), owner["name"], owner["name"].rpartition("-")[0])
        return owner["uid"] in self._involved or not self._names.isdisjoint(names)

    def _judge(self, ref: Ref, live: Object | None, view: ClusterView) -> Verdict:
        if live is None:
            return Verdict(State.BLOCKED, "it does not exist", "missing")
        if is_terminating(live):
            return Verdict(State.BLOCKED, "it is being deleted", "missing")
        if ref in self._pod_specs and self._pod_specs[ref] != dig(pod_template(live), "spec"):
            return Verdict(State.SUPERSEDED, "someone else has changed its pods since", "superseded")
        kind, rule = self.kind_of(ref), rule_for(ref, self._rules)
        snapshot = kind.snapshot(live, view)
        if ref not in self.snapshots and not is_one_off(live):  # evictions before we came are nobody's crashes
            self._dead |= {uid_of(pod) for pod in snapshot.pods if pods.has_ended(pod)}
        self.snapshots[ref] = snapshot = replace(
            snapshot, pods=[pod for pod in snapshot.pods if uid_of(pod) not in self._dead]
        )
        self.pods |= {uid_of(pod): pod for pod in snapshot.pods}
        if ref.kind == "Job":
            self._save_logs(snapshot, view)
        verdict = routes.gateway_route(snapshot) if ref.type in routes.GATEWAY_ROUTES else kind.judge(snapshot)
        verdict = self._with_history(snapshot, verdict)
        if rule:
            verdict = replace(by_rule(snapshot, rule), instances=verdict.instances)
        self._latest[ref] = verdict
        return verdict

    def _for_this_run(self, manifest: Object, live: Object | None, verdict: Verdict) -> Verdict:
        ref, baseline = Ref.of(manifest), self._changes.baseline
        if live is None or verdict.state is State.SUPERSEDED:
            return verdict
        if baseline is None:
            in_a_release = self.cluster.context.journal.release  # which keeps a count that someone has scaled
            return verdict if in_a_release else scaling.unless_scaled_away(manifest, live, verdict, self.cluster)
        if baseline.excuses(live):
            return excused(verdict)
        settled = verdict.state is State.HEALTHY and not verdict.instances
        if settled and ref.id in baseline.changed and self._may_be_objected_to(live):
            # As an instance it must stay healthy for a while, in which its controller can object.
            return replace(verdict, instances=[Instance(uid_of(live), str(ref), InstanceState.HEALTHY, ref.name)])
        return verdict

    def _may_be_objected_to(self, live: Object) -> bool:
        ref, resource = Ref.of(live), self.cluster.resource(live)
        is_custom = not is_built_in(ref.group) and ref.type not in routes.GATEWAY_ROUTES
        return is_custom and bool(live.get("status") or (resource and resource.has_status))

    def _with_history(self, snapshot: Snapshot, verdict: Verdict) -> Verdict:
        """With what no single look shows."""
        if snapshot.ref.type == ("apps", "DaemonSet"):
            before = self._daemon_sets.setdefault(snapshot.ref, snapshot.item)
            if builtin.has_lost_its_nodes(before, snapshot) and not self.cluster.context.allows("selects-nothing"):
                summary = "it had pods, and now no node matches it. If that is meant: --allow selects-nothing"
                return replace(verdict, state=State.FAILED, summary=summary, reason="selects-nothing")
        seen = dict(self._evicted)
        lost = evicted_pods.as_instances(snapshot, seen.values()) if verdict.state is not State.HEALTHY else []
        self.pods |= {instance.id: seen[instance.id] for instance in lost}
        return replace(verdict, instances=[*verdict.instances, *lost])

    def _save_logs(self, snapshot: Snapshot, view: ClusterView) -> None:
        """A Job deletes its pod at its deadline, and when it gives up restarting the containers in place."""
        for pod in snapshot.pods[:1]:
            crash = uid_of(pod), pods.crashes(pod)
            at_risk = is_terminating(pod) or (crash[1] and dig(pod, "spec", "restartPolicy") == "OnFailure")
            if at_risk and crash not in self._saved_at:
                self._saved_at.add(crash)
                if logs := log_evidence(view.cluster, pod):
                    self.saved[snapshot.ref] = logs

    def _timed_here(self, seen: Observation) -> Observation:
        """A node's clock may be wrong, so it vouches only for pods that were healthy before we came."""
        if self._settled is None:
            self._settled = {(i.id, i.crashes) for i in seen.instances if i.state is InstanceState.HEALTHY}
        self._settled -= {(i.id, i.crashes) for i in seen.instances if i.state is not InstanceState.HEALTHY}
        instances = [i if (i.id, i.crashes) in self._settled else replace(i, healthy_for=None) for i in seen.instances]
        if (baseline := self._changes.baseline) and baseline.backwards and baseline.began_forwards:
            instances = served_throughout(instances, self.cluster.api.now() - baseline.started)
        return replace(seen, instances=instances)
